//go:build linux

package javascript

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

func echoStream(_ context.Context, s *client.Stream) error {
	_, err := io.Copy(s, s)
	return err
}

// handleStreamChecks adds the services that client/js/test/peer/stream_checks.js uses.
func handleStreamChecks(mux *client.Mux, self *atomic.Pointer[client.Client]) {
	mux.HandleStream("echo", echoStream)
	mux.HandleStream("count", client.StreamFunc(func(_ context.Context, in struct{ To int }, send func(int) error) error {
		for n := range in.To {
			if err := send(n + 1); err != nil {
				return err
			}
		}
		return client.Errorf("out_of_numbers", "%d is all", in.To)
	}))
	type counted struct {
		Numbers []int
		Error   *client.Error
	}
	mux.Handle("count-at", client.Func(func(ctx context.Context, app string) (out counted, _ error) {
		for n, err := range client.InvokeStream[int](ctx, self.Load(), app, "count", map[string]int{"to": 3}) {
			if err != nil {
				out.Error, _ = errors.AsType[*client.Error](err)
				break
			}
			out.Numbers = append(out.Numbers, n)
		}
		return out, nil
	}))

	// A call to "measure" returns the size of the last stream to it that ended cleanly.
	sizes := make(chan int64, 1)
	mux.HandleStream("measure", func(_ context.Context, s *client.Stream) error {
		size, err := io.Copy(io.Discard, s)
		if err != nil {
			size = -1
		}
		sizes <- size
		return err
	})
	mux.Handle("measure", client.Func(func(ctx context.Context, _ any) (int64, error) {
		select {
		case size := <-sizes:
			return size, nil
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}))
}

// randomBytes returns an endless reader, whose bytes depend only on the seed.
func randomBytes(seed int) io.Reader { return rand.NewChaCha8([32]byte{byte(seed)}) }

// checkBytes reads got to its end, and fails at the first byte that want does not have. It
// adds the bytes that were right to count.
func checkBytes(got, want io.Reader, count *atomic.Int64) error {
	have, expected := make([]byte, 64<<10), make([]byte, 64<<10)
	for {
		n, err := got.Read(have)
		if _, err := io.ReadFull(want, expected[:n]); err != nil || !bytes.Equal(have[:n], expected[:n]) {
			return fmt.Errorf("the %d bytes from %d on are wrong", n, count.Load())
		}
		count.Add(int64(n))
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func TestTheByteCheckFindsALossARepeatAndACut(t *testing.T) {
	cut := io.MultiReader(strings.NewReader("ab"), iotest.ErrReader(client.ErrReset))
	for name, got := range map[string]io.Reader{"loss": strings.NewReader("abd"), "repeat": strings.NewReader("abbc"), "cut": cut} {
		if checkBytes(got, strings.NewReader("abcd"), new(atomic.Int64)) == nil {
			t.Errorf("it missed a %s", name)
		}
	}
}

// A stoppableReader gives pieces of random sizes until it is stopped, and counts their bytes.
type stoppableReader struct {
	source  io.Reader
	stopped *atomic.Bool
	count   atomic.Int64
}

func (r *stoppableReader) Read(p []byte) (int, error) {
	if r.stopped.Load() {
		return 0, io.EOF
	}
	n, err := r.source.Read(p[:min(len(p), 1+rand.IntN(100_000))])
	r.count.Add(int64(n))
	return n, err
}

// openEcho starts to send body to the JavaScript peer, in a large call or a plain stream,
// and returns the bytes that come back.
func openEcho(conn *client.Client, body io.Reader, large bool) (io.ReadCloser, error) {
	if large {
		return conn.CallReader(context.Background(), "js", "echo-large", body)
	}
	s, err := conn.OpenStream(context.Background(), "js", "echo")
	if err != nil {
		return nil, err
	}
	go func() {
		// If a write fails, so does the read.
		_, _ = io.Copy(s, body)
		_ = s.CloseWrite()
	}()
	return s, nil
}

// sendThroughEcho sends random bytes until stopped, and checks those that come back. Those
// of the seed 0 go as a large call.
func sendThroughEcho(conn *client.Client, seed int, stopped *atomic.Bool, echoed *atomic.Int64) error {
	body := &stoppableReader{source: randomBytes(seed), stopped: stopped}
	answer, err := openEcho(conn, body, seed == 0)
	if err != nil {
		return err
	}
	defer answer.Close()
	if err := checkBytes(answer, randomBytes(seed), echoed); err != nil {
		return err
	}
	if sent := body.count.Load(); sent != echoed.Load() {
		return fmt.Errorf("%d of %d bytes came back", echoed.Load(), sent)
	}
	return nil
}

// streamProgress is what the JavaScript peer reports of the streams that it has opened.
type streamProgress struct {
	Echoed   []int64
	Failures []string
}

func TestStreamsAndLargeCallsKeepEveryByteEitherWayWhenLeadersDie(t *testing.T) {
	inEachRuntime(t, func(t *testing.T, start runtime) {
		const streams = 3 // each way
		c, seeds := startCluster(t, 3)
		cfg := c.AddApp("go", "js")
		cfg.Services, cfg.Timeout, cfg.Grace = client.NewMux(), rig.Timeout, 30*time.Second
		cfg.Services.HandleStream("echo", echoStream)
		cfg.Services.HandleReader("echo-large", echoLarge)
		conn := c.Login(cfg)
		startPeer(t, c, seeds, start)
		callPeer[any](t, conn, "start-streams", streams)

		var (
			stopped atomic.Bool
			echoed  [streams]atomic.Int64
			senders sync.WaitGroup
		)
		defer senders.Wait()
		defer conn.Close()
		for i := range streams {
			senders.Go(func() {
				if err := sendThroughEcho(conn, i, &stopped, &echoed[i]); err != nil {
					t.Errorf("stream %d from Go: %v", i, err)
				}
			})
		}
		progress := func() []int64 {
			peer := callPeer[streamProgress](t, conn, "stream-progress", nil)
			if len(peer.Failures) > 0 || t.Failed() {
				t.Fatalf("a stream has failed. JavaScript reports %q", peer.Failures)
			}
			for i := range echoed {
				peer.Echoed = append(peer.Echoed, echoed[i].Load())
			}
			return peer.Echoed
		}
		waitForTraffic := func() {
			before := progress()
			rig.Eventually(t, func() error {
				for i, now := range progress() {
					if now < before[i]+2<<20 {
						return fmt.Errorf("stream %d has moved only %d bytes", i, now-before[i])
					}
				}
				return nil
			})
		}

		for _, fault := range []string{"kill", "kill", "freeze", "kill"} {
			waitForTraffic()
			leader := c.Leader()
			if fault == "kill" {
				leader.Kill()
			} else {
				leader.Freeze()
			}
			waitForTraffic()
			leader.Kill()
			c.StartAll()
		}
		stopped.Store(true)
		callPeer[any](t, conn, "stop-streams", nil)
		senders.Wait()
		t.Logf("each stream carried at least %d MiB both ways", slices.Min(progress())>>20)
	})
}
