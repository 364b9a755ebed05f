package main

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

// The page itself is tested in test/browser.
func TestOnlyASignedInUserGetsAKeyAndItIsOnlyForChatting(t *testing.T) {
	cfg := soetest.NewNode(t).AddApp("demo", "*")
	routes := (&backend{app: cfg.App, appKey: cfg.Key, keyLife: time.Hour}).routes()
	post := func(path string, want int, cookies ...*http.Cookie) *httptest.ResponseRecorder {
		t.Helper()
		request, recorder := httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, nil), httptest.NewRecorder()
		for _, cookie := range cookies {
			request.AddCookie(cookie)
		}
		routes.ServeHTTP(recorder, request)
		if recorder.Code != want {
			t.Fatalf("%s gave %d: %s", path, recorder.Code, recorder.Body)
		}
		return recorder
	}
	post("/key", http.StatusUnauthorized)
	post("/sign-in?name=a@b", http.StatusBadRequest)
	signedIn := post("/sign-in?name=ann", http.StatusSeeOther).Result()
	defer signedIn.Body.Close()
	cookies := signedIn.Cookies()
	var issued struct{ Key string }
	if err := json.NewDecoder(post("/key", http.StatusOK, cookies...).Body).Decode(&issued); err != nil {
		t.Fatal(err)
	}
	post("/sign-out", http.StatusSeeOther, cookies...)
	post("/key", http.StatusUnauthorized, cookies...)

	cfg.App, cfg.Key = "ann@demo", issued.Key
	ann, err := client.Dial(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer ann.Close()
	if err := ann.Post(t.Context(), "bob@demo", "chat.message", nil); err != nil {
		t.Error(err)
	}
	if err := ann.Post(t.Context(), "demo", "other", nil); !errors.Is(err, client.ErrNotAuthorized) {
		t.Errorf("a post to another service gave %v", err)
	}
}
