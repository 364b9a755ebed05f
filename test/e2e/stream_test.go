//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// An echoedStream writes bytes that only it would write, and checks their echo.
type echoedStream struct {
	seed    [32]byte
	piece   int // the size of each write
	checked atomic.Int64
}

// run writes until stop says so, and then requires the rest of the echo and a clean end.
func (e *echoedStream) run(ctx context.Context, c *client.Client, stop func(written int) bool) error {
	s, err := c.OpenStream(ctx, "echo", "pipe")
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	var (
		writer   sync.WaitGroup
		written  int
		writeErr error
	)
	writer.Go(func() {
		source, piece := rand.NewChaCha8(e.seed), make([]byte, e.piece)
		for ; writeErr == nil && !stop(written); written += len(piece) {
			_, _ = source.Read(piece) // never fails
			_, writeErr = s.Write(piece)
			time.Sleep(time.Millisecond) // leaves the cores to other tests
		}
		writeErr = errors.Join(writeErr, s.CloseWrite())
	})
	read, err := e.check(s)
	if err != nil {
		return fmt.Errorf("after %d bytes: %w", read, err)
	}
	writer.Wait()
	if writeErr != nil || read != written {
		return errors.Join(fmt.Errorf("%d of %d bytes came back", read, written), writeErr)
	}
	return nil
}

// check reads the echo to its end, and returns its size.
func (e *echoedStream) check(s *client.Stream) (read int, err error) {
	source, got, want := rand.NewChaCha8(e.seed), make([]byte, 64<<10), make([]byte, 64<<10)
	for {
		n, err := s.Read(got)
		_, _ = source.Read(want[:n])
		switch {
		case !bytes.Equal(got[:n], want[:n]):
			return read, errors.New("the echo differs")
		case errors.Is(err, io.EOF):
			return read, nil
		case err != nil:
			return read, err
		}
		read += n
		e.checked.Add(int64(n))
	}
}

func TestStreamsLoseNoByteWhenTheLeaderIsKilled(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3)
	var accepted, opened atomic.Int64
	provider := c.AddApp("echo")
	provider.Services = client.NewMux()
	provider.Services.HandleStream("pipe", func(_ context.Context, s *client.Stream) error {
		accepted.Add(1)
		_, err := io.Copy(s, s)
		return err
	})
	c.Login(provider)
	c.Login(provider)
	caller := c.Login(c.AddApp("shop", "echo"))

	ctx, cancel := context.WithCancel(t.Context())
	var (
		stopping atomic.Bool
		running  sync.WaitGroup
	)
	defer running.Wait()
	defer cancel()
	// The first two streams last through every fault, and the others are opened again and again.
	echoes := []*echoedStream{{piece: 50_000}, {piece: 3}, {piece: 70_000}, {piece: 1}}
	for i, e := range echoes {
		e.seed[0] = byte(i)
		running.Go(func() {
			for ; !stopping.Load(); e.seed[1]++ {
				opened.Add(1)
				if err := e.run(ctx, caller, func(written int) bool { return stopping.Load() || i >= 2 && written > e.piece }); err != nil {
					t.Errorf("stream %d: %v", i, err)
					return
				}
			}
		})
	}
	awaitProgress := func() {
		for i, e := range echoes {
			want := e.checked.Load() + int64(20*e.piece)
			rig.Eventually(t, func() error {
				if e.checked.Load() < want && !t.Failed() {
					return fmt.Errorf("stream %d is stuck at %d bytes", i, e.checked.Load())
				}
				return nil
			})
		}
	}
	awaitProgress()
	idle, err := caller.OpenStream(rig.Context(t), "echo", "pipe")
	rig.Must(t, err)
	for range 3 {
		c.Leader().Kill()
		awaitProgress()
		c.StartAll()
	}
	c.Leader().Freeze()
	awaitProgress()

	stopping.Store(true)
	defer context.AfterFunc(rig.Context(t), cancel)()
	running.Wait()
	_, err = idle.Write([]byte("still here"))
	rig.Must(t, errors.Join(err, idle.CloseWrite(), idle.SetDeadline(time.Now().Add(rig.Timeout))))
	if got, err := io.ReadAll(idle); err != nil || string(got) != "still here" {
		t.Errorf("the idle stream gave %q, %v", got, err)
	}
	if want := opened.Load() + 1; accepted.Load() != want {
		t.Errorf("%d streams were opened, and %d accepted", want, accepted.Load())
	}
}
