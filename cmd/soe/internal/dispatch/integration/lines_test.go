//go:build unix

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
)

func numberedLines(from, to int) string {
	var text strings.Builder
	for n := from; n < to; n++ {
		text.WriteString(numbered(n) + "\n")
	}
	return text.String()
}

func TestKillingADispatcherOfAFileLosesNothing(t *testing.T) {
	s := newFixture(t, 1)
	s.testKills(1500, "--jsonl", s.write("in", numberedLines(0, 1500)), "--follow", "--order-field", "k")
	dead := s.waitForReport("first", "stale", func(d admin.Dispatcher) bool { return d.Stale })
	if dead.Posted != 50 {
		t.Errorf("the dead dispatcher's last statistics are %+v", dead)
	}
}

func TestPushbackPausesAndRepeatsNothing(t *testing.T) {
	s := newFixture(t, 1)
	s.limitMailbox(30)
	p := s.start("d", "--jsonl", s.write("in", numberedLines(0, 300)), "--follow", "--order-field", "k")
	d := s.waitForReport("d", "paused", func(d admin.Dispatcher) bool {
		return paused(d) && d.Feeds[0].Backlog != nil && *d.Feeds[0].Backlog == 30
	})
	if writer := d.Feeds[0]; writer.Risk != "paused" || writer.Posted != 30 || writer.Online.PerSecond != 0 || writer.Instances != 0 || d.Address == "" {
		t.Errorf("while sink is offline: %+v", d)
	}
	s.startSink()
	s.waitForNumbered(300, 0)
	s.waitForReport("d", "back to normal", func(d admin.Dispatcher) bool {
		return d.Paused == "" && d.Feeds[0].Risk == "normal" && len(d.Feeds[0].Addresses) == 1
	})
	p.stop("Posted 300 messages.")
	if list, err := s.cluster.Admin().Dispatchers(t.Context()); err != nil || list.Total != 0 {
		t.Errorf("after a stop: %+v, %v", list, err)
	}
	if list, err := s.cluster.Admin().AllDispatchers(t.Context()); err != nil || list.Total != 1 || !list.Dispatchers[0].Stopping || list.Dispatchers[0].Posted != 300 {
		t.Errorf("with those that have stopped: %+v, %v", list, err)
	}
}

func TestAStopDuringAPauseKeepsItsPlace(t *testing.T) {
	s := newFixture(t, 1)
	s.limitMailbox(30)
	args := []string{"--jsonl", s.write("in", numberedLines(0, 100))}
	p := s.start("d", args...)
	p.waitForOutput("paused")
	p.stop("Posted 30 messages.")
	s.limitMailbox(100)
	s.start("d", args...).exits(0, "Posted 70 messages.")
	s.startSink()
	s.waitForNumbered(100, 0)
}

func TestAnOutageOrABanMakesNoMessageInvalid(t *testing.T) {
	s := newFixture(t, 3)
	s.startSink()
	in, writer, err := os.Pipe()
	s.must(err)
	s.stdin = in
	p := s.start("d", "--jsonl", "-", "--batch", "10", "--order-field", "k")
	add := func(from, to int) {
		_, err := writer.WriteString(numberedLines(from, to))
		s.must(err)
	}
	add(0, 1000)
	s.waitFor("a start", func() bool { return s.mailbox().Posted > 0 })
	leader := s.cluster.Leader()
	s.cluster.Stop(leader)
	s.waitForNumbered(1000, 0)

	const lost = "paused until the cluster"
	losses := strings.Count(p.output(), lost)
	s.cluster.Stop((leader + 1) % 3)
	s.cluster.Stop((leader + 2) % 3)
	add(1000, 1100)
	s.waitFor("the outage to be noticed", func() bool { return strings.Count(p.output(), lost) > losses })
	for i := range 3 {
		s.cluster.Start(i)
	}
	s.waitForNumbered(1100, 0)

	ban := admin.Ban{App: "feeder"}
	_, err = s.cluster.Admin().AddBans(t.Context(), ban)
	s.must(err)
	add(1100, 1200)
	p.waitForOutput(`msg=paused reason="banned`)
	_, err = s.cluster.Admin().RemoveBans(t.Context(), ban)
	s.must(err)
	s.must(writer.Close())
	p.exits(0, "Posted 1200 messages.")
	s.waitForNumbered(1200, 0)
}

func TestInvalidMessagesAreSetAsideAndTheRestGoOn(t *testing.T) {
	s := newFixture(t, 1)
	s.startSink()
	s.cluster.AddApp("other")
	_, err := s.cluster.Admin().SetMailboxLimits(t.Context(), "other", admin.MailboxLimits{MaxBytes: 4096})
	s.must(err)
	script := s.write("route.star", `
def route(msg):
    m = msg.value
    if m.get("bad"):
        reject("it says so")
    return [] if m.get("drop") else post(m.get("to", ""), m.get("body", "x" * m.get("size", 0)), headers={"h": "x" * m.get("header", 0)})
`)
	bad := [][2]string{
		{`{"a":`, `not JSON`},
		{"\"\xff\"", `"value":{"base64":"Iv8i"}`},
		{`{"bad":true}`, `"reason":"rejected: it says so","value":"{\"bad\":true}"`},
		{`[]`, `route.star:4:`},
		{`{"to":"nowhere"}`, `app/service`},
		{`{"to":"ghost/x"}`, `"to":"ghost/x","reason":"not_found`},
		{`{"to":"sink/secret"}`, `not_authorized`},
		{`{"size":4194305}`, `too_large`},
		{`{"header":70000}`, `bad_request`},
		{`{"to":"other/x","size":5000}`, `too_large`},
	}
	input := `{"drop":true}` + "\n"
	for n, c := range bad {
		input += fmt.Sprintf("%s\n{\"body\":%s}\n", c[0], numbered(n))
	}
	s.start("d", "--jsonl", s.write("in", input), "--script", script, "--max-message", "5MiB", "-o", "json").
		exits(0, `"posted": 10`, `"dropped": 1`, `"invalid": 10`)
	s.waitForNumbered(len(bad), 0)
	lines := s.invalidLines()
	for n, c := range bad {
		found := ""
		for _, line := range lines {
			if strings.Contains(line, fmt.Sprintf(`/%d","to"`, 2*n+2)) {
				found += line
			}
		}
		contains(t, found, c[1])
	}
}

func TestNothingIsCommittedUntilAnInvalidMessageIsOnDisk(t *testing.T) {
	s := newFixture(t, 1)
	args := []string{"--jsonl", s.write("in", ""), "--follow"}
	p := s.start("d", args...)
	p.waitForOutput("dispatching")
	invalid := filepath.Join(s.dir, "state", "invalid.jsonl")
	s.must(os.Remove(invalid))
	s.must(os.Mkdir(invalid, 0o700))
	s.write("in", "nonsense\n")
	s.waitForReport("d", "paused", func(d admin.Dispatcher) bool { return strings.Contains(d.Paused, "cannot set invalid messages aside") })
	p.kill()

	s.must(os.Remove(invalid))
	s.write("state/invalid.jsonl", `{"torn`)
	s.start("d", args[:2]...).exits(0, "set 1 invalid message aside")
	if lines := s.invalidLines(); len(lines) != 2 || !strings.Contains(lines[1], `"value":"nonsense"`) {
		t.Errorf("got %q", lines)
	}
}

func TestTheScriptChangesWithoutARestart(t *testing.T) {
	s := newFixture(t, 1)
	s.startSink()
	in, writer, err := os.Pipe()
	s.must(err)
	s.stdin = in
	version := func(text string) string { return s.write("route.star", "def route(msg):\n    return "+text) }
	p := s.start("d", "--jsonl", "-", "--script", version(`post(body="one")`))
	next := func(n int, want string) {
		t.Helper()
		_, err := writer.WriteString("{}\n")
		s.must(err)
		if s.waitForDeliveries(n)[n-1].body != want {
			t.Errorf("message %d is not %q", n, want)
		}
	}
	next(1, "one")
	version(`post(body="two"`)
	s.waitForReport("d", "refusing", func(d admin.Dispatcher) bool { return strings.Contains(d.Script.Refused, "route.star:2") })
	next(2, "one")
	version(`post(body="three")`)
	s.waitForReport("d", "content", func(d admin.Dispatcher) bool { return d.Script.Refused == "" })
	next(3, "three")
	p.stop()
}

func TestMistakesAreRefusedBeforeAnythingIsRead(t *testing.T) {
	s := newFixture(t, 1)
	in := s.write("in", "{}\n")
	for _, c := range []struct {
		code       int
		wantOutput string
		args       []string
	}{
		{2, "name one source", nil},
		{2, "name one source", []string{"--jsonl", in, "--redis", s.closedPort()}},
		{2, "--kafka and --topics go together", []string{"--kafka", s.closedPort()}},
		{2, "must be host:port", []string{"--redis", "redis://u:hunter2@127.0.0.1:1", "--stream", "s"}},
		{2, "--source-tls-ca: ", []string{"--redis", s.closedPort(), "--stream", "s", "--source-tls-ca", in}},
		{2, "app/service", []string{"--jsonl", in, "--to", "sink"}},
		{2, "does not define", []string{"--jsonl", in, "--script", in}},
		{2, "not a regular file", []string{"--jsonl", s.dir}},
		{4, `no app named "ghost"`, []string{"--jsonl", in, "--to", "ghost/x"}},
		{6, "may not call sink/secret", []string{"--jsonl", in, "--to", "sink/secret"}},
		{1, "refused", []string{"--redis", s.closedPort(), "--stream", "s"}},
		{1, "refused", []string{"--kafka", s.closedPort(), "--topics", "t"}},
	} {
		if p := s.start("d", c.args...).exits(c.code, c.wantOutput); strings.Contains(p.output(), "hunter2") {
			t.Errorf("a password was shown: %s", p.output())
		}
	}
}

func TestAnArrayOverSeveralLinesIsRefused(t *testing.T) {
	s := newFixture(t, 1)
	const array = "[\n  {\"n\": 1},\n  {\"n\": 2}\n]\n"
	s.stdin = strings.NewReader(array)
	for _, input := range []string{"-", s.write("in", array)} {
		s.start("d", "--jsonl", input, "--batch", "1").exits(1, "a JSON array over several lines", "jq -c")
	}
	list, err := s.cluster.Admin().AllDispatchers(t.Context())
	if err != nil || list.Total != 2 || !strings.Contains(list.Dispatchers[0].Warning, "could not read its source") {
		t.Errorf("the dispatchers are %+v, %v", list, err)
	}
	if posted, invalid := s.mailbox().Posted, s.invalidLines(); posted != 0 || len(invalid) != 0 {
		t.Errorf("%d messages were posted, and these set aside: %q", posted, invalid)
	}
}
