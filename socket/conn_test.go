package socket_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/socket"
)

func TestMessagesOfAnySizeSurviveAnySplit(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		accept, _ := acceptFramed(echo)
		nc := serve(t, via, socket.Config{}, accept).dial()
		source := rand.NewChaCha8([32]byte{1})
		random := rand.New(source)
		var msgs [][]byte
		var stream []byte
		for i := range 300 {
			size := random.IntN(1 << random.IntN(18))
			if i == 150 {
				size = 3 << 20
			}
			msg := make([]byte, size)
			_, _ = source.Read(msg)
			msgs = append(msgs, msg)
			stream = append(stream, frame(msg)...)
		}
		go func() {
			for len(stream) > 0 {
				n, err := nc.Write(stream[:min(len(stream), 1+random.IntN(1<<random.IntN(19)))])
				if err != nil {
					return
				}
				stream = stream[n:]
			}
		}()
		for _, msg := range msgs {
			expect(t, nc, string(msg))
		}
	})
}

func TestStackedLayersCarryWhatAcceptSent(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		nc := serve(t, via, socket.Config{}, func(c *socket.Conn) ([]socket.Protocol, socket.Processor) {
			_ = c.Send(nil, []byte("hello\n"))
			upperCase := func(p *serverConn, b *socket.Batch, msg []byte) { echo(p, b, bytes.ToUpper(msg)) }
			return []socket.Protocol{socket.Lines{}, socket.Base64{}}, &serverConn{c, upperCase, make(chan error, 1)}
		}).dial()
		write(t, nc, []byte("YQpi\r\n!!!!\n"))
		got, err := io.ReadAll(nc)
		must(t, err)
		// "hello\n", "A\nB" and "malformed"
		if want := "aGVsbG8K\nQQpC\nbWFsZm9ybWVk\n"; string(got) != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestAcceptCanRefuseWithALastMessage(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		nc := serve(t, via, socket.Config{}, func(c *socket.Conn) ([]socket.Protocol, socket.Processor) {
			c.Close(nil, []byte("full"))
			return []socket.Protocol{socket.LengthPrefix{}}, nil
		}).dial()
		expect(t, nc, "full")
		expectEnd(t, nc)
	})
}

func TestOutputWaitsForItsBatch(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		accept, accepted := acceptFramed(echo)
		nc := serve(t, via, socket.Config{}, accept).dial()
		c := receive(t, accepted)
		write(t, nc, frame([]byte("started")))
		expect(t, nc, "started")
		eventually(t, "the writer is done", c.WriterIdle)

		var b socket.Batch
		began := b.Now()
		must(t, c.Send(&b, []byte("one")))
		must(t, c.Send(&b, []byte("two")))
		if _, out := c.Backlog(); out != 14 || !b.Now().Equal(began) {
			t.Fatalf("before the flush: %d bytes wait, and the clock moved by %v", out, b.Now().Sub(began))
		}
		b.Flush()
		expect(t, nc, "one")
		expect(t, nc, "two")
		eventually(t, "the batch's clock moves", func() bool { b.Flush(); return b.Now().After(began) })
	})
}

func TestConcurrentSendersKeepTheirOwnOrder(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		const senders, each = 8, 1000
		accept, accepted := acceptFramed(echo)
		r := bufio.NewReader(serve(t, via, socket.Config{}, accept).dial())
		c := receive(t, accepted)
		for sender := range senders {
			go func() {
				var b socket.Batch
				defer b.Flush()
				for i := range each {
					_ = c.Send(&b, fmt.Appendf(nil, "%d %d %900s", sender, i, ""))
					if i%(sender+1) == 0 {
						b.Flush()
					}
				}
			}()
		}
		var next [senders]int
		for range senders * each {
			msg, err := readFrame(r)
			must(t, err)
			var sender, i int
			if _, err := fmt.Sscan(string(msg), &sender, &i); err != nil || i != next[sender] {
				t.Fatalf("got %.20q, %v; expected next: %v", msg, err, next)
			}
			next[sender]++
		}
	})
}

func TestPeerThatEndsItsSideStillGetsEveryAnswer(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		accept, accepted := acceptFramed(echo)
		nc := serve(t, via, socket.Config{}, accept).dial()
		msg := strings.Repeat("x", 1000)
		write(t, nc, bytes.Repeat(frame([]byte(msg)), 600))
		must(t, nc.(interface{ CloseWrite() error }).CloseWrite())
		for range 600 {
			expect(t, nc, msg)
		}
		expectEnd(t, nc)
		expectClosed(t, receive(t, accepted), io.EOF)
	})
}

func TestLastMessageReachesAPeerThatIsStillSending(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		reason, queued := errors.New("enough"), strings.Repeat("q", 500_000)
		var processed atomic.Int32
		accept, accepted := acceptFramed(func(p *serverConn, b *socket.Batch, _ []byte) {
			processed.Add(1)
			_ = p.Send(b, []byte(queued))
			p.Close(reason, []byte("goodbye"))
			p.Close(errors.New("too late"), []byte("again"))
		})
		nc := serve(t, via, socket.Config{MaxOutput: len(queued)}, accept).dial()
		// More than the server reads at once, so a plain close would reset.
		write(t, nc, bytes.Repeat(frame(make([]byte, 1000)), 1000))
		c := receive(t, accepted)
		expectClosed(t, c, reason)
		expect(t, nc, queued)
		expect(t, nc, "goodbye")
		expectEnd(t, nc)
		if err := c.Send(nil, nil); !errors.Is(err, socket.ErrClosed) || processed.Load() != 1 {
			t.Fatalf("after Close: Send returned %v, and %d messages were processed", err, processed.Load())
		}
	})
}

type lockingProcessor struct {
	*serverConn
	mu *sync.Mutex
}

func (p lockingProcessor) Closed(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.serverConn.Closed(err)
}

func TestCloseMayBeCalledUnderTheLockThatClosedTakes(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		var mu sync.Mutex
		accept, accepted := acceptFramed(echo)
		serve(t, via, socket.Config{}, func(c *socket.Conn) ([]socket.Protocol, socket.Processor) {
			layers, p := accept(c)
			return layers, lockingProcessor{p.(*serverConn), &mu}
		}).dial()
		c := receive(t, accepted)
		mu.Lock()
		c.Close(nil, nil)
		mu.Unlock()
		expectClosed(t, c, socket.ErrClosed)
	})
}

func TestPanicClosesOnlyItsConnectionAndIsLogged(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		var log bytes.Buffer
		accept, accepted := acceptFramed(func(p *serverConn, b *socket.Batch, msg []byte) {
			if string(msg) == "boom" {
				panic("a bug")
			}
			echo(p, b, msg)
		})
		f := serve(t, via, socket.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, accept)
		panicking, other := f.dial(), f.dial()
		write(t, panicking, frame([]byte("boom")))
		expectClosed(t, receive(t, accepted), socket.ErrPanic)
		expectEnd(t, panicking)
		write(t, other, frame([]byte("fine")))
		expect(t, other, "fine")
		if !strings.Contains(log.String(), "a bug") || !strings.Contains(log.String(), "conn_test.go") {
			t.Fatalf("the log lacks the panic or its stack: %s", &log)
		}
	})
}

func TestSilenceEndsAConnection(t *testing.T) {
	t.Parallel()
	for _, via := range []transport{viaNetpoll, viaConn} {
		accept, accepted := acceptFramed(echo)
		nc := serve(t, via, socket.Config{IdleTimeout: 50 * time.Millisecond}, accept).dial()
		c := receive(t, accepted)
		expectClosed(t, c, socket.ErrIdle)
		expectEnd(t, nc)
		if silence := time.Since(c.LastRead()); silence < 50*time.Millisecond {
			t.Fatalf("closed after only %v", silence)
		}
	}
}

func TestServerCloseWaitsForEveryClosedAndSparesOtherServers(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		accept, accepted := acceptFramed(echo)
		f := serve(t, via, socket.Config{Pollers: 3}, accept)
		var open []*serverConn
		for range 5 {
			f.dial()
			open = append(open, receive(t, accepted))
		}
		other := serve(t, via, socket.Config{}, accept).dial()

		f.Close()
		for _, c := range open {
			if len(c.closed) == 0 {
				t.Fatal("Close returned before a Closed")
			}
			expectClosed(t, c, socket.ErrServerClosed)
		}
		near, far := net.Pipe()
		if err := f.Adopt(near, accept); !errors.Is(err, socket.ErrServerClosed) {
			t.Fatalf("Adopt returned %v", err)
		}
		expectEnd(t, far)
		write(t, other, frame([]byte("alive")))
		expect(t, other, "alive")
	})
}

func TestNegativeLimitIsRefused(t *testing.T) {
	if _, err := socket.NewServer(socket.Config{MaxOutput: -1}); err == nil {
		t.Fatal("accepted")
	}
}
