//go:build browser

package browser

import (
	"net/http/httptest"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// saveKey returns the key that a dialog shows, and closes that.
func saveKey(tab *Tab) string {
	tab.t.Helper()
	tab.WaitForText("It is shown only this once")
	key := Eval[string](tab, `document.querySelector("[aria-label=key]").textContent`)
	tab.Click("I have saved it")
	return key
}

func TestADialogGoesWithItsPageButNotBeforeItsAnswer(t *testing.T) {
	c := rig.Start(t, 1)
	c.AddApp("billing")
	p := newProxy(t, c.Nodes[0], httptest.NewServer)
	tab := p.signedInTab(t, c.AdminKey)
	const noDialog = `!document.querySelector("dialog")`
	openFromList := func(dialog string) {
		t.Helper()
		tab.Open(p.page("/apps"))
		tab.Click("billing")
		tab.Click(dialog)
		tab.WaitForText("Cancel")
	}
	back := func() {
		t.Helper()
		Eval[bool](tab, `history.back(), true`)
		tab.WaitUntil(`document.title.startsWith("Apps")`)
	}
	// Remove and Lift cannot be confirmed before they have shown their effect.
	_, err := c.Admin().AddBans(rig.Context(t), admin.Ban{App: "billing"})
	rig.Must(t, err)
	Eval[bool](tab, `{
		const realFetch = fetch;
		window.fetch = async (url, options) => (/mailboxes|preview/.test(url) && await window.previews.promise, realFetch(url, options));
		true;
	}`)
	for dialog, effect := range map[string]string{"Remove": "Its mailbox is empty", "Lift ban": "lasts until it is lifted"} {
		const disabled = `document.querySelector("dialog footer :last-child").disabled`
		Eval[bool](tab, `window.previews = Promise.withResolvers(), true`)
		openFromList(dialog)
		tab.WaitForText("Loading…")
		tab.WaitUntil(disabled)
		Eval[bool](tab, `previews.resolve(), true`)
		tab.WaitForText(effect)
		tab.WaitUntil("!" + disabled)
		tab.Click("Cancel")
	}

	openFromList("Remove")
	back()
	tab.WaitUntil(noDialog)

	// A dialog that is still reading opens only once, and not over another page.
	const dialogsAfterThreeReads = `(async () => {
		const { readThenOpen, openDialog } = await import("./web/dialog.js");
		const left = new AbortController();
		const open = (title, signal) => readThenOpen({ signal }, "/apps/billing", () => openDialog({ title, confirm: "Close" }));
		const late = open("left", left.signal);
		left.abort();
		await late;
		await Promise.all([1, 2].map(() => open("clicked twice", new AbortController().signal)));
		return [...document.querySelectorAll("dialog")].map((dialog) => dialog.ariaLabel).join();
	})()`
	if got := Eval[string](tab, dialogsAfterThreeReads); got != "clicked twice" {
		t.Errorf("the open dialogs are %q", got)
	}
	tab.Click("Close")

	openFromList("Rotate key")
	waitUntilMade, release := p.holdNextAnswer(t)
	tab.Click("Make a new key")
	waitUntilMade()
	tab.Click("Cancel")
	tab.Keys(kb.Escape + kb.Escape + kb.Escape)
	back()
	tab.WaitForText("Rotate the key of billing", "The request cannot be taken back")
	tab.Screenshot("waiting.png")
	release()
	tab.WaitForText("The key of billing")
	tab.Keys(kb.Escape + kb.Escape + kb.Escape)
	tab.Open(p.page("/cluster"))
	if Eval[bool](tab, `dispatchEvent(new Event("beforeunload", { cancelable: true }))`) {
		t.Error("a reload would lose the key without asking")
	}
	saveKey(tab)
	tab.WaitUntil(noDialog)

	// A failure is still told, but its form does not stay over another page.
	openFromList("Permissions")
	tab.Fill("may_call", "not@allowed")
	waitUntilMade, release = p.holdNextAnswer(t)
	tab.Click("Save")
	waitUntilMade()
	back()
	release()
	tab.WaitForText("names an endpoint")
	tab.WaitUntil(`!document.querySelector("dialog textarea")`)
	tab.Click("Close")
	tab.WaitUntil(noDialog)
}
