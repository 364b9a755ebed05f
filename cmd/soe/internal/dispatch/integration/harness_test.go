//go:build unix

// Package integration tests soe dispatch as real processes, between real queues and a real
// cluster. Kafka is kfake. The build tags "kafka" and "redis" add the tests of those servers.
package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/cli"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch"
	"github.com/soe-router/soe/soetest"
	"github.com/soe-router/soe/test/testrun"
)

const testTimeout = 90 * time.Second

// With BE_SOE set, the test binary is soe.
func TestMain(m *testing.M) {
	if os.Getenv("BE_SOE") != "" {
		os.Exit(cli.Main(""))
	}
	testrun.Overlap(6)
	os.Exit(m.Run())
}

// A fixture is a cluster with the app feeder, which may post to the app sink.
type fixture struct {
	*testing.T
	cluster *soetest.Cluster
	feeder  client.Config
	dir     string
	stdin   io.Reader

	mu  sync.Mutex // guards got
	got []delivery
}

type delivery struct {
	body, key string
	headers   map[string]string
}

// newFixture makes the test parallel, and starts its fixture.
func newFixture(t *testing.T, nodes int) *fixture {
	t.Parallel()
	return startFixture(t, nodes)
}

func startFixture(t *testing.T, nodes int) *fixture {
	s := &fixture{T: t, cluster: soetest.NewCluster(t, nodes), dir: t.TempDir()}
	s.feeder = s.cluster.AddApp("feeder", "sink/take", "other", "ghost", "billing", "review")
	s.cluster.AddApp("sink")
	return s
}

func (s *fixture) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *fixture) waitFor(what string, condition func() bool) {
	s.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (s *fixture) write(name, text string) string {
	path := filepath.Join(s.dir, name)
	s.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (s *fixture) closedPort() string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	defer l.Close()
	return l.Addr().String()
}

// startSink brings the app sink online, and records what it receives.
func (s *fixture) startSink() {
	mux := client.NewMux()
	mux.Handle("take", func(_ context.Context, r *client.Request) ([]byte, error) {
		headers := map[string]string{dispatch.IDHeader: r.Header(dispatch.IDHeader), "h": r.Header("h")}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.got = append(s.got, delivery{string(r.Payload), r.OrderKey(), headers})
		return nil, nil
	})
	s.cluster.Dial("sink", mux)
}

func (s *fixture) limitMailbox(messages int64) {
	_, err := s.cluster.Admin().SetMailboxLimits(s.Context(), "sink", admin.MailboxLimits{MaxMessages: messages})
	s.must(err)
}

func (s *fixture) mailbox() admin.Mailbox {
	m, err := s.cluster.Admin().Mailbox(s.Context(), "sink")
	s.must(err)
	return m
}

// waitForDeliveries waits for n deliveries and an empty mailbox, and returns all
// deliveries.
func (s *fixture) waitForDeliveries(n int) (got []delivery) {
	s.Helper()
	s.waitFor(fmt.Sprint(n, " deliveries"), func() bool {
		empty := s.mailbox().Waiting == 0
		s.mu.Lock()
		defer s.mu.Unlock()
		got = slices.Clone(s.got)
		return empty && len(got) >= n
	})
	return got
}

const keys = 7

// numbered is message n of a stream.
func numbered(n int) string { return fmt.Sprintf(`{"k":"%d","n":%d}`, n%keys, n) }

// checkDeliveries counts the distinct messages and their repeats. It fails if a message
// came before an earlier one with its key, or came again under another ID.
func checkDeliveries(got []delivery) (distinct, repeats int, err error) {
	ids := map[int]string{}
	for _, d := range got {
		var m struct{ N int }
		if err := json.Unmarshal([]byte(d.body), &m); err != nil {
			return 0, 0, err
		}
		switch id := d.headers[dispatch.IDHeader]; {
		case m.N >= keys && ids[m.N-keys] == "":
			return 0, 0, fmt.Errorf("%d came before %d", m.N, m.N-keys)
		case ids[m.N] == "":
			ids[m.N] = id
		case ids[m.N] != id:
			return 0, 0, fmt.Errorf("%d came as %s and as %s", m.N, ids[m.N], id)
		}
	}
	return len(ids), len(got) - len(ids), nil
}

func TestCheckDeliveriesSeesGapsAndRepeats(t *testing.T) {
	as := func(n int, id string) delivery {
		return delivery{body: numbered(n), headers: map[string]string{dispatch.IDHeader: id}}
	}
	_, _, gap := checkDeliveries([]delivery{as(0, "a"), as(2*keys, "b")})
	_, _, renamed := checkDeliveries([]delivery{as(0, "a"), as(0, "b")})
	if distinct, repeats, _ := checkDeliveries([]delivery{as(0, "a"), as(0, "a")}); gap == nil || renamed == nil || distinct != 1 || repeats != 1 {
		t.Error(gap, renamed, distinct, repeats)
	}
}

// waitForNumbered waits until the first n numbered messages have been delivered.
func (s *fixture) waitForNumbered(n, maxRepeats int) {
	s.Helper()
	s.waitFor("every message", func() bool {
		distinct, repeats, err := checkDeliveries(s.waitForDeliveries(n))
		s.must(err)
		if repeats > maxRepeats {
			s.Fatalf("%d messages were repeated; at most %d may be", repeats, maxRepeats)
		}
		return distinct == n
	})
}

// waitForReport waits until the named dispatcher's report meets the condition.
func (s *fixture) waitForReport(name, what string, condition func(admin.Dispatcher) bool) (found admin.Dispatcher) {
	s.Helper()
	s.waitFor(name+" to be "+what, func() bool {
		list, err := s.cluster.Admin().Dispatchers(s.Context())
		s.must(err)
		return slices.ContainsFunc(list.Dispatchers, func(d admin.Dispatcher) bool {
			found = d
			return d.Name == name && condition(d)
		})
	})
	return found
}

func paused(d admin.Dispatcher) bool { return strings.Contains(d.Paused, "mailbox_full") }

// invalidLines returns the lines of the file of invalid messages.
func (s *fixture) invalidLines() []string {
	text, err := os.ReadFile(filepath.Join(s.dir, "state", "invalid.jsonl"))
	s.must(err)
	return slices.Collect(strings.Lines(string(text)))
}

type process struct {
	*exec.Cmd
	s   *fixture
	log string
}

func (s *fixture) start(name string, args ...string) *process {
	self, err := os.Executable()
	s.must(err)
	log, err := os.CreateTemp(s.dir, "log")
	s.must(err)
	defer log.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*testTimeout)
	p := &process{exec.CommandContext(ctx, self, append([]string{"dispatch", "--name", name}, args...)...), s, log.Name()}
	p.Env = []string{
		"BE_SOE=1", "SOE_SEEDS=" + strings.Join(s.cluster.Seeds(), ","), "SOE_APP=feeder", "SOE_KEY=" + s.feeder.Key, "SOE_TO=sink/take",
		"SOE_STATE_DIR=" + filepath.Join(s.dir, "state"), "SOE_TIMEOUT=60s", "GORACE=halt_on_error=1 atexit_sleep_ms=0",
	}
	p.Stdin, p.Stdout, p.Stderr = s.stdin, log, log
	s.must(p.Start())
	s.Cleanup(func() {
		cancel()
		_ = p.Wait() // it was killed, or has been waited for
		if s.Failed() {
			s.Logf("%s said:\n%s", name, p.output())
		}
	})
	return p
}

func (p *process) output() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

func (p *process) waitForOutput(text string) {
	p.s.Helper()
	p.s.waitFor(text, func() bool { return strings.Contains(p.output(), text) })
}

func (p *process) exits(code int, wantOutput ...string) *process {
	p.s.Helper()
	if err := p.Wait(); p.ProcessState.ExitCode() != code {
		p.s.Fatalf("%q ended with %v, want the code %d", p.Args[1:], err, code)
	}
	contains(p.s.T, p.output(), wantOutput...)
	return p
}

func (p *process) stop(wantOutput ...string) {
	p.s.Helper()
	p.s.must(p.Process.Signal(os.Interrupt))
	p.exits(0, wantOutput...)
}

func (p *process) kill() {
	p.s.Helper()
	p.s.must(p.Process.Kill())
	p.exits(-1)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("missing %q in:\n%.3000s", part, text)
		}
	}
}

// testKills kills a dispatcher that is paused with half a batch stored, then others at
// full speed, and checks that nothing is lost. The queue must hold the first total
// numbered messages.
func (s *fixture) testKills(total int, args ...string) {
	const batch, kills = 20, 3
	args = append(args, "--batch", fmt.Sprint(batch))
	s.limitMailbox(2*batch + batch/2)
	p := s.start("first", args...)
	s.waitForReport("first", "paused", paused)
	p.kill()
	s.limitMailbox(1e6)
	s.startSink()
	for range kills - 1 {
		before := s.mailbox().Posted
		p := s.start("next", args...)
		s.waitFor("progress", func() bool { return s.mailbox().Posted > min(before+2*batch, uint64(total-1)) })
		p.kill()
	}
	last := s.start("last", args...)
	s.waitForNumbered(total, kills*batch)
	last.waitForOutput("dispatching")
	last.stop()
}
