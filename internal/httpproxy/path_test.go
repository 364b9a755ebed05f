package httpproxy_test

import (
	"io"
	"net/http"
	"testing"
)

// curl and browsers send characters such as "|" as they are, which Go's client cannot.
func TestAnEscapedSlashSurvivesBesideACharacterThatNeedsEscaping(t *testing.T) {
	t.Parallel()
	_, send := serveForward(t, upstream(t, http1, "/base", http.HandlerFunc(describe)))
	body, err := io.ReadAll(send("GET /a%2Fb/c|d;[e]\u00e9 HTTP/1.1").Body)
	must(t, err)
	expectHeaders(t, described(t, string(body)), map[string]string{"Target": "/base/a%2Fb/c%7Cd;[e]%C3%A9"})
}
