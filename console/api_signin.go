package console

import (
	"crypto/rand"
	"net/http"
	"strings"
	"time"
)

type credentials struct {
	Key string `json:"key" doc:"The admin key or the viewer key."`
}

type identity struct {
	Role         role     `json:"role" enum:"admin,viewer"`
	Node         string   `json:"node" doc:"The node that answered."`
	NonceCookies []string `json:"nonce_cookies" doc:"The names of the cookies that a page deletes in order to sign out without a node."`
}

// identityOf names the nonces of all keys, because another tab may sign in with another
// key while the page is open.
func (c *Console) identityOf(k accessKey) identity {
	me := identity{Role: k.role, Node: c.cfg.Node}
	for _, each := range c.keys {
		me.NonceCookies = append(me.NonceCookies, each.nonceCookie)
	}
	return me
}

func (c *Console) signIn(r *request, in credentials) (identity, error) {
	k, err := c.findKey(r.Request, in.Key)
	if err != nil {
		return identity{}, err
	}
	c.setCookies(r, k)
	return c.identityOf(k), nil
}

func (c *Console) signOut(r *request, _ none) (none, error) {
	c.setCookies(r, accessKey{})
	// During an upgrade, a legacy cookie would still open the old nodes on this host.
	for _, k := range c.keys {
		if cookieValue(r.Request, k.legacyCookie) != "" {
			http.SetCookie(r.w, &http.Cookie{Name: k.legacyCookie, Path: "/", MaxAge: -1, SameSite: http.SameSiteStrictMode, Secure: r.TLS != nil, HttpOnly: true})
		}
	}
	return none{}, nil
}

// setCookies sets the cookies of one key, and clears any that the request has of
// the other keys.
//
// The cookies name no path, so a browser takes that of the API as it sees it. They
// then do not go to the other sites behind a proxy that gives each a prefix.
func (c *Console) setCookies(r *request, only accessKey) {
	// Behind a proxy that ends TLS, only the page's origin shows that the browser uses it.
	secure := r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://")
	for _, k := range c.keys {
		token, nonce, maxAge := "", "", -1
		if k == only {
			nonce = rand.Text()
			token, maxAge = k.token(nonce, time.Now().Add(cookieLifetime)), int(cookieLifetime.Seconds())
		} else if cookieValue(r.Request, k.tokenCookie) == "" {
			continue
		}
		http.SetCookie(r.w, &http.Cookie{Name: k.tokenCookie, Value: token, MaxAge: maxAge, SameSite: http.SameSiteStrictMode, Secure: secure, HttpOnly: true})
		http.SetCookie(r.w, &http.Cookie{Name: k.nonceCookie, Value: nonce, MaxAge: maxAge, SameSite: http.SameSiteStrictMode, Secure: secure})
	}
}

func (c *Console) getMe(r *request, _ none) (identity, error) {
	k, err := c.authenticate(r.Request)
	return c.identityOf(k), err
}
