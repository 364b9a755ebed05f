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
	ctx, closeTab := chromedp.NewContext(allocator)
	var listening sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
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
func (b *Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := run(b, chromedp.Steps(steps...))
	rig.Must(b.t, err)
}

func run[T any](b *Tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

// Eval returns the value of a JavaScript expression, or of the promise that it gives.
func Eval[T any](b *Tab, expression string) T {
	b.t.Helper()
	value, err := run(b, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	rig.Must(b.t, err)
	return value
}

// Open goes to a URL, which may differ from the present one only in its fragment.
func (b *Tab) Open(url string) {
	b.t.Helper()
	page, _, fragment := strings.Cut(url, "#")
	if fragment && Eval[string](b, `location.href.split("#")[0]`) == page {
		Eval[bool](b, fmt.Sprintf(`new Promise(done => { location.href = %s; setTimeout(done, 0, true) })`, quote(url)))
		return
	}
	b.Do(chromedp.Navigate(url))
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // a string always encodes
	return quoted
}

// Until waits until a JavaScript expression is truthy.
func (b *Tab) Until(expression string) {
	b.t.Helper()
	rig.Eventually(b.t, func() error {
		ok, err := run(b, chromedp.Evaluate[bool]("!!("+expression+")"))
		if err == nil && !ok {
			text, _ := run(b, chromedp.Evaluate[string]("document.body?.innerText ?? ''"))
			err = fmt.Errorf("not true: %s\nThe page says:\n%.3000s", expression, text)
		}
		return err
	})
}

// scope is the open dialog, since that covers the page, or else the page.
const scope = `([...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body)`

// See waits until each text is on the screen. Any white space matches a space.
func (b *Tab) See(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.Until(fmt.Sprintf(`%s.innerText.replace(/\s+/g, " ").includes(%s)`, scope, quote(text)))
	}
}

// Gone waits until the text is nowhere on the screen.
func (b *Tab) Gone(text string) {
	b.t.Helper()
	b.Until(fmt.Sprintf(`!document.body.innerText.includes(%s)`, quote(text)))
}

// Click clicks the link or button that has the label.
func (b *Tab) Click(label string) {
	b.t.Helper()
	b.Until(fmt.Sprintf(`window.wanted = [...%s.querySelectorAll("a, button")].find(e => [e.ariaLabel, e.textContent.trim(), e.dataset.key].includes(%s))`, scope, quote(label)))
	at := Eval[[2]float64](b, `{
		wanted.scrollIntoView({ block: "center" });
		const box = wanted.getBoundingClientRect();
		[box.x + box.width / 2, box.y + box.height / 2];
	}`)
	b.Do(chromedp.MouseClickXY(at[0], at[1]))
}

// Fill types text in place of what the field with the name, or the search box, holds.
func (b *Tab) Fill(name, text string) {
	b.t.Helper()
	b.Until(fmt.Sprintf(`window.wanted = %s.querySelector("[name=%[2]s], input[type=%[2]s]")`, scope, name))
	Eval[bool](b, `wanted.focus(), wanted.select(), true`)
	b.Keys(kb.Backspace + text)
}

// Keys presses keys. Package kb has those that are not characters.
func (b *Tab) Keys(keys string) {
	b.t.Helper()
	b.Do(chromedp.KeyEvent(keys))
}

// Screenshot writes what the window shows as a PNG file.
func (b *Tab) Screenshot(path string) {
	b.t.Helper()
	png, err := run(b, chromedp.CaptureScreenshot())
	rig.Must(b.t, err)
	rig.Must(b.t, os.WriteFile(path, png, 0o644))
}
