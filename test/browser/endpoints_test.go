//go:build browser

package browser

import (
	"errors"
	"flag"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

var fleetSize = flag.Int("endpoints", 2000, "how many endpoints the test of a large fleet logs in")

// asEndpoint returns the Config that logs in under a name of the app, with a key for a day.
func asEndpoint(t *testing.T, app client.Config, name string) client.Config {
	t.Helper()
	address := name + "@" + app.App
	key, err := client.NewEndpointKey(app.Key, client.KeySpec{Address: address, Expires: time.Now().Add(24 * time.Hour)})
	rig.Must(t, err)
	app.App, app.Key = address, key
	return app
}

func TestAnOperatorFindsCallsKicksAndBansAnEndpoint(t *testing.T) {
	c := rig.Start(t, 3)
	ctx, leader := rig.Context(t), c.Leader()
	follower := c.Others(leader)[0]
	tab := newSignedInTab(t, follower, c.AdminKey)
	tab.Click("Endpoints")
	tab.WaitForText("No endpoints yet")

	tills := c.AddApp("till", "till")
	till := provide(c, asEndpoint(t, tills, "shop-1"), echo)
	rig.Must(t, c.Login(asEndpoint(t, tills, "shop-2")).Shutdown(ctx))
	rig.Must(t, till.Post(ctx, "shop-3@till", "echo", []byte("new prices"), client.Fallback("till", "alarm", time.Hour)))
	tab.WaitForText("Online 1", "Offline 1", "shop-1 @till Online 1 login", "in 24 h", "shop-2 @till Offline", "shop-3 @till Offline – never – 1")
	tab.Screenshot("endpoints.png")
	tab.Click("Offline")
	tab.WaitForNoText("shop-1")
	tab.Fill("search", "shop-1")
	tab.WaitForText("No offline endpoint matches", "Only the tab “Offline” was searched")
	tab.Click("Search “All”")
	tab.WaitForText("shop-1 @till Online")
	tab.Click("Offline")
	tab.WaitForText("No offline endpoint matches")
	tab.Fill("search", "P-3")
	tab.WaitForText("shop-3")
	tab.WaitForNoText("shop-2")
	tab.Click("1")
	tab.WaitForText("Queue of shop-3@till", "new prices", "or till/alarm in 1 h", "shop-1@till")
	tab.Screenshot("endpoint-queue.png")
	tab.Click("‹ Mailbox of till")
	tab.WaitForText("Endpoints with messages", "shop-3@till")

	tab.Click("Overview")
	tab.WaitForText("Endpoints online 1")
	tab.Click("Apps")
	tab.Click("1 of 2")
	tab.WaitForText("Endpoints of till")
	tab.Click("Try")
	tab.Fill("body", "ping")
	tab.Click("Call")
	tab.WaitUntil(`document.querySelector("[aria-label=answer]")?.textContent == "ping"`)
	tab.WaitForText("shop-1@till echo ping")

	tab.Open(page(follower, "/apps/till"))
	tab.Click("Split")
	tab.WaitForText("till has only endpoints, and a split does not apply to them")
	tab.Fill("label", "version=2\r")
	tab.WaitForText("Saved the split of till. till has only endpoints", "with no effect now")

	// The new leader knows the same endpoints.
	tab.Click("Endpoints")
	leader.Kill()
	provide(c, asEndpoint(t, tills, "shop-4"), echo)
	tab.WaitForText("shop-4 @till Online", "shop-1 @till Online", "shop-2 @till Offline")

	session := till.Status().Session
	tab.Click("Kick shop-1@till")
	tab.Click("Kick")
	rig.Eventually(t, func() error {
		if status := till.Status(); status.Session == session || status.Session == 0 {
			return fmt.Errorf("it has not logged in anew: %+v", status)
		}
		return nil
	})
	tab.Click("Ban shop-1@till")
	tab.WaitForText("This cuts 1 session")
	tab.Fill("reason", "stolen\r")
	tab.WaitForText("shop-1 @till Banned", "shop-4 @till Online")
	rig.Eventually(t, func() error {
		if status := till.Status(); !errors.Is(status.Err, client.ErrBanned) {
			return fmt.Errorf("the till is %+v", status)
		}
		return nil
	})
	tab.Click("Blacklist")
	tab.WaitForText("1 ban", "shop-1@till", "stolen")
	tab.Click("Endpoints")
	tab.WaitForText("shop-1 @till Banned") // The blacklist has a button of the same name.
	tab.Click("Lift the ban of shop-1@till")
	tab.Click("Lift the ban")
	tab.WaitForText("shop-1 @till Online")
}

func TestTheLongestAndOddestNameFitsEveryPageAndStaysText(t *testing.T) {
	c := rig.Start(t, 1)
	ctx, n := rig.Context(t), c.Nodes[0]
	name := `~<img&src=x>"%41?#\@`
	name += strings.Repeat("W", 254-len(name))
	app := c.AddApp(strings.Repeat("app", 21), "*")
	address := name + "@" + app.App
	endpoint := provide(c, asEndpoint(t, app, name), echo)
	rig.Must(t, endpoint.Post(ctx, address, "later", []byte("a note")))
	_, _ = c.Run(0, "ban", "add", "--app", "x"+address[1:])

	tab := newSignedInTab(t, n, c.AdminKey)
	check := func(page string) {
		t.Helper()
		checkLayout(t, tab, "odd-"+page)
		if Eval[bool](tab, `!!document.querySelector("main img, dialog img")`) {
			t.Errorf("on the page %s, a name has become an image", page)
		}
	}
	for i, path := range []string{
		"/endpoints", "/sessions", "/sessions?app=" + url.QueryEscape(address), "/events?sessions=true", "/blacklist",
		"/mailboxes/" + app.App, "/mailboxes/" + app.App + "?endpoints=true",
	} {
		tab.Open(page(n, path))
		tab.WaitForText(name[1:])
		check(fmt.Sprint(i))
	}
	tab.Click(address)
	tab.WaitForText("Queue of "+address, "a note")
	check("queue")
	tab.Click("Endpoints")
	tab.Click("Ban " + address)
	tab.WaitForText("This cuts 1 session")
	check("dialog")
}

func TestALargeFleetCanBeBrowsedAndSearched(t *testing.T) {
	const online, workerCount = 60, 100
	c := rig.Start(t, 1)
	tills := c.AddApp("till")
	nameOf := func(i int) string { return fmt.Sprintf("shop-%06d", i) }
	var workers sync.WaitGroup
	for w := range workerCount {
		workers.Go(func() {
			for i := online + w; i < *fleetSize && !t.Failed(); i += workerCount {
				cfg := tills
				cfg.App = nameOf(i) + "@till"
				conn, err := client.Dial(t.Context(), cfg)
				if err == nil {
					err = conn.Shutdown(t.Context())
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	workers.Wait()
	for i := range online {
		c.Login(asEndpoint(t, tills, nameOf(i)))
	}

	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	tab.Click("Endpoints")
	tab.WaitForText("Online 60", nameOf(49), "Page 1")
	tab.WaitUntil(fmt.Sprintf(`document.querySelectorAll(".figure")[1].textContent.replaceAll(",", "") == %d`, *fleetSize-online))
	tab.Screenshot("endpoints-many.png")
	tab.Click("Next")
	tab.WaitForText(nameOf(50), "Page 2")
	tab.Click("Next")
	tab.WaitForText(nameOf(100), "Page 3")
	tab.Click("Previous")
	tab.WaitForText(nameOf(50), "Page 2")
	tab.Do(chromedp.Reload())
	tab.WaitForText(nameOf(50))
	tab.Click("First")
	tab.WaitForText(nameOf(0), "Page 1")

	tab.Click("Online")
	tab.WaitUntil(`document.querySelector(".tabs [aria-current]")?.textContent == "Online"`)
	tab.Click("Next")
	tab.WaitForText(nameOf(online-1), "Page 2")
	tab.WaitUntil(`document.querySelectorAll("tbody tr").length == 10`)
	tab.Click("All")
	tab.WaitForText("Page 1")
	tab.Fill("search", nameOf(*fleetSize-1))
	tab.WaitForText(nameOf(*fleetSize-1) + " @till Offline")
	tab.Fill("search", "nobody")
	tab.WaitForText("No endpoint matches")
}
