//go:build browser

package browser

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// startChat runs examples/chat with keys so short that they are renewed during a test, and returns its URL.
func startChat(t *testing.T, c *rig.Cluster) string {
	cmd := exec.Command(rig.Build(t, "examples/chat"),
		"-listen", "127.0.0.1:0", "-gateways", strings.Join(c.GatewaySeeds(), ","), "-client", "../../client/js/src", "-key-life", "12s")
	cmd.Env = []string{"SOE_APP=chat", "SOE_KEY=" + c.AddApp("chat", "chat").Key}
	backend := c.Spawn(cmd)
	backend.WaitFor("Open http://")
	_, site, _ := strings.Cut(backend.Stderr.String(), "Open ")
	return strings.TrimSpace(site)
}

func joinChat(t *testing.T, site, name string) *Tab {
	tab := NewTab(t)
	tab.Open(site)
	tab.WaitForText("Your name")
	tab.Fill("name", name+"\r")
	tab.WaitForText("Signed in as " + name)
	return tab
}

func say(tab *Tab, to, text string) {
	tab.Fill("to", to)
	tab.Fill("text", text+"\r")
	tab.WaitForText(text)
}

// wantMessages waits for the last of the texts, and checks that the tab then shows these and no others.
func wantMessages(t *testing.T, tab *Tab, want ...string) {
	t.Helper()
	tab.WaitForText(want[len(want)-1])
	if got := Eval[[]string](tab, `[...document.querySelectorAll("#messages li")].map(e => e.lastChild.textContent)`); !slices.Equal(got, want) {
		t.Errorf("the tab shows %q, want %q", got, want)
	}
}

func TestUsersChatFromSeveralTabsThroughAFailoverAndWhileAway(t *testing.T) {
	c := rig.New(t, rig.Options{Nodes: 3, Gateway: true, Args: []string{"--gateway-origins", "http://127.0.0.1:*"}})
	c.StartAll()
	site := startChat(t, c)

	ann := joinChat(t, site, "ann")
	ann.WaitForText("Nobody else has been here")
	const markup = "<b>are you there?</b>"
	say(ann, "bob", markup)
	say(ann, "bob", "call me")

	bob := joinChat(t, site, "bob")
	wantMessages(t, bob, markup, "call me")
	bob.WaitForText("ann to bob", "ann online")
	ann.WaitForText("bob online")
	bobsOther := bob.Another()
	bobsOther.Open(site)
	bobsOther.WaitForText("Signed in as bob")
	bobsOther.Click("Write to ann")
	bobsOther.Keys("here now\r")
	wantMessages(t, ann, markup, "call me", "here now")

	sessions := func() (ids []uint64) {
		all, err := c.Admin().Sessions(rig.Context(t), admin.SessionQuery{App: "chat"})
		rig.Must(t, err)
		for _, s := range all {
			ids = append(ids, s.ID)
		}
		return ids
	}
	before := sessions()
	c.Leader().Kill()
	say(ann, "bob", "still there?")
	wantMessages(t, bob, markup, "call me", "here now", "still there?")
	wantMessages(t, bobsOther, "here now", "still there?")
	// The first key came with the page, so a third means that a renewal has been accepted.
	ann.WaitUntil(`performance.getEntriesByName(location.origin + "/key").length >= 3`)
	if after := sessions(); len(before) != 3 || !slices.Equal(after, before) {
		t.Errorf("the sessions %v became %v", before, after)
	}

	// A user is away only once their last tab has gone.
	bobsOther.Open("about:blank")
	rig.Eventually(t, func() error {
		if ids := sessions(); len(ids) != 2 {
			return fmt.Errorf("the sessions are %v", ids)
		}
		return nil
	})
	ann.WaitForText("bob online")
	bob.Click("Sign out")
	bob.WaitForText("Your name")
	ann.WaitForText("bob away since")
	say(ann, "bob", "good night")
	bob.Fill("name", "bob\r")
	wantMessages(t, bob, "good night")
	ann.Screenshot("chat.png")

	ann.Do(chromedp.EmulateViewport(360, 740))
	say(ann, "bob", strings.Repeat("w", 100))
	if width := Eval[int](ann, "document.documentElement.scrollWidth"); width > 360 {
		t.Errorf("on a phone the page is %d pixels wide", width)
	}
	ann.Screenshot("chat-phone.png")

	// A tab follows its browser to another user when it next needs a key.
	bobsOther.Open(site)
	bobsOther.WaitForText("Signed in as bob", "ann online")
	bobsOther.Click("Sign out")
	bobsOther.WaitForText("Your name")
	bobsOther.Fill("name", "cy\r")
	bobsOther.WaitForText("Signed in as cy")
	bob.WaitUntil(`/Signed in as cy|Your name/.test(document.body.innerText)`)
}
