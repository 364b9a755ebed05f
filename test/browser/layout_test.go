//go:build browser

package browser

import (
	"context"
	_ "embed"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/test/rig"
)

// layoutFaults is an expression for the list of what is wrong with the boxes on a page.
//
//go:embed testdata/layout-faults.js
var layoutFaults string

// checkLayout measures the page on a phone and on a laptop, and takes a picture of all of it.
// It leaves the window as wide as the laptop's.
func checkLayout(t *testing.T, tab *Tab, name string) {
	t.Helper()
	for _, width := range []int64{360, 1280} {
		tab.Do(chromedp.EmulateViewport(width, 800))
		for _, fault := range Eval[[]string](tab, layoutFaults) {
			t.Errorf("%s at %d pixels: %s", name, width, fault)
		}
		if os.Getenv("SCREENSHOTS") != "" {
			tab.Do(chromedp.EmulateViewport(width, min(Eval[int64](tab, "document.documentElement.scrollHeight"), 3000)))
			tab.Screenshot(fmt.Sprintf("layout-%s-%d.png", name, width))
		}
	}
}

// longName returns a name of the given length. Those of one length differ only in the middle,
// and have no place to break.
func longName(length int, middle string) string {
	padding := strings.Repeat("PaymentsGateway", length)
	head := (length - len(middle)) / 2
	return padding[:head] + middle + padding[:length-head-len(middle)]
}

func TestEveryPageFitsTheLongestNames(t *testing.T) {
	c := rig.New(t, rig.Options{Nodes: 1})
	n := c.Nodes[0]
	n.Name = longName(names.MaxApp, "node")
	c.StartAll()
	ctx := rig.Context(t)
	east, west, north := longName(names.MaxApp, "east"), longName(names.MaxApp, "west"), longName(names.MaxApp, "nord")
	service, failing, unserved := longName(names.MaxService, "ok"), longName(names.MaxService, "fail"), longName(names.MaxService, "none")
	label, value := longName(names.MaxLabelName, "label"), longName(names.MaxLabelValue, "value")
	code, text := longName(64, "code"), longName(256, "text")

	mux := client.NewMux()
	mux.Handle(service, echo)
	mux.Handle(failing, func(context.Context, *client.Request) ([]byte, error) {
		return nil, client.Errorf(client.Code(code), "%s", text)
	})
	apps := map[string]client.Config{}
	for _, name := range []string{east, west, north} {
		apps[name] = c.AddApp(name, east+"/"+service, west+"/"+service, east, west, north)
		cfg := apps[name]
		cfg.Name, cfg.Services, cfg.Labels = text, mux, map[string]string{label: value, "version": "2"}
		c.Login(cfg)
	}
	cfg := asEndpoint(t, apps[north], longName(names.MaxEndpoint, "endpoint"))
	cfg.Name, cfg.Services = text, mux
	address, endpoint := cfg.App, c.Login(cfg)
	operator := c.DialAdmin(admin.Config{Seeds: c.Seeds(), Key: c.AdminKey, Name: text})
	_, err := operator.PutApps(ctx, admin.App{Name: east, Split: &admin.Split{Label: label + "=" + value, Percent: 50}})
	rig.Must(t, err)
	_, err = operator.SetMailboxLimits(ctx, east, admin.MailboxLimits{Attempts: 1})
	rig.Must(t, err)
	_, err = operator.AddBans(ctx, admin.Ban{App: "x" + address[1:], Reason: text}, admin.Ban{CIDR: "2001:db8:1111:2222:3333:4444:5555:6666/127"})
	rig.Must(t, err)
	rig.Must(t, endpoint.Post(ctx, east, failing, []byte(text), client.OrderKey(text[1:])))
	rig.Must(t, endpoint.Post(ctx, address, unserved, []byte(text)))
	rig.Must(t, operator.Kick(ctx, c.Login(apps[west]).Status().Session))
	c.Login(asEndpoint(t, apps[west], "replaced"))
	c.Login(asEndpoint(t, apps[west], "replaced"))
	source := filepath.Join(t.TempDir(), text[:200])
	rig.Must(t, os.WriteFile(source, []byte("{}\n"), 0o600))
	c.Command("dispatch", "--follow", "--name", text, "--app", north, "--key", apps[north].Key, "--state-dir", t.TempDir(), "--jsonl", source, "--to", west+"/"+service)

	tab := newSignedInTab(t, n, c.AdminKey)
	tab.WaitForText("over the last 10 s") // Calls before the first statistics would have no rate.
	var callID string
	for _, target := range []string{east, west, address} {
		_, err := endpoint.Call(ctx, target, service, nil)
		rig.Must(t, err)
		_, _ = endpoint.Call(ctx, target, failing, nil, client.SaveCallID(&callID)) // the pages show the error
	}

	for _, p := range []struct{ name, path, text string }{
		{"overview", "/", "the handler returned an error"},
		{"apps", "/apps", "4 apps"},
		{"app", "/apps/" + east, value},
		{"endpoints", "/endpoints?app=" + north, "1 login"},
		{"graph", "/graph", "3 links"},
		{"calls", "/calls?app=" + url.QueryEscape(address), code},
		{"call", "/calls?id=" + callID, "In the handler"},
		{"sessions", "/sessions?app=" + north, "Connected"},
		{"closed", "/sessions?closed=true", "an admin kicked it"},
		{"mailboxes", "/mailboxes", east},
		{"waiting", "/mailboxes/" + north, "1 waiting message"},
		{"queues", "/mailboxes/" + north + "?endpoints=true", address},
		{"queue", "/mailboxes/" + url.PathEscape(address), "does not provide this service"},
		{"parked", "/mailboxes/" + east + "?parked=true", "1 parked message"},
		{"message", "/mailboxes/" + east + "?message=1", "Why it was parked"},
		{"dispatchers", "/dispatchers", "1 posted"},
		{"blacklist", "/blacklist", "2 bans"},
		{"cluster", "/cluster", "Voters up"},
		{"changes", "/events", "session.kick"},
		{"events", "/events?sessions=true", "replaced"},
		{"try", "/call?app=" + url.QueryEscape(address) + "&service=" + failing, "No call yet"},
	} {
		tab.Open(page(n, p.path))
		tab.WaitForText(p.text)
		tab.WaitForNoText("Loading…")
		if p.name == "try" {
			tab.Click("Call")
			tab.WaitForText(code)
		}
		checkLayout(t, tab, p.name)
	}

	tab.Open(page(n, "/apps/"+east))
	for _, dialog := range []string{"Permissions", "Split", "Rotate key", "Ban", "Remove"} {
		tab.Click(dialog)
		tab.WaitForText("Cancel")
		tab.WaitForNoText("Loading…")
		checkLayout(t, tab, dialog)
		tab.Click("Cancel")
	}

	tab.Open(page(n, "/graph"))
	for _, name := range []string{east, west, north} {
		tab.WaitUntil(fmt.Sprintf(`document.querySelector(".node[data-key=%s] .title")?.textContent.startsWith(%[1]q)`, name))
	}
}
