//go:build unix

package integration

import (
	"testing"

	"github.com/soe-router/soe/client/admin"
)

func TestAScriptPostsToEndpoints(t *testing.T) {
	s := newFixture(t, 1)
	script := s.write("route.star", `
def route(msg):
    return post(to=msg.value["to"] + "@sink/take", fallback="sink/take", fallback_after=msg.value["wait"])
`)
	in := s.write("in", `{"to":"ada@example.com","wait":"1h"}
{"to":"bob","wait":"100ms"}
{"to":"no name","wait":"1h"}
{"to":"*","wait":"1h"}
{"to":"bob","wait":"soon"}
`)
	s.startSink()
	p := s.start("d", "--jsonl", in, "--follow", "--script", script, "--to", "nobody@sink/take")
	s.waitForReport("d", "counting by app", func(d admin.Dispatcher) bool {
		return d.Invalid == 3 && len(d.Feeds) == 1 && d.Feeds[0].App == "sink" && d.Feeds[0].Posted == 2
	})
	p.stop()
	s.waitFor("the fallback to get bob's message", func() bool { return s.mailbox().Delivered == 1 })
	if ada, err := s.cluster.Admin().Mailbox(s.Context(), "ada@example.com@sink"); err != nil || ada.Waiting != 1 {
		t.Errorf("ada's queue is %+v: %v", ada, err)
	}
}
