//go:build browser

package browser

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

func TestABanNeedsAnAppAndReplacesAnotherOnlyWithConsent(t *testing.T) {
	c := rig.Start(t, 1)
	c.Login(asEndpoint(t, c.AddApp("shop"), "ann"))
	onlyBan := func() admin.Ban {
		t.Helper()
		bans, err := c.Admin().Bans(rig.Context(t))
		if err != nil || len(bans) != 1 {
			t.Fatalf("the bans are %+v, %v", bans, err)
		}
		return bans[0]
	}
	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	tab.Click("Blacklist")
	tab.Click("Add ban")
	for target, hint := range map[string]string{"127.0.0.1": "that is an address", "Shop": `but there is "shop"`, "ann@shpo": `no app "shpo"`} {
		tab.Fill("target", target+"\r")
		tab.WaitUntil(`document.querySelector("dialog .notice.bad")?.textContent.includes(` + string(quote(hint)) + `)`)
		tab.WaitUntil(`document.querySelector(".preview .notice")?.textContent.includes(` + string(quote(hint)) + `)`)
		if shown := strings.Count(Eval[string](tab, `document.querySelector("dialog").innerText`), hint); shown != 1 {
			t.Errorf("the refusal of %s is shown %d times", target, shown)
		}
	}
	tab.Fill("target", "Ann@shop")
	tab.WaitForText("No endpoint of this name is known")
	tab.Fill("target", "ann@shop")
	tab.WaitForText("This cuts 1 session")
	tab.WaitForNoText("No endpoint of this name")

	permanent := admin.Ban{App: "shop", Reason: "stolen key"}
	_, err := c.Admin().AddBans(rig.Context(t), permanent)
	rig.Must(t, err)
	tab.Fill("target", "shop\r")
	tab.WaitForText("Nothing was done", "shop is banned already. That ban lasts until it is lifted, for the reason “stolen key”")
	tab.Screenshot("second-ban.png")
	tab.Do(chromedp.EmulateViewport(360, 740))
	tab.Screenshot("second-ban-phone.png")
	if got := onlyBan(); got != permanent {
		t.Errorf("the ban has become %+v", got)
	}
	tab.Do(chromedp.Click(chromedp.CSS("[name=replace]")))
	tab.Click("Ban")
	tab.WaitForText("Replaced the ban of shop")
	if got := onlyBan(); got.Expires.IsZero() || got.Reason != permanent.Reason {
		t.Errorf("the ban has become %+v", got)
	}
}

func TestLiftingABanTellsWhichOthersRemain(t *testing.T) {
	c := rig.Start(t, 1)
	n := c.Nodes[0]
	c.Login(asEndpoint(t, c.AddApp("till"), "ann"))
	c.Login(c.AddApp("shop"))
	_, err := c.Admin().AddBans(rig.Context(t), admin.Ban{App: "shop"}, admin.Ban{App: "till"}, admin.Ban{App: "ann@till"},
		admin.Ban{CIDR: "127.0.0.0/8", Reason: "scanner"}, admin.Ban{CIDR: "192.0.2.0/24"})
	rig.Must(t, err)
	tab := newSignedInTab(t, n, c.AdminKey)
	lift := func(path, button string, texts ...string) {
		t.Helper()
		tab.Open(page(n, path))
		tab.Click(button)
		tab.WaitForText(texts...)
		tab.WaitForNoText("can then log in again")
	}
	lift("/endpoints", "Lift the ban of ann@till", "the ban of till, which", "the ban of 127.0.0.0/8")
	lift("/blacklist", "Lift the ban of 127.0.0.0/8", "the ban of shop", "the ban of ann@till")
	lift("/apps/shop", "Lift ban", "the ban of 127.0.0.0/8, which lasts until it is lifted, for the reason “scanner”", "1 more ban of addresses")
	tab.Screenshot("lift.png")

	_, err = c.Admin().AddBans(rig.Context(t), admin.Ban{App: "shop", Reason: "a new offense"})
	rig.Must(t, err)
	tab.Click("Lift the ban")
	tab.WaitForText("the ban has changed since this dialog opened")
	tab.Click("Cancel")
	tab.Click("Lift ban")
	tab.WaitForText("a new offense")
	tab.Click("Lift the ban")
	tab.WaitForText("Lifted the ban of shop. That of 127.0.0.0/8 still holds.")
}
