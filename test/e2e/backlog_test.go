//go:build linux

package e2e

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/test/rig"
	"github.com/soe-router/soe/test/testrun"
)

// The default is just enough for the log to be compacted, so that a snapshot is needed.
// The race detector would take minutes over that.
var backlogSize = flag.Int("backlog", 0, "messages of 1 KiB in TestALargeBacklog (default: 80,000, or 12,000 with -race)")

const (
	backlogKeys = 64
	maxHeap     = 256 << 20
)

// TestALargeBacklog checks outcomes and the heap. It logs times, but asserts none.
func TestALargeBacklog(t *testing.T) {
	size := cmp.Or(*backlogSize, 80_000)
	if testrun.Race() {
		size = cmp.Or(*backlogSize, 12_000)
	}
	size = max(size/backlogKeys, 1) * backlogKeys
	ctx, cancel := context.WithTimeout(t.Context(), 5*rig.Timeout+time.Duration(size)*time.Millisecond)
	defer cancel()
	c := rig.Start(t, 3)
	p, archive := newEchoPair(t, c), c.AddApp("archive")
	posterConfig := c.AddApp("crawler", "archive")
	poster := c.Login(posterConfig)
	peakHeap := watchHeaps(t, c)
	timed := func(what string, do func()) time.Duration {
		start := time.Now()
		do()
		t.Logf("%-46s %v", what, time.Since(start).Round(time.Millisecond))
		return time.Since(start)
	}
	t.Logf("calls a second without a backlog: %d", callRate(t, p))

	term, filled := c.Status().Term, make(chan error, 1)
	var slowestLogin time.Duration
	took := timed(fmt.Sprintf("posting %d messages", size), func() {
		go func() { filled <- postBacklog(ctx, poster, size) }()
		for len(filled) == 0 {
			start := time.Now()
			conn, err := client.Dial(ctx, posterConfig)
			slowestLogin = max(slowestLogin, time.Since(start))
			rig.Must(t, err)
			rig.Must(t, conn.Shutdown(ctx))
			time.Sleep(50 * time.Millisecond)
		}
		rig.Must(t, <-filled)
	})
	t.Logf("that is %.0f a second; the slowest login took %v", float64(size)/took.Seconds(), slowestLogin.Round(time.Millisecond))
	if now := c.Status().Term; now != term {
		t.Errorf("posting caused an election: term %d became %d", term, now)
	}
	t.Logf("calls a second with the backlog: %d", callRate(t, p))

	leader := c.Leader()
	timed("from killing the leader to the next call", func() { leader.Kill(); p.call() })
	timed("restarting that node", func() { leader.Start(); leader.WaitReady() })
	c.WaitHealthy()

	wiped := c.Others(c.Leader())[0]
	wiped.Kill()
	rig.Must(t, os.RemoveAll(wiped.Dir))
	timed("an empty node catching up", func() {
		wiped.Start()
		// A large backlog can take longer than WaitReady allows.
		for wiped.Probe("/readyz", http.StatusOK) != nil {
			if !wait.Sleep(ctx, 50*time.Millisecond) {
				t.Fatal("the empty node has not caught up")
			}
		}
	})
	c.WaitHealthy()
	c.CompareStates()
	timed("a backup", func() { c.Run(0, "backup", filepath.Join(t.TempDir(), "backup")) })
	timed("restarting all nodes", func() { c.KillAll(); c.StartAll() })

	// The node that started empty must deliver every message.
	if c.Leader() != wiped {
		_, err := c.Admin().Transfer(ctx, wiped.Name)
		rig.Must(t, err)
	}
	var next [backlogKeys]atomic.Uint64
	var misplaced atomic.Int64
	archive.Services = client.NewMux()
	archive.Services.Handle("store", func(_ context.Context, req *client.Request) ([]byte, error) {
		n := binary.BigEndian.Uint64(req.Payload)
		position := next[n%backlogKeys].Add(1) - 1
		if position != n/backlogKeys {
			misplaced.Add(1)
		}
		return nil, nil
	})
	timed("delivering them", func() {
		c.Login(archive)
		for waiting := true; waiting; time.Sleep(50 * time.Millisecond) {
			b, err := poster.Backlog(ctx, "archive")
			rig.Must(t, err)
			waiting = b.Waiting > 0
		}
	})
	for key := range next {
		if got := next[key].Load(); got != uint64(size/backlogKeys) || misplaced.Load() > 0 {
			t.Fatalf("key %d had %d runs of %d messages; %d runs were out of place", key, got, size/backlogKeys, misplaced.Load())
		}
	}
	c.CompareStates()
	heap := peakHeap()
	t.Logf("the largest heap in use at any node: %d MiB", heap>>20)
	if heap == 0 || heap > maxHeap {
		t.Errorf("a heap of %d bytes is not within %d", heap, maxHeap)
	}
}

// postBacklog posts size numbered messages of 1 KiB, spread over backlogKeys order keys.
func postBacklog(ctx context.Context, poster *client.Client, size int) error {
	const batches, batch = 4, 256
	errs := make([]error, batches)
	var posting sync.WaitGroup
	for first := range batches {
		posting.Go(func() {
			// Each key belongs to one goroutine.
			for n := first; n < size && errs[first] == nil; {
				var messages []client.Message
				for ; n < size && len(messages) < batch; n += batches {
					payload := binary.BigEndian.AppendUint64(make([]byte, 0, 1024), uint64(n))[:1024]
					messages = append(messages, client.Message{App: "archive", Service: "store", OrderKey: strconv.Itoa(n % backlogKeys), Payload: payload})
				}
				errs[first] = errors.Join(poster.PostBatch(ctx, messages)...)
			}
		})
	}
	posting.Wait()
	return errors.Join(errs...)
}

// callRate returns how many calls 64 callers make in one second.
func callRate(t *testing.T, p *echoPair) int64 {
	var calls atomic.Int64
	var calling sync.WaitGroup
	end := time.Now().Add(time.Second)
	for range 64 {
		calling.Go(func() {
			for ; time.Now().Before(end); calls.Add(1) {
				if _, err := p.consumer.Call(t.Context(), "echo", "echo", nil); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	calling.Wait()
	return calls.Load()
}

// watchHeaps reads each node's heap, garbage included, until peak is called.
func watchHeaps(t *testing.T, c *rig.Cluster) (peak func() int) {
	ctx, stop := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	var most float64
	watching.Go(func() {
		// A short timeout would drop the samples of a busy node, which are the ones that count.
		web := http.Client{Timeout: rig.Timeout}
		for wait.Sleep(ctx, 200*time.Millisecond) {
			for _, n := range c.Nodes {
				resp, err := web.Get("http://" + n.HTTPAddress() + "/metrics")
				if err != nil {
					continue // it is down
				}
				for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
					if text, ok := strings.CutPrefix(lines.Text(), "go_memstats_heap_inuse_bytes "); ok {
						heap, _ := strconv.ParseFloat(text, 64)
						most = max(most, heap)
					}
				}
				resp.Body.Close()
			}
		}
	})
	t.Cleanup(watching.Wait)
	return func() int { stop(); watching.Wait(); return int(most) }
}
