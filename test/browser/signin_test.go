//go:build browser

package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/security"
	"github.com/chromedp/cdproto/storage"
	"github.com/chromedp/chromedp"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// command sends a command of the DevTools protocol.
func command[P, R any](tab *Tab, cmd cdp.Command[P, R], params P) R {
	tab.t.Helper()
	result, err := run(tab, func(ctx context.Context, target *chromedp.Target) (R, error) {
		return cdp.Call(ctx, target, cmd, params)
	})
	rig.Must(tab.t, err)
	return result
}

// acceptAnyCertificate is needed because each test has an authority of its own.
func acceptAnyCertificate(tab *Tab) {
	tab.t.Helper()
	command(tab, security.SetIgnoreCertificateErrors, security.SetIgnoreCertificateErrorsParams{Ignore: true})
}

func cookiesOf(tab *Tab) []*network.Cookie {
	tab.t.Helper()
	return command(tab, storage.GetCookies, storage.GetCookiesParams{}).Cookies
}

// expireSignIn brings the expiry of the browser's cookies forward, into the past.
func expireSignIn(tab *Tab) {
	tab.t.Helper()
	var expired []*network.CookieParam
	for _, c := range cookiesOf(tab) {
		expired = append(expired, &network.CookieParam{Name: c.Name, Value: c.Value, Domain: c.Domain, Path: c.Path, Secure: c.Secure, Expires: 1})
	}
	command(tab, storage.SetCookies, storage.SetCookiesParams{Cookies: expired})
}

func wantSecureCookies(tab *Tab) {
	tab.t.Helper()
	cookies := cookiesOf(tab)
	if len(cookies) != 2 || !cookies[0].Secure || !cookies[1].Secure || cookies[0].HTTPOnly == cookies[1].HTTPOnly {
		got, _ := json.Marshal(cookies) // they came as JSON
		tab.t.Errorf("want two Secure cookies, of which one is HttpOnly; got %s", got)
	}
}

func wantNoAccess(tab *Tab) {
	tab.t.Helper()
	if status := Eval[int](tab, `fetch("api/v1/apps").then(r => r.status)`); status != 401 {
		tab.t.Errorf("the API answers %d after signing out", status)
	}
}

func TestOverTLSTheCookiesAreSecure(t *testing.T) {
	c := rig.New(t, rig.Options{Nodes: 1, TLS: true})
	c.StartAll()
	tab := NewTab(t)
	acceptAnyCertificate(tab)
	tab.Open("https://" + c.Nodes[0].HTTPAddress() + "/#/apps")
	tab.Fill("key", c.AdminKey+"\r")
	tab.Click("Create app")
	tab.Fill("name", "billing\r")
	tab.Click("I have saved it")
	tab.WaitForText("No services yet")
	wantSecureCookies(tab)

	tab.Click("Sign out")
	tab.WaitForText("Sign in to SOE")
	wantNoAccess(tab)
}

func TestAProxyMayEndTLSAndAddAPrefix(t *testing.T) {
	c := rig.Start(t, 1)
	c.AddApp("..")
	p := newProxy(t, c.Nodes[0], httptest.NewTLSServer)
	tab := p.signedInTab(t, c.AdminKey)
	wantSecureCookies(tab)
	Eval[int](tab, `fetch("/other").then(r => r.status)`)

	for _, link := range Eval[[]string](tab, `[...document.querySelectorAll("nav a")].map(e => e.textContent)`) {
		tab.Click(link)
		tab.WaitUntil(`document.title.startsWith(` + string(quote(link)) + `) && !document.querySelector(".loading, .stale")`)
	}
	tab.Open(p.page("/apps/~.."))
	tab.Click("Permissions")
	tab.Fill("may_call", "stock")
	tab.Click("Save")
	tab.WaitForText("May call stock")

	c.Nodes[0].Kill()
	tab.WaitForText("A proxy answered in place of this node (HTTP 502)")
	tab.Click("Sign out")
	tab.WaitForText("Sign in to SOE")
	c.StartAll()
	wantNoAccess(tab)
}

func TestSigningOutNeedsNoNode(t *testing.T) {
	viewerKey := admin.NewKey()
	c := rig.New(t, rig.Options{Nodes: 1, Args: []string{"--viewer-key", viewerKey}})
	c.StartAll()
	n := c.Nodes[0]
	c.AddApp("billing")
	tab := newSignedInTab(t, n, viewerKey)
	other := tab.Another()
	other.Open(page(n, "/apps"))
	other.WaitForText("billing", "Viewer on")
	// The tab that signs out does not know that the browser now has the admin's cookies.
	Eval[bool](tab, fmt.Sprintf(`location.hash = "/sign-in?key=" + encodeURIComponent(%s), true`, quote(c.AdminKey)))
	tab.WaitForText("Admin on")

	n.Kill()
	other.Click("Sign out")
	for _, each := range []*Tab{other, tab} {
		each.WaitForText("Sign in to SOE")
		each.WaitUntil(`!document.querySelector(".frame")`)
	}
	c.StartAll()
	wantNoAccess(other)
	other.Do(chromedp.Reload())
	other.Fill("key", c.AdminKey+"\r")
	other.WaitForText("billing")
}

func TestAnExpiredSignInKeepsThePageAndANewKey(t *testing.T) {
	c := rig.Start(t, 1)
	c.AddApp("billing")
	p := newProxy(t, c.Nodes[0], httptest.NewServer)
	tab := p.signedInTab(t, c.AdminKey)
	signInAgain := func() {
		t.Helper()
		tab.WaitForText("Your sign-in has ended. Sign in again")
		tab.WaitForNoText("No services yet")
		tab.Fill("key", c.AdminKey+"\r")
		tab.WaitForText("No services yet")
	}
	tab.Open(p.page("/apps/billing"))
	tab.Click("Permissions")
	tab.WaitForText("Cancel")
	expireSignIn(tab)
	signInAgain()

	// The sign-in ends while the key is on its way, and again while it is shown.
	for _, shown := range []bool{false, true} {
		app := c.AddApp(fmt.Sprint("shown-", shown))
		tab.Open(p.page("/apps/" + app.App))
		tab.WaitForText(app.App)
		waitUntilMade, release := p.holdNextAnswer(t)
		tab.Click("Rotate key")
		tab.Click("Make a new key")
		waitUntilMade()
		if shown {
			release()
			tab.WaitForText("The key of")
		}
		expireSignIn(tab)
		tab.WaitUntil(`document.querySelector(".sign-in")`)
		if !shown {
			release()
		}
		app.Key = saveKey(tab)
		c.Login(app)
		signInAgain()
	}

	// A change that succeeds after the sign-in has ended is confirmed all the same.
	tab.Click("Permissions")
	waitUntilMade, release := p.holdNextAnswer(t)
	tab.Click("Save")
	waitUntilMade()
	expireSignIn(tab)
	tab.WaitUntil(`document.querySelector(".sign-in")`)
	release()
	tab.WaitForText("Saved what")
}
