package main

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"regexp"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
)

const cookieName = "chat"

// userName is narrower than the rule for an endpoint's name. The page has the same pattern.
var userName = regexp.MustCompile(`^[a-z0-9._-]{1,32}$`)

// A backend knows who is signed in, and is the only part of the chat that has the app's key.
// It never connects to the cluster.
type backend struct {
	app, appKey string
	gateways    []string
	keyLife     time.Duration

	users sync.Map // the name of each signed-in user, by the value of their cookie
}

func (b *backend) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /sign-in", b.signIn)
	mux.HandleFunc("POST /sign-out", b.signOut)
	mux.HandleFunc("POST /key", b.issueKey)
	return mux
}

// signIn believes whatever name it is given. A real site checks a password here.
func (b *backend) signIn(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1024)
	name := r.FormValue("name")
	if !userName.MatchString(name) {
		http.Error(w, `A name has 1 to 32 small letters, digits, ".", "_" or "-".`, http.StatusBadRequest)
		return
	}
	token := rand.Text()
	b.users.Store(token, name)
	http.SetCookie(w, &http.Cookie{Name: cookieName, Value: token, HttpOnly: true, SameSite: http.SameSiteStrictMode})
	http.Redirect(w, r, "./", http.StatusSeeOther)
}

// signOut stops the renewal of this browser's keys, so each of its tabs is out within keyLife.
func (b *backend) signOut(w http.ResponseWriter, r *http.Request) {
	b.users.Delete(tokenOf(r))
	http.Redirect(w, r, "./", http.StatusSeeOther)
}

// issueKey gives a signed-in user a key that works only under their name.
func (b *backend) issueKey(w http.ResponseWriter, r *http.Request) {
	name, signedIn := b.users.Load(tokenOf(r))
	if !signedIn {
		http.Error(w, "You are not signed in.", http.StatusUnauthorized)
		return
	}
	key, err := client.NewEndpointKey(b.appKey, client.KeySpec{
		Address: name.(string) + "@" + b.app,
		Expires: time.Now().Add(b.keyLife),
		MayCall: []string{b.app + "/chat.*"}, // whatever else the app may call
		Several: true,                        // one login for each tab
		List:    true,                        // to see who is there
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{"name": name, "key": key, "gateways": b.gateways}) // it fails only if the page has gone
}

func tokenOf(r *http.Request) string {
	if cookie, err := r.Cookie(cookieName); err == nil {
		return cookie.Value
	}
	return ""
}
