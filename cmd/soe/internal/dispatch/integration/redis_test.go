//go:build redis && unix

package integration

import (
	"context"
	"net"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/certs"
)

type redisServer struct {
	*redis.Client
	s    *fixture
	args []string
	stop func()
	// flags read the stream s.
	flags []string
}

func (s *fixture) redis(args ...string) *redisServer {
	address := s.closedPort()
	_, port, _ := net.SplitHostPort(address)
	r := &redisServer{
		Client: redis.NewClient(&redis.Options{Addr: address, Password: "hunter2"}), s: s,
		args:  append([]string{"--bind", "127.0.0.1", "--port", port, "--dir", s.dir, "--save", "", "--requirepass", "hunter2"}, args...),
		flags: []string{"--redis", address, "--stream", "s", "--takeover-after", "2s", "--source-password-file", s.write("password", "hunter2\n")},
	}
	s.Cleanup(func() { _ = r.Close() })
	r.start()
	return r
}

func (r *redisServer) start() {
	ctx, cancel := context.WithCancel(context.Background())
	server := exec.CommandContext(ctx, "redis-server", r.args...)
	r.stop = func() {
		cancel()
		_ = server.Wait() // it was killed
	}
	r.s.Cleanup(r.stop)
	r.s.must(server.Start())
	r.s.waitFor("Redis", func() bool { return r.Ping(ctx).Err() == nil })
}

func (r *redisServer) add(fields ...string) {
	r.s.must(r.XAdd(r.s.Context(), &redis.XAddArgs{Stream: "s", Values: fields}).Err())
}

func (r *redisServer) produce(from, to int) {
	for n := from; n < to; n++ {
		r.add("body", numbered(n))
	}
}

func (r *redisServer) dispatchArgs(more ...string) []string {
	return slices.Concat(r.flags, []string{"--redis-field", "body", "--order-field", "k"}, more)
}

func (r *redisServer) pending() []redis.XPendingExt {
	list, err := r.XPendingExt(r.s.Context(), &redis.XPendingExtArgs{Stream: "s", Group: "soe-feeder", Start: "-", End: "+", Count: 1000}).Result()
	r.s.must(err)
	return list
}

func TestRedisKillingADispatcherLosesNothing(t *testing.T) {
	s := newFixture(t, 1)
	r := s.redis()
	r.produce(0, 1500)
	s.testKills(1500, r.dispatchArgs()...)
	if left := r.pending(); len(left) > 0 {
		t.Errorf("%d entries are still pending", len(left))
	}
}

func TestRedisDispatchersTakeTurnsAndKeepTheirEntriesInAPause(t *testing.T) {
	s := newFixture(t, 1)
	r := s.redis()
	r.produce(0, 100)
	s.limitMailbox(30)
	args := r.dispatchArgs("--batch", "20", "--takeover-after", "5s")
	first := s.start("first", args...)
	s.waitForReport("first", "paused", paused)
	owner := r.pending()[0].Consumer
	second := s.start("second", args...)
	s.waitForReport("second", "waiting for longer than a takeover", func(d admin.Dispatcher) bool { return d.Reported.Sub(d.Started) > 6*time.Second })
	if held := r.pending(); len(held) != 10 || held[0].Consumer != owner {
		t.Errorf("during the pause, the pending entries are %+v", held)
	}
	first.stop("Posted 30 messages.")
	s.limitMailbox(1e6)
	s.startSink()
	s.waitForNumbered(100, 0)

	s.start("third", args...).waitForOutput("dispatching")
	r.produce(100, 1500)
	s.waitForNumbered(1500, 0)
	second.stop()
}

func TestRedisAFrozenDispatcherLosesItsTurn(t *testing.T) {
	s := newFixture(t, 1)
	r := s.redis()
	r.produce(0, 100)
	s.limitMailbox(30)
	frozen := s.start("frozen", r.dispatchArgs("--batch", "20")...)
	s.waitForReport("frozen", "paused", paused)
	s.must(frozen.Process.Signal(syscall.SIGSTOP))
	s.start("other", r.dispatchArgs("--batch", "20")...).waitForOutput("took pending entries over")
	s.limitMailbox(1e6)
	s.startSink()
	s.must(frozen.Process.Signal(syscall.SIGCONT))
	s.waitForNumbered(100, 20)
}

func TestRedisOverTLSAndThroughARestart(t *testing.T) {
	s := newFixture(t, 1)
	s.startSink()
	authority := certs.NewAuthority()
	ca, _, err := authority.Write(s.dir, "ca")
	s.must(err)
	cert, key, err := authority.Issue("127.0.0.1").Write(s.dir, "redis")
	s.must(err)
	secure := s.closedPort()
	_, port, _ := net.SplitHostPort(secure)
	r := s.redis("--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", ca)
	args := slices.Concat(r.flags, []string{"--redis", secure, "--source-tls-ca", ca, "--source-tls-client-cert", cert, "--source-tls-client-key", key})

	wrong := s.start("d", append(args, "--source-password-file", s.write("wrong", "hunter3"))...).exits(1, "WRONGPASS")
	p := s.start("d", args...)
	r.add("raw", "\xff")
	r.add("a", "<1>", "b", "é")
	if got := s.waitForDeliveries(1)[0]; got.body != `{"a":"<1>","b":"é"}` || got.key != "s" {
		t.Errorf("got %+v", got)
	}
	s.waitFor("the acknowledgement", func() bool { return len(r.pending()) == 0 })
	contains(t, s.invalidLines()[0], `"raw":{"base64":"/w=="}`)

	r.stop()
	s.waitForReport("d", "without its source", func(d admin.Dispatcher) bool { return d.SourceError != "" })
	r.start() // without the stream or the group
	r.add("c", "3")
	if got := s.waitForDeliveries(2)[1]; got.body != `{"c":"3"}` {
		t.Errorf("got %+v", got)
	}
	p.stop()
	if strings.Contains(p.output()+wrong.output(), "hunter") {
		t.Error("a password was shown")
	}
}

func TestRedisAMissingStreamIsReportedAndNotCreated(t *testing.T) {
	s := newFixture(t, 1)
	s.startSink()
	r := s.redis()
	p := s.start("d", r.dispatchArgs()...)
	s.waitForReport("d", "without its stream", func(d admin.Dispatcher) bool { return strings.Contains(d.SourceError, "does not exist") })
	if keys := r.DBSize(t.Context()).Val(); keys != 0 {
		t.Errorf("Redis has %d keys", keys)
	}
	mistyped := s.start("mistyped", r.dispatchArgs("--stream", "typo")...)
	mistyped.waitForOutput("dispatching")
	mistyped.stop()
	if strings.Contains(mistyped.output(), "cannot leave") {
		t.Errorf("it tried to leave a group that it had not joined:\n%s", mistyped.output())
	}
	r.produce(0, 10)
	s.waitForNumbered(10, 0)
	p.stop("check its name")
}

func TestRedisIsReadAtItsMaxmemory(t *testing.T) {
	s := newFixture(t, 1)
	s.startSink()
	r := s.redis()
	r.produce(0, 100)
	s.must(r.XGroupCreate(t.Context(), "s", "soe-feeder", "0").Err())
	s.must(r.ConfigSet(t.Context(), "maxmemory", "1").Err())
	s.start("d", r.dispatchArgs("--group", "new")...).exits(1, "no memory to create it")
	p := s.start("d", r.dispatchArgs()...)
	s.waitForNumbered(100, 0)
	p.stop()
}

func TestRedisEntriesTrimmedDuringAPauseArePostedOrLogged(t *testing.T) {
	s := newFixture(t, 1)
	r := s.redis()
	trim := func() {
		s.must(r.XTrimMaxLen(t.Context(), "s", 0).Err())
		s.waitFor("the entries to be no longer pending", func() bool { return len(r.pending()) == 0 })
	}
	r.produce(0, 20)
	s.limitMailbox(5)
	p := s.start("d", r.dispatchArgs()...)
	s.waitForReport("d", "paused", paused)
	trim()
	trimmed := time.Now()
	s.waitForReport("d", "past more renewals", func(d admin.Dispatcher) bool { return d.Reported.Sub(trimmed) > time.Second })
	s.limitMailbox(25)
	r.produce(20, 21)
	s.waitFor("the batch", func() bool { return s.mailbox().Posted == 21 })

	s.waitFor("the acknowledgement", func() bool { return len(r.pending()) == 0 })
	_, err := r.TxPipelined(t.Context(), func(tx redis.Pipeliner) error {
		for n := 21; n < 31; n++ {
			tx.XAdd(t.Context(), &redis.XAddArgs{Stream: "s", Values: []string{"body", numbered(n)}})
		}
		return nil
	})
	s.must(err)
	s.waitFor("a full mailbox", func() bool { return s.mailbox().Posted == 25 })
	trim()
	p.stop(`cannot be read again" entries=6`)

	r.produce(31, 34)
	trim()
	s.start("d", r.dispatchArgs()...).waitForOutput(`before they were read, and are lost" entries=3`)
}

func TestRedisAFullMailboxHoldsUpOnlyBeyondTheBuffer(t *testing.T) {
	s := newFixture(t, 1)
	r := s.redis()
	s.testBuffer(r.produce, r.dispatchArgs()...)
	if left := r.pending(); len(left) > 0 {
		t.Errorf("%d entries are still pending", len(left))
	}
}

func TestRedisKeepsOnlyTheEntriesThatWaitPendingAndRenewsThemAll(t *testing.T) {
	s := newFixture(t, 1)
	r := s.redis()
	s.cluster.AddApp("other")
	script := s.write("route.star", alternateScript)
	const total = 2500 // Its half is more than one command renews.
	r.produce(0, total)
	s.limitMailbox(1)
	args := r.dispatchArgs("--script", script, "--takeover-after", "5s")
	first := s.start("first", args...)
	s.waitFor("the entries that do not wait to be acknowledged", func() bool {
		return s.postedToOther() == total/2 && r.XPending(t.Context(), "s", "soe-feeder").Val().Count == total/2-1
	})
	read := time.Now()
	s.waitFor("the last entry to be renewed", func() bool {
		last := r.XPendingExt(t.Context(), &redis.XPendingExtArgs{Stream: "s", Group: "soe-feeder", Start: "-", End: "+", Count: total}).Val()[total/2-2]
		return last.Idle < time.Since(read)-time.Second/2
	})
	first.stop()
	s.limitMailbox(1e6)
	s.start("second", args...)
	s.waitFor("the rest", func() bool { return s.mailbox().Posted == total/2 })
	if posted := s.postedToOther(); posted != total/2 {
		t.Errorf("other got %d messages", posted)
	}
}
