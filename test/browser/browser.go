//go:build browser

// Package browser drives a real Chromium the way a person would: by what is on
// the screen, with the mouse and the keyboard. Run its tests with "make browser".
package browser

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/soe-router/soe/test/rig"
)

// A Tab is a browser of its own, with no cookies. Its methods wait for what they
// need, and end the test if it does not come.
type Tab struct {
	t   testing.TB
	ctx context.Context
}

// NewTab starts the chromium on PATH, or the program in $CHROMIUM. An uncaught
// exception or a breach of a page's content security policy fails the test.
func NewTab(t testing.TB) *Tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium")), chromedp.WindowSize(1360, 900), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopBrowser)
	return openTab(allocator, t)
}

// Another opens a second tab in the same browser, and so with the same cookies.
func (tab *Tab) Another() *Tab {
	tab.t.Helper()
	return openTab(tab.ctx, tab.t)
}

// openTab opens a tab in the browser of parent, which it starts if necessary.
func openTab(parent context.Context, t testing.TB) *Tab {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(parent)
	var listening sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		listening.Wait()
	})
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("starting Chromium, which must be on PATH or named in $CHROMIUM: %v", err)
	}
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for m, err := range messages {
			if err == nil && (m.IsException() || m.Source == "security") {
				t.Errorf("the page reported: %v", m)
			}
		}
	})
	return &Tab{t, ctx}
}

// Do runs actions that have no method here.
func (tab *Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	_, err := run(tab, chromedp.Steps(steps...))
	rig.Must(tab.t, err)
}

// run runs an action, for rig.Timeout at most.
func run[T any](tab *Tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(tab.ctx, rig.Timeout)
	defer cancel()
	return chromedp.Run(ctx, action)
}

// Eval returns the value of a JavaScript expression, or of the promise that it gives.
func Eval[T any](tab *Tab, expression string) T {
	tab.t.Helper()
	value, err := run(tab, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	rig.Must(tab.t, err)
	return value
}

// Open goes to a URL, which may differ from the present one only in its fragment.
func (tab *Tab) Open(url string) {
	tab.t.Helper()
	page, _, fragment := strings.Cut(url, "#")
	if fragment && Eval[string](tab, `location.href.split("#")[0]`) == page {
		Eval[bool](tab, fmt.Sprintf(`new Promise(done => { location.href = %s; setTimeout(done, 0, true) })`, quote(url)))
		return
	}
	tab.Do(chromedp.Navigate(url))
}

// quote returns text as a JavaScript string literal.
func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // a string always encodes
	return quoted
}

// WaitUntil waits until a JavaScript expression is truthy.
func (tab *Tab) WaitUntil(expression string) {
	tab.t.Helper()
	rig.Eventually(tab.t, func() error {
		ok, err := run(tab, chromedp.Evaluate[bool]("!!("+expression+")"))
		if err == nil && !ok {
			err = fmt.Errorf("not true: %s\nThe page says:\n%.3000s", expression, tab.text())
		}
		return err
	})
}

// activeRoot is an expression for the open dialog, since that covers the page, or else
// for the page.
const activeRoot = `([...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body)`

// WaitForText waits until each text is on the screen. Any white space matches a space.
func (tab *Tab) WaitForText(texts ...string) {
	tab.t.Helper()
	for _, text := range texts {
		tab.WaitUntil(fmt.Sprintf(`%s.innerText.replace(/\s+/g, " ").includes(%s)`, activeRoot, quote(text)))
	}
}

// WaitForNoText waits until the text is nowhere on the screen.
func (tab *Tab) WaitForNoText(text string) {
	tab.t.Helper()
	tab.WaitUntil(fmt.Sprintf(`!document.body.innerText.includes(%s)`, quote(text)))
}

// aimScript is a function that returns the middle of the enabled link or button with a label, or null.
// Until that gets a click, it keeps the mouse's buttons from all else and leaves window.pendingClick set.
const aimScript = `(root, label) => {
	const wanted = (e) => e && !e.disabled && [e.ariaLabel, e.textContent.trim(), e.dataset.key].includes(label);
	const target = [...root.querySelectorAll("a, button")].find(wanted);
	if (!target) return null;
	window.pendingClick?.abort();
	const pending = window.pendingClick = new AbortController();
	for (const type of ["pointerdown", "mousedown", "pointerup", "mouseup", "click"]) {
		addEventListener(type, (event) => {
			if (!wanted(event.target.closest("a, button"))) {
				event.preventDefault();
				event.stopImmediatePropagation();
			} else if (type == "click") {
				pending.abort();
				delete window.pendingClick;
			}
		}, { capture: true, signal: pending.signal });
	}
	target.scrollIntoView({ block: "center" });
	const box = target.getClientRects()[0];
	return box ? [box.x + box.width / 2, box.y + box.height / 2] : null;
}`

// Click clicks the link or button that has the label, once that is enabled. The layout
// can move between aiming and clicking. Such a click has no effect, and Click aims again.
func (tab *Tab) Click(label string) {
	tab.t.Helper()
	rig.Eventually(tab.t, func() error {
		at, err := run(tab, chromedp.Evaluate[[]float64](fmt.Sprintf("(%s)(%s, %s) ?? []", aimScript, activeRoot, quote(label))))
		if err != nil {
			return err
		} else if len(at) == 0 {
			return fmt.Errorf("nothing to click has the label %q\nThe page says:\n%.3000s", label, tab.text())
		}
		tab.Do(chromedp.MouseClickXY(at[0], at[1]))
		// This fails if the click is loading another document, and then it has not missed.
		if missed, _ := run(tab, chromedp.Evaluate[bool]("!!window.pendingClick")); missed {
			return fmt.Errorf("the click missed %q", label)
		}
		return nil
	})
}

// text returns what the page says, for the message of a failure.
func (tab *Tab) text() string {
	text, _ := run(tab, chromedp.Evaluate[string]("document.body?.innerText ?? ''"))
	return text
}

// Fill replaces the text of the field that has the given name or type, by typing.
func (tab *Tab) Fill(name, text string) {
	tab.t.Helper()
	tab.WaitUntil(fmt.Sprintf(`window.wanted = %s.querySelector("[name=%[2]s], input[type=%[2]s]")`, activeRoot, name))
	Eval[bool](tab, `wanted.focus(), wanted.select(), true`)
	tab.Keys(kb.Backspace + text)
}

// Keys presses keys. Package kb has those that are not characters.
func (tab *Tab) Keys(keys string) {
	tab.t.Helper()
	tab.Do(chromedp.KeyEvent(keys))
}

// Screenshot writes what the window shows as a PNG file in the folder $SCREENSHOTS, if that is set.
func (tab *Tab) Screenshot(name string) {
	tab.t.Helper()
	dir := os.Getenv("SCREENSHOTS")
	if dir == "" {
		return
	}
	png, err := run(tab, chromedp.CaptureScreenshot())
	rig.Must(tab.t, err)
	rig.Must(tab.t, os.WriteFile(filepath.Join(dir, name), png, 0o644))
}
