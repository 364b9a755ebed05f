//go:build browser

package browser

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// page returns the URL of a console page at n.
func page(n *rig.Node, path string) string { return "http://" + n.HTTPAddress() + "/#" + path }

func newSignedInTab(t *testing.T, n *rig.Node, key string) *Tab {
	t.Helper()
	tab := NewTab(t)
	tab.Open(page(n, "/sign-in?key="+url.QueryEscape(key)))
	tab.WaitForText("Sign out")
	return tab
}

// provide logs in a client that serves "echo" with the handler.
func provide(c *rig.Cluster, cfg client.Config, handler client.Handler) *client.Client {
	cfg.Services = client.NewMux()
	cfg.Services.Handle("echo", handler)
	return c.Login(cfg)
}

func echo(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil }

// keepCalling calls each app's echo until the test ends.
func keepCalling(t *testing.T, caller *client.Client, apps ...string) {
	var calling sync.WaitGroup
	t.Cleanup(calling.Wait)
	calling.Go(func() {
		for tick := time.Tick(20 * time.Millisecond); t.Context().Err() == nil; <-tick {
			for _, app := range apps {
				_, _ = caller.Call(t.Context(), app, "echo", []byte("hello")) // the console shows how they end
			}
		}
	})
}

// requests is an expression for how many requests with the text in their URLs have been answered.
func requests(text string) string {
	return fmt.Sprintf(`performance.getEntriesByType("resource").filter(e => e.name.includes(%q)).length`, text)
}

// tile is an expression for the number under a label.
func tile(label string) string {
	return fmt.Sprintf(`parseFloat([...document.querySelectorAll(".tiles dt")].find(e => e.textContent == %q)?.nextSibling.textContent)`, label)
}

func TestAnOperatorCreatesWatchesAndBansAnAppThroughAFailover(t *testing.T) {
	c := rig.Start(t, 3)
	leader := c.Leader()
	follower, third := c.Others(leader)[0], c.Others(leader)[1]
	tab := NewTab(t)

	tab.Open(page(follower, "/"))
	tab.Fill("key", "not the admin key\r")
	tab.WaitForText("That is not the admin key")
	tab.Fill("key", c.AdminKey+"\r")
	tab.WaitForText("Healthy", "3 of 3 nodes up", "1 more node may fail")
	if cookies := Eval[string](tab, "document.cookie"); cookies != "" {
		t.Errorf("scripts can read the cookie %q", cookies)
	}

	tab.Click("Apps")
	tab.WaitForText("Create your first app")
	tab.Click("Create app")
	tab.Fill("name", "bill ing\r")
	tab.WaitForText("has the character ' '")
	tab.Fill("name", "billing\r")
	tab.WaitForText("The key of billing")
	key := Eval[string](tab, `document.querySelector("[aria-label=key]").textContent`)
	tab.Click("I have saved it")
	tab.WaitForNoText(key)

	billing := provide(c, client.Config{Seeds: c.Seeds(), App: "billing", Key: key, Name: "billing-1"}, echo)
	keepCalling(t, c.Login(c.AddApp("shop", "billing")), "billing")
	tab.WaitForText("1 online", "billing-1", "of 256", "shop")
	tab.WaitUntil(tile("Calls / s") + " > 0")
	tab.WaitUntil(`document.querySelector(".chart .line.accent")`)
	tab.Click("Call graph")
	tab.WaitUntil(`document.querySelector(".edge.accent[data-key='shop billing']")`)

	tab.Open(page(follower, "/apps/shop"))
	tab.Click("Permissions")
	tab.WaitForText("This takes no entry away")
	tab.Fill("may_call", "biling/echo no*ne")
	tab.WaitForText("This takes away: billing", "would no longer be allowed to: billing", "added later: biling/echo, no*ne")
	tab.Screenshot("permissions.png")
	tab.Fill("may_call", "billing/refund")
	tab.WaitForText("would lose some of their services: billing")
	tab.Fill("may_call", "b*l*g")
	tab.WaitForText("This takes away: billing")
	tab.WaitUntil(`!document.querySelector("dialog .notice")`)
	tab.Click("Cancel")

	tab.Click("Overview")
	leader.Kill()
	tab.WaitForText("Degraded", leader.Name+" is down.", "No more nodes may fail")
	tab.WaitUntil(`document.querySelector(".chart g.change")`)
	tab.WaitUntil(tile("Calls / s") + " > 0")

	tab.Open(page(follower, "/apps/billing"))
	tab.Click("Ban")
	tab.WaitForText("This cuts 1 session", "billing-1")
	tab.Fill("reason", "runaway retries\r")
	tab.WaitForText("Banned", "No instance is online")
	rig.Eventually(t, func() error {
		if status := billing.Status(); !errors.Is(status.Err, client.ErrBanned) {
			return fmt.Errorf("billing is %+v", status)
		}
		return nil
	})
	tab.Click("Sessions")
	tab.Click("Recently closed")
	tab.WaitForText("a ban covers it")
	tab.Click("Events")
	tab.WaitForText("ban.add billing until", "Z: runaway retries", "app.add billing")
	tab.Click("Blacklist")
	tab.Click("Lift the ban of billing")
	tab.Click("Lift the ban")
	tab.WaitForText("Nobody is banned")

	// Without a quorum the pages say so, and mark old data as old. A leader
	// that loses its quorum still has statistics, so it must be the leader that goes.
	_, err := c.Admin().Transfer(rig.Context(t), third.Name)
	rig.Must(t, err)
	tab.Click("Apps")
	tab.WaitForText("3 apps")
	third.Kill()
	tab.WaitForText("There is no leader", "This is from")
	tab.Click("billing")
	tab.WaitUntil(`document.querySelector("h1")?.textContent == "billing"`)
	tab.Click("Overview")
	tab.WaitForText("No leader", "1 more node needed for a quorum", "Calls / s – no current figures")
	tab.Click("Cluster")
	tab.WaitForText("Voters up 1 of 3", third.Name+" no answer")

	c.StartAll()
	tab.WaitForNoText("There is no leader")
	successor := c.Others(c.Leader())[0]
	tab.Click("Make " + successor.Name + " the leader")
	tab.Click("Hand over")
	tab.WaitForText("Leader " + successor.Name)
	if got := c.Leader(); got != successor {
		t.Errorf("%s leads, and not %s", got.Name, successor.Name)
	}

	follower.Kill()
	tab.WaitForText("This node does not answer")
}

func TestKeysAndPermissionsAreChangedAndACallIsTried(t *testing.T) {
	c := rig.Start(t, 1)
	old := c.AddApp("billing")
	first := provide(c, old, func(_ context.Context, r *client.Request) ([]byte, error) {
		return fmt.Appendf(nil, "%s %s %s", r.Payload, r.Header("cookie"), r.Header("app:trace")), nil
	})
	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	if link := Eval[string](tab, "location.href"); strings.Contains(link, "key=") {
		t.Errorf("the key stays in the address bar: %s", link)
	}

	tab.Open(page(c.Nodes[0], "/apps/billing"))
	tab.Click("Try")
	const body = `@it's $HOME "quoted"`
	const answer = body + " a:b=5% 7%"
	tab.Fill("body", body)
	tab.Fill("headers", "cookie=a:b=5%\rapp:trace=7%")
	tab.Click("Call")
	tab.WaitUntil(`document.querySelector("[aria-label=answer]")?.textContent == ` + string(quote(answer)))
	bin := filepath.Dir(rig.Binary(t))
	line := exec.Command("sh", "-c", Eval[string](tab, `document.querySelector("[aria-label=command]").textContent`))
	line.Env = append(os.Environ(), "SOE_ADMIN_KEY="+c.AdminKey, "PATH="+bin+":"+os.Getenv("PATH"))
	if out, err := line.CombinedOutput(); err != nil || string(out) != answer {
		t.Errorf("%s\nprinted %q, %v", line, out, err)
	}
	tab.Fill("service", "absent\r")
	tab.WaitForText("no_service", "No handler ran.")

	tab.Open(page(c.Nodes[0], "/apps/billing"))
	tab.Click("Permissions")
	tab.Fill("may_call", "stock\rmail/send.*")
	tab.Click("Save")
	tab.WaitForText("May call stock mail/send.*")

	session := first.Status().Session
	tab.Click(fmt.Sprintf("Kick session %d of billing", session))
	tab.Click("Kick")
	rig.Eventually(t, func() error {
		if status := first.Status(); status.Session == session {
			return fmt.Errorf("the session lives on: %+v", status)
		}
		return nil
	})

	tab.Click("Rotate key")
	tab.Click("Make a new key")
	tab.WaitForText("The key of billing")
	rotated := old
	rotated.Key = Eval[string](tab, `document.querySelector("[aria-label=key]").textContent`)
	tab.Click("I have saved it")
	tab.WaitForText("Previous key stops working in 1 h")
	c.Login(old)
	c.Login(rotated)

	tab.Click("Remove")
	tab.WaitForText("Its mailbox is empty")
	tab.Fill("name", "billing\r")
	tab.WaitForText("Create your first app")
	if _, err := client.Dial(rig.Context(t), rotated); !errors.Is(err, client.ErrBadCredentials) {
		t.Errorf("logging in as the removed app: %v", err)
	}

	tab.Click("Sign out")
	tab.WaitForText("Sign in to SOE")
	tab.Do(chromedp.Reload())
	tab.WaitForText("Sign in to SOE")
}

func TestWhatClientsWriteStaysText(t *testing.T) {
	const markup = `<img src=x onerror=alert(1)></td><script>alert(2)</script>&amp;`
	c := rig.Start(t, 1)
	n := c.Nodes[0]
	// No URL can hold this name as it is.
	cfg := c.AddApp("..")
	cfg.Name = markup
	provide(c, cfg, func(context.Context, *client.Request) ([]byte, error) {
		return nil, client.Errorf("odd", "%s", markup)
	})
	_, err := c.DialAdmin(admin.Config{Seeds: c.Seeds(), Key: c.AdminKey, Name: markup}).AddBans(rig.Context(t), admin.Ban{App: "other", Reason: markup})
	rig.Must(t, err)

	tab := newSignedInTab(t, n, c.AdminKey)
	check := func() {
		t.Helper()
		tab.WaitForText(markup)
		if found := Eval[int](tab, `document.querySelectorAll("main img, main script, dialog img").length`); found != 0 {
			t.Errorf("%s has %d elements that a client wrote", Eval[string](tab, "location.hash"), found)
		}
	}
	for _, label := range []string{"Sessions", "..", "Blacklist", "Events"} {
		tab.Click(label)
		tab.WaitUntil(`document.querySelector("h1")?.textContent.startsWith(` + string(quote(label)) + `)`)
		check()
	}
	tab.Open(page(n, "/call?app=..&service=echo"))
	tab.Click("Call")
	check()
	tab.Open(page(n, "/apps/~.."))
	tab.Click("Ban")
	check()
}

func TestTheKeyboardIsEnough(t *testing.T) {
	c := rig.Start(t, 1)
	tab := NewTab(t)
	focused := `(document.activeElement.ariaLabel ?? document.activeElement.textContent)`
	tabTo := func(label string) {
		t.Helper()
		for range 60 {
			tab.Keys(kb.Tab)
			if Eval[string](tab, focused) == label {
				return
			}
		}
		t.Fatalf("Tab does not reach %q", label)
	}
	tab.Open(page(c.Nodes[0], "/"))
	tab.WaitForText("Sign in to SOE")
	tab.Keys(c.AdminKey + kb.Enter)
	tab.WaitForText("Healthy", "Traffic")
	tabTo("Apps")
	tab.Keys(kb.Enter)
	tab.WaitForText("Create your first app")
	tabTo("Create app")
	tab.Keys(kb.Enter)
	tab.WaitForText("Create an app")
	tab.Keys(kb.Escape)
	tab.WaitUntil(focused + ` == "Create app"`)
	tab.Keys(kb.Enter + "mail" + kb.Enter)
	tab.WaitForText("The key of mail")
	tabTo("I have saved it")
	tab.Keys(kb.Enter)
	tab.WaitForText("No services yet", "Traffic")
	tabTo("Apps")
	tab.Keys(kb.Enter)
	tab.WaitForText("2 apps")

	// The focus stays on its row when a refresh moves that.
	tabTo("mail")
	c.AddApp("audit")
	tab.WaitForText("3 apps")
	if got := Eval[string](tab, focused); got != "mail" {
		t.Errorf("the focus went to %.40q", got)
	}
	// chromedp types the slash even though the page has cancelled its key press.
	tab.Keys("/" + kb.Backspace + "aud")
	tab.WaitForText("1 app ")
	tab.Do(chromedp.Reload())
	tab.WaitForText("1 app ", "audit")
}

func TestAViewerSeesEveryPageAtPhoneWidthAndNothingToChange(t *testing.T) {
	viewerKey := admin.NewKey()
	c := rig.New(t, rig.Options{Nodes: 1, Args: []string{"--viewer-key", viewerKey}})
	c.StartAll()
	long := strings.Repeat("long", 16)
	provide(c, c.AddApp(long), echo)
	shop := c.AddApp("shop", long)
	keepCalling(t, c.Login(shop), long)
	c.Login(asEndpoint(t, shop, "ann"))
	_, err := c.Admin().AddBans(rig.Context(t), admin.Ban{CIDR: "2001:db8::/32", Reason: strings.Repeat("w", 1000)})
	rig.Must(t, err)

	tab := newSignedInTab(t, c.Nodes[0], viewerKey)
	tab.Do(chromedp.EmulateViewport(360, 740))
	for path, text := range map[string]string{
		"/": long, "/apps": "3 apps", "/apps/" + long: "of 256", "/graph": "1 link", "/sessions": "Connected", "/blacklist": "1 ban",
		"/mailboxes": "Messages that the cluster keeps", "/dispatchers": "Each reads a queue",
		"/endpoints": "1 login",
		"/cluster":   "Voters up", "/call": "This needs the admin key", "/events": "ban.add", "/nowhere": "No such page",
	} {
		tab.Open(page(c.Nodes[0], path))
		tab.WaitForText(text)
		if width := Eval[int](tab, "document.documentElement.scrollWidth"); width > 360 {
			t.Errorf("%s is %d pixels wide", path, width)
		}
		if labels := Eval[[]string](tab, `[...document.querySelectorAll("main button:not(th *, .tabs *, .snippet *)")].map(e => e.textContent)`); len(labels) > 0 {
			t.Errorf("%s offers a viewer %q", path, labels)
		}
	}
	if status := Eval[int](tab, `fetch("api/v1/apps/shop", { method: "DELETE" }).then(r => r.status)`); status != 403 {
		t.Errorf("a viewer's DELETE got %d", status)
	}
}

func TestThousandsOfAppsAndSessionsCanBeBrowsed(t *testing.T) {
	const appCount, sessionCount, busyCount = 5000, 10_000, 120
	c := rig.Start(t, 1)
	key := admin.NewKey()
	apps := make([]admin.App, appCount)
	for i := range apps {
		apps[i] = admin.App{Name: fmt.Sprintf("app-%04d", i), PublicKey: admin.PublicKey(key), MayCall: []string{"*"}}
	}
	_, err := c.Admin().PutApps(rig.Context(t), apps...)
	rig.Must(t, err)

	clients := make([]*client.Client, sessionCount)
	each := func(do func(i int)) {
		var workers sync.WaitGroup
		for w := range 200 {
			workers.Go(func() {
				for i := w; i < sessionCount; i += 200 {
					do(i)
				}
			})
		}
		workers.Wait()
	}
	t.Cleanup(func() {
		each(func(i int) {
			if clients[i] != nil {
				_ = clients[i].Close()
			}
		})
	})
	ctx, mux := rig.Context(t), client.NewMux()
	mux.Handle("echo", echo)
	each(func(i int) {
		cfg := client.Config{Seeds: c.Seeds(), App: apps[i%appCount].Name, Key: key, Name: fmt.Sprintf("host-%05d", i), Heartbeat: time.Minute}
		if i < busyCount {
			cfg.Services = mux
		}
		conn, err := client.Dial(ctx, cfg)
		if err != nil && ctx.Err() == nil {
			t.Error(err)
		}
		clients[i] = conn
	})
	rig.Must(t, ctx.Err())
	for i := range busyCount {
		_, err := clients[i].Call(ctx, apps[(7*i+1)%busyCount].Name, "echo", nil)
		rig.Must(t, err)
	}
	keepCalling(t, clients[sessionCount-1], "app-0077")

	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	tab.WaitForText("Sessions 10,002", "app-0077") // with the console's and the test's own
	tab.Click("Apps")
	tab.WaitForText("5,001 apps", "1–50 of 5,001")
	tab.Click("Next")
	tab.WaitForText("51–100 of 5,001", "app-0050 2 online")
	tab.Click("Calls / s")
	tab.WaitUntil(`document.querySelector("tbody tr").dataset.key == "app-0077"`)
	tab.Fill("search", "APP-4999")
	tab.WaitForText("1 app ", "app-4999")

	tab.Click("Sessions")
	tab.WaitForText("1–50 of 10,002")
	tab.Click("Next")
	tab.WaitForText("51–100 of 10,002")
	tab.Fill("search", "host-09876")
	tab.WaitForText("1 session ", "app-4876")

	tab.Click("Call graph")
	tab.WaitForText("busiest of 121 links")
	if boxes := Eval[int](tab, `document.querySelectorAll(".node").length`); boxes > 28 {
		t.Errorf("the graph has %d boxes", boxes)
	}
	tab.Fill("search", "app-0077")
	tab.WaitForText("3 links", "app-4999")

	tab.Click("Blacklist")
	tab.Click("Add ban")
	tab.Do(chromedp.Focus(chromedp.CSS("[name=kind]")))
	tab.Keys(kb.ArrowDown)
	tab.Fill("target", "127.0.0.0/8")
	tab.WaitForText("This cuts 10,000 sessions")
}
