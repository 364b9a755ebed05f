//go:build browser

package browser

import (
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// choose picks the option of a list whose label starts with the text, by typing that.
func choose(tab *Tab, name, text string) {
	tab.t.Helper()
	tab.Do(chromedp.Focus(chromedp.CSS("dialog [name=" + name + "]")))
	tab.Keys(text)
}

func TestNoDialogUndoesAnotherAdminsChange(t *testing.T) {
	c := rig.Start(t, 1)
	n := c.Nodes[0]
	c.AddApp("shop", "billing")
	tab := newSignedInTab(t, n, c.AdminKey)
	for _, dialog := range []struct{ path, open, field, text, confirm string }{
		{"/apps/shop", "Permissions", "may_call", "billing stock", "Save"},
		{"/apps/shop", "Split", "label", "version=2", "Save"},
		{"/apps/shop", "Rotate key", "", "", "Make a new key"},
		{"/apps/shop", "Remove", "name", "shop", "Remove"},
		{"/mailboxes/shop", "Settings", "attempts", "9", "Save"},
		{"/mailboxes/ann%40shop", "Settings", "attempts", "9", "Save"},
	} {
		tab.Open(page(n, dialog.path))
		tab.Click(dialog.open)
		tab.WaitForText("Cancel")
		if dialog.field != "" {
			tab.Fill(dialog.field, dialog.text)
		}
		want, err := c.Admin().UpdateApp(rig.Context(t), admin.App{Name: "shop", MayCall: []string{}, Mailbox: &admin.MailboxLimits{Attempts: 5}})
		rig.Must(t, err)
		tab.Click(dialog.confirm)
		tab.WaitForText("Nothing was done", "has changed since this dialog opened")
		tab.Screenshot("conflict.png")
		if got, err := c.Admin().App(rig.Context(t), "shop"); err != nil || !reflect.DeepEqual(got.App, want) {
			t.Errorf("%s at %s has left %+v, %v", dialog.open, dialog.path, got.App, err)
		}
		tab.Click("Cancel")
	}

	// A dialog opens with the app as it is now, and not as the page last read it.
	tab.Open(page(n, "/apps/shop"))
	tab.WaitForText("Rotate key")
	_, err := c.Admin().UpdateApp(rig.Context(t), admin.App{Name: "shop", MayCall: []string{"mail"}})
	rig.Must(t, err)
	tab.Click("Permissions")
	tab.WaitUntil(`document.querySelector("dialog textarea")?.value === "mail"`)
	tab.Click("Save")
	tab.WaitForText("Saved what shop may call")
}

func TestARotationWhoseAnswerWasLostSparesTheKeyInUse(t *testing.T) {
	c := rig.Start(t, 1)
	inUse := c.AddApp("billing")
	p := newProxy(t, c.Nodes[0], httptest.NewServer)
	tab := p.signedInTab(t, c.AdminKey)
	tab.Open(p.page("/apps/billing"))
	tab.Click("Rotate key")
	p.loseNextAnswer()
	tab.Click("Make a new key")
	tab.WaitForText("may or may not have taken effect")
	tab.Click("Make a new key")
	tab.WaitForText("An earlier attempt may have made the change", "keep the previous key")
	tab.WaitForNoText("Nothing was done")
	c.Login(inUse)

	tab.Click("Cancel")
	tab.WaitForText("Previous key stops working")
	tab.Click("Rotate key")
	tab.WaitUntil(`document.querySelector("dialog [name=kept]:invalid")`)
	choose(tab, "kept", "The prev")
	tab.Screenshot("rotate.png")
	tab.Click("Make a new key")
	next := inUse
	next.Key = saveKey(tab)
	c.Login(inUse)
	c.Login(next)

	tab.Open(p.page("/apps"))
	tab.Click("Create app")
	p.loseNextAnswer()
	tab.Fill("name", "shop\r")
	tab.WaitForText("may or may not have taken effect")
	tab.Click("Create")
	tab.WaitForText("rotate the key on its page")
}

func TestADeletionWhoseAnswerWasLostIsNotDenied(t *testing.T) {
	c := rig.Start(t, 1)
	c.AddApp("mail")
	rig.Must(t, c.Login(c.AddApp("shop", "mail")).Post(rig.Context(t), "mail", "echo", nil))
	p := newProxy(t, c.Nodes[0], httptest.NewServer)
	tab := p.signedInTab(t, c.AdminKey)
	tab.Open(p.page("/mailboxes/mail"))
	tab.Click("Delete message 1")
	p.loseNextAnswer()
	tab.Click("Delete for good")
	tab.WaitForText("may or may not have taken effect")
	tab.Click("Delete for good")
	tab.WaitForText("removed meanwhile. An earlier attempt may have made the change.")
}
