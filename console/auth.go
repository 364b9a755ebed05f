package console

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

type role string

const (
	roleNone   role = ""
	roleViewer role = "viewer"
	roleAdmin  role = "admin"
)

const cookieLife = 12 * time.Hour

// A key signs its own cookies. So a cookie works on every node that accepts the
// key, and for as long as it does, with nothing stored. A cluster key is mixed
// in, or made-up cookies would let a stranger test guesses past the limit.
type key struct {
	role       role
	secret     [sha256.Size]byte
	clusterKey string
	// cookie differs between clusters, since a host's ports share their cookies.
	cookie string
}

func secretOf(text string) [sha256.Size]byte {
	return sha256.Sum256([]byte("soe-console-1\n" + wire.TrimKey(text)))
}

func keysOf(cfg Config) (keys []key) {
	if len(cfg.ClusterKeys) == 0 {
		cfg.ClusterKeys = []string{rand.Text()}
	}
	add := func(text string, r role) {
		for _, clusterKey := range cfg.ClusterKeys {
			k := key{role: r, secret: secretOf(text), clusterKey: clusterKey}
			k.cookie = "soe_" + k.sign("name")[:8]
			keys = append(keys, k)
		}
	}
	for _, text := range cfg.AdminKeys {
		add(text, roleAdmin)
	}
	if cfg.ViewerKey != "" {
		add(cfg.ViewerKey, roleViewer)
	}
	return keys
}

func (k key) sign(text string) string {
	mac := hmac.New(sha256.New, append(k.secret[:], k.clusterKey...))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

func (k key) token(expires time.Time) string {
	text := strconv.FormatInt(expires.Unix(), 10)
	return text + "." + k.sign(text)
}

func (k key) accepts(token string, now time.Time) bool {
	text, _, _ := strings.Cut(token, ".")
	expires, err := strconv.ParseInt(text, 10, 64)
	return err == nil && now.Unix() < expires && hmac.Equal([]byte(token), []byte(k.token(time.Unix(expires, 0))))
}

func (c *Console) findKey(r *http.Request, text string) (key, error) {
	secret := secretOf(text)
	// Guesses made all at once must not pass the limit before any has been counted.
	c.guessing.Lock()
	defer c.guessing.Unlock()
	if err := c.cfg.Logins.CheckLogin(r.RemoteAddr, names.ConsoleApp); err != nil {
		return key{}, client.Errorf(client.ErrOverloaded, "too many wrong keys came from this address; try again in a minute")
	}
	for _, k := range c.keys {
		if hmac.Equal(k.secret[:], secret[:]) {
			return k, nil
		}
	}
	c.cfg.Logins.LoginFailed(r.RemoteAddr, names.ConsoleApp)
	c.cfg.Logger.Info("console sign-in with a wrong key", "from", r.RemoteAddr)
	return key{}, client.Errorf(client.ErrBadCredentials, "that is not the admin key or the viewer key")
}

// authenticate puts no limit on cookies, so that someone who guesses at keys
// cannot shut out those who have signed in from the same address.
func (c *Console) authenticate(r *http.Request) (role, error) {
	if scheme, text, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		k, err := c.findKey(r, text)
		return k.role, err
	}
	for _, k := range c.keys {
		if cookie, err := r.Cookie(k.cookie); err == nil && k.accepts(cookie.Value, time.Now()) {
			return k.role, nil
		}
	}
	return roleNone, client.Errorf(client.ErrBadCredentials, `sign in, or send the header "Authorization: Bearer KEY"`)
}

func (c *Console) authorize(r *http.Request, needs role) (role, error) {
	has, err := c.authenticate(r)
	if err == nil && needs == roleAdmin && has != roleAdmin {
		err = client.Errorf(client.ErrNotAuthorized, "this needs the admin key; the viewer key only reads")
	}
	return has, err
}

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
	c.setCookies(r, key{})
	return none{}, nil
}

// setCookies sets the cookie of one key, and clears those of the others.
func (c *Console) setCookies(r *request, only key) {
	for _, k := range c.keys {
		cookie := &http.Cookie{Name: k.cookie, Path: "/", MaxAge: -1, HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: r.TLS != nil}
		if k == only {
			cookie.Value, cookie.MaxAge = k.token(time.Now().Add(cookieLife)), int(cookieLife.Seconds())
		} else if _, err := r.Cookie(k.cookie); err != nil {
			continue
		}
		http.SetCookie(r.w, cookie)
	}
}

func (c *Console) getMe(r *request, _ none) (identity, error) {
	return identity{r.role, c.cfg.Node}, nil
}
