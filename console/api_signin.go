package console

import (
	"net/http"
	"time"
)

type credentials struct {
	Key string `json:"key" doc:"The admin key or the viewer key."`
}

type identity struct {
	Role role   `json:"role" enum:"admin,viewer"`
	Node string `json:"node" doc:"The node that answered."`
}

func (c *Console) signIn(r *request, in credentials) (identity, error) {
	k, err := c.findKey(r.Request, in.Key)
	if err != nil {
		return identity{}, err
	}
	c.setCookies(r, k)
	return identity{k.role, c.cfg.Node}, nil
}

func (c *Console) signOut(r *request, _ none) (none, error) {
	c.setCookies(r, accessKey{})
	return none{}, nil
}

// setCookies sets the cookie of one key, and clears any that the request has of
// the other keys.
func (c *Console) setCookies(r *request, only accessKey) {
	for _, k := range c.keys {
		cookie := &http.Cookie{Name: k.cookieName, Path: "/", MaxAge: -1, HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: r.TLS != nil}
		if k == only {
			cookie.Value, cookie.MaxAge = k.token(time.Now().Add(cookieLifetime)), int(cookieLifetime.Seconds())
		} else if _, err := r.Cookie(k.cookieName); err != nil {
			continue
		}
		http.SetCookie(r.w, cookie)
	}
}

func (c *Console) getMe(r *request, _ none) (identity, error) {
	return identity{r.role, c.cfg.Node}, nil
}
