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

// A role says what a request may do.
type role string

const (
	roleNone   role = ""
	roleViewer role = "viewer"
	roleAdmin  role = "admin"
)

const cookieLifetime = 12 * time.Hour

// An accessKey is an admin key or the viewer key, paired with one cluster key.
//
// It signs its own cookies, so a cookie works on every node that accepts the key,
// for as long as the node does, and nothing is stored. The cluster key is part of
// the signature because cookies are under no rate limit: if the access key alone
// could make one, forged cookies would test guesses at any rate.
//
// A sign-in is two cookies: a token, which scripts cannot touch, and a nonce that the
// token's signature covers. The page can delete the nonce, and so signs out for good
// even while no node answers.
type accessKey struct {
	role       role
	secret     [sha256.Size]byte
	clusterKey string
	// These are the names of its cookies. They differ between clusters, since browsers
	// share cookies among all the ports of a host.
	tokenCookie, nonceCookie string
	// legacyCookie is the name of the first release's only cookie, which has the path "/".
	// The token must not share it, or a node of either release could read the other's.
	legacyCookie string
}

// hashKey gives all keys one length, so that comparing them takes constant time.
func hashKey(text string) [sha256.Size]byte {
	return sha256.Sum256([]byte("soe-console-1\n" + wire.TrimKey(text)))
}

// accessKeys pairs each admin key and the viewer key with each cluster key.
func accessKeys(cfg Config) (keys []accessKey) {
	if len(cfg.ClusterKeys) == 0 {
		cfg.ClusterKeys = []string{rand.Text()}
	}
	add := func(text string, r role) {
		for _, clusterKey := range cfg.ClusterKeys {
			k := accessKey{role: r, secret: hashKey(text), clusterKey: clusterKey}
			name := "soe_" + k.sign("name")[:8]
			k.tokenCookie, k.nonceCookie, k.legacyCookie = name+"_token", name+"_nonce", name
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

func (k accessKey) sign(text string) string {
	mac := hmac.New(sha256.New, append(k.secret[:], k.clusterKey...))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

// token returns the value of a cookie: its expiry in Unix seconds, a dot and the signature.
func (k accessKey) token(nonce string, expires time.Time) string {
	text := strconv.FormatInt(expires.Unix(), 10)
	return text + "." + k.sign(text+"."+nonce)
}

// accepts reports whether k made the token for the nonce, and it has not expired.
func (k accessKey) accepts(token, nonce string, now time.Time) bool {
	text, _, _ := strings.Cut(token, ".")
	expires, err := strconv.ParseInt(text, 10, 64)
	return err == nil && now.Unix() < expires && hmac.Equal([]byte(token), []byte(k.token(nonce, time.Unix(expires, 0))))
}

// findKey checks a key that a request has sent, under the limit on failed logins.
func (c *Console) findKey(r *http.Request, text string) (accessKey, error) {
	secret := hashKey(text)
	c.keyCheckMu.Lock()
	defer c.keyCheckMu.Unlock()
	if err := c.cfg.Logins.CheckLogin(r.RemoteAddr, names.ConsoleApp); err != nil {
		return accessKey{}, client.Errorf(client.ErrOverloaded, "too many wrong keys came from this address; try again in a minute")
	}
	for _, k := range c.keys {
		if hmac.Equal(k.secret[:], secret[:]) {
			return k, nil
		}
	}
	c.cfg.Logins.LoginFailed(r.RemoteAddr, names.ConsoleApp)
	c.cfg.Logger.Info("console sign-in with a wrong key", "from", r.RemoteAddr)
	return accessKey{}, client.Errorf(client.ErrBadCredentials, "that is not the admin key or the viewer key")
}

// authenticate returns the key of the request's bearer token or cookies. Cookies
// are under no limit, so that someone who guesses at keys cannot shut out those
// who have signed in from the same address.
func (c *Console) authenticate(r *http.Request) (accessKey, error) {
	if scheme, text, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return c.findKey(r, text)
	}
	for _, k := range c.keys {
		if k.accepts(cookieValue(r, k.tokenCookie), cookieValue(r, k.nonceCookie), time.Now()) {
			return k, nil
		}
	}
	return accessKey{}, client.Errorf(client.ErrBadCredentials, `sign in, or send the header "Authorization: Bearer KEY"`)
}

// cookieValue returns "" if the request has no such cookie.
func cookieValue(r *http.Request, name string) string {
	if cookie, err := r.Cookie(name); err == nil {
		return cookie.Value
	}
	return ""
}

// authorize returns the request's role, and an error if that is less than required.
func (c *Console) authorize(r *http.Request, required role) (role, error) {
	k, err := c.authenticate(r)
	if err == nil && required == roleAdmin && k.role != roleAdmin {
		err = client.Errorf(client.ErrNotAuthorized, "this needs the admin key; the viewer key only reads")
	}
	return k.role, err
}
