//go:build unix

package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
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

func TestADispatcherWithAnEndpointsKeyPostsAndSaysThatItIsNotShown(t *testing.T) {
	s := newFixture(t, 1)
	key, err := client.NewEndpointKey(s.feeder.Key, client.KeySpec{Address: "shop-1@feeder", Expires: time.Now().Add(time.Hour)})
	s.must(err)
	p := s.start("d", "--jsonl", s.write("in", "{}\n"), "--app", "shop-1@feeder", "--key", key).exits(0, "Posted 1 message")
	if strings.Count(p.output(), "the console will not show this dispatcher") != 1 {
		t.Error("it did not say once that it is not shown")
	}
}
