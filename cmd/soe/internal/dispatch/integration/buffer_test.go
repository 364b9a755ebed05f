//go:build unix

package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
)

// copyScript posts each message to the app sink, whose mailbox the tests fill, and to the
// app other.
const copyScript = `
def route(msg):
    return [post("sink/take"), post("other/take")]
`

// alternateScript posts the odd messages to sink, and the even ones to other.
const alternateScript = `
def route(msg):
    return post("sink/take" if msg.value["n"] % 2 else "other/take")
`

// withOther adds the app other, and returns the flags that post to it as well as to sink.
func (s *fixture) withOther() []string {
	s.cluster.AddApp("other")
	return []string{"--script", s.write("copy.star", copyScript), "--metrics-listen", "127.0.0.1:0", "--batch", "20"}
}

// postedToOther counts the posts that the mailbox of the app other has stored.
func (s *fixture) postedToOther() int {
	m, err := s.cluster.Admin().Mailbox(s.Context(), "other")
	s.must(err)
	return int(m.Posted)
}

// metrics returns the dispatcher's metrics, by their names with any labels.
func (p *process) metrics() map[string]float64 {
	p.waitForOutput("dispatching")
	address := regexp.MustCompile(`"serving metrics" address=(\S+)`).FindStringSubmatch(p.output())[1]
	response, err := http.Get("http://" + address + "/metrics")
	p.s.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	p.s.must(err)
	values := map[string]float64{}
	for _, match := range regexp.MustCompile(`(?m)^soe_dispatcher_(\S+) (\S+)$`).FindAllStringSubmatch(string(text), -1) {
		values[match[1]], err = strconv.ParseFloat(match[2], 64)
		p.s.must(err)
	}
	return values
}

// waitForMetrics waits until each of the named metrics has the given value, and returns all.
func (p *process) waitForMetrics(want map[string]float64) (got map[string]float64) {
	p.s.Helper()
	p.s.waitFor(fmt.Sprint("the metrics ", want), func() bool {
		got = p.metrics()
		for name, value := range want {
			if actual, served := got[name]; !served || actual != value {
				return false
			}
		}
		return true
	})
	return got
}

// testBuffer fills the mailbox of sink, and checks that the posts to other go on exactly as
// far as the buffer reaches, and that a kill then loses nothing. produce adds numbered messages
// to the queue.
func (s *fixture) testBuffer(produce func(from, to int), args ...string) {
	const room, buffer, batch, total = 30, 200, 20, 400
	args = append(append(args, s.withOther()...), "--buffer", fmt.Sprint(buffer))
	s.limitMailbox(room)
	produce(0, 100)
	p := s.start("first", args...)
	p.waitForMetrics(map[string]float64{
		`app_posted_total{app="other"}`: 100, `app_posted_total{app="sink"}`: room, `app_waiting{app="sink"}`: 100 - room, "read_total": 100, "paused": 0,
	})
	p.waitForOutput("wait in the buffer")

	produce(100, total)
	full := p.waitForMetrics(map[string]float64{"paused": 1})
	if held, ahead := full["buffer_messages"], s.postedToOther()-room; held < buffer || held >= buffer+batch || ahead != int(held) {
		s.Errorf("with a buffer of %d, %v messages are held, and other is %d ahead", buffer, held, ahead)
	}
	p.kill()

	// The next dispatcher finds the mailbox still full, and so starts with a buffer too.
	p = s.start("second", args...)
	p.waitForMetrics(map[string]float64{"paused": 1})
	s.limitMailbox(1e6)
	s.startSink()
	s.waitForNumbered(total, 0)
	p.waitForMetrics(map[string]float64{"buffer_messages": 0, "buffer_bytes": 0})
	p.stop()
	if posted := s.postedToOther(); posted < total || posted > total+buffer+batch {
		s.Errorf("other got %d of %d messages", posted, total)
	}

	// All is committed, so a third dispatcher reads only what is new.
	produce(total, total+1)
	p = s.start("third", args...)
	s.waitForNumbered(total+1, 0)
	p.stop("Posted 2 messages.")
}

func TestAFullMailboxHoldsUpAFileOnlyBeyondTheBuffer(t *testing.T) {
	s := newFixture(t, 1)
	// Each part is a file of its own, so the buffer reaches across a rotation.
	in, rotations := s.write("in", ""), 0
	s.testBuffer(func(from, to int) {
		if from > 0 {
			rotations++
			s.must(os.Rename(in, fmt.Sprint(in, ".", rotations)))
		}
		s.write("in", numberedLines(from, to))
	}, "--jsonl", in, "--follow", "--order-field", "k")
}

func TestAFullEndpointHoldsUpNoOtherAndTheBufferHasALimitInBytes(t *testing.T) {
	s := newFixture(t, 1)
	_, err := s.cluster.Admin().SetMailboxLimits(t.Context(), "ada@sink", admin.MailboxLimits{MaxMessages: 1})
	s.must(err)
	script := s.write("route.star", "def route(msg):\n    return post(msg.value['to'] + '@sink/take')")
	line := func(to string) string {
		return fmt.Sprintf(`{"to":%q,"text":%q}`+"\n", to, strings.Repeat("x", 10_000))
	}
	in := s.write("in", line("ada")+line("ada")+strings.Repeat(line("bob"), 30))
	p := s.start("d", "--jsonl", in, "--script", script, "--batch", "1", "--buffer-bytes", "100KiB", "--metrics-listen", "127.0.0.1:0")
	// The message that waits counts twice, as it was read and as it will be posted.
	got := p.waitForMetrics(map[string]float64{"paused": 1, "buffer_messages": 9, "posted_total": 9, `app_waiting{app="sink"}`: 1})
	if got["buffer_oldest_seconds"] <= 0 || got[`app_refused_total{app="sink"}`] == 0 || got["post_duration_seconds_count"] != 9 || got["connected"] != 1 {
		t.Errorf("the metrics are %v", got)
	}
	checkMonitoringFiles(t, got)

	_, err = s.cluster.Admin().SetMailboxLimits(t.Context(), "ada@sink", admin.MailboxLimits{MaxMessages: 2})
	s.must(err)
	p.exits(0, "Posted 32 messages.")
}

// checkMonitoringFiles fails if the alerts, the dashboard or the manual name a metric of
// dispatchers that is not served.
func checkMonitoringFiles(t *testing.T, served map[string]float64) {
	names := map[string]bool{}
	for series := range served {
		name, _, _ := strings.Cut(series, "{")
		names[name], names[strings.TrimSuffix(name, "_count")] = true, true
	}
	for _, file := range []string{"deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json", "docs/reference/dispatcher.md"} {
		text, err := os.ReadFile("../../../../../" + file)
		used := regexp.MustCompile(`soe_dispatcher_(\w+)`).FindAllStringSubmatch(string(text), -1)
		if err != nil || len(used) == 0 {
			t.Errorf("%s names no metric of dispatchers: %v", file, err)
		}
		for _, match := range used {
			if !names[match[1]] {
				t.Errorf("%s names %s, which is not served", file, match[0])
			}
		}
	}
}

func TestAPipeIsReadAheadOnlyOnRequest(t *testing.T) {
	s := newFixture(t, 1)
	args := append(s.withOther(), "--jsonl", "-", "--order-field", "k")
	s.limitMailbox(10)
	s.stdin = strings.NewReader(numberedLines(0, 100))
	p := s.start("d", args...)
	p.waitForMetrics(map[string]float64{"paused": 1, "read_total": 20})
	p.kill()

	s.stdin = strings.NewReader(numberedLines(10, 100))
	p = s.start("d", append(args, "--buffer", "1000")...)
	p.waitForMetrics(map[string]float64{"paused": 0, `app_posted_total{app="other"}`: 90})
	s.startSink()
	p.exits(0, "Posted 180 messages.")
	s.waitForNumbered(100, 0)
}
