package socket_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/socket"
)

func TestSlowReaderIsRefusedAtTheBoundAndLosesNothing(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		const bound = 1 << 20
		accept, accepted := acceptFramed(echo)
		nc := serve(t, via, socket.Config{MaxOutput: bound}, accept).dial()
		c := receive(t, accepted)
		msg := bytes.Repeat([]byte("m"), 10_000)
		sent := 0
		for ; ; sent++ {
			err := c.Send(nil, msg)
			if _, out := c.Backlog(); out > bound+4 {
				t.Fatalf("%d bytes wait", out)
			}
			if errors.Is(err, socket.ErrSlow) {
				break
			}
			must(t, err)
		}
		for range sent {
			expect(t, nc, string(msg))
		}
		write(t, nc, frame([]byte("recovered")))
		expect(t, nc, "recovered")
		eventually(t, "the backlog is empty", func() bool { _, out := c.Backlog(); return out == 0 })
	})
}

func TestOutputThatMakesNoProgressEndsTheConnection(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		accept, accepted := acceptFramed(echo)
		serve(t, via, socket.Config{WriteTimeout: 100 * time.Millisecond}, accept).dial()
		c := receive(t, accepted)
		must(t, c.Send(nil, make([]byte, 24<<20)))
		expectClosed(t, c, socket.ErrSlow)
	})
}

func TestFlooderThatNeverReadsIsDropped(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		accept, accepted := acceptFramed(echo)
		nc := serve(t, via, socket.Config{MaxOutput: 1 << 20}, accept).dial()
		go flood(nc, 1000)
		expectClosed(t, receive(t, accepted), socket.ErrSlow)
	})
}

// flood writes messages of the given size until the connection fails.
func flood(w io.Writer, size int) {
	data := bytes.Repeat(frame(make([]byte, size)), 256)
	for {
		if _, err := w.Write(data); err != nil {
			return
		}
	}
}

func TestFlooderDoesNotStarveOthers(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		var flooding atomic.Bool
		accept, _ := acceptFramed(func(p *serverConn, b *socket.Batch, msg []byte) {
			if string(msg) == "ping" {
				echo(p, b, msg)
				return
			}
			flooding.Store(true)
		})
		f := serve(t, via, socket.Config{Pollers: 1}, accept)
		go flood(f.dial(), 200)
		eventually(t, "the flood begins", flooding.Load)
		nc := f.dial()
		for range 20 {
			write(t, nc, frame([]byte("ping")))
			expect(t, nc, "ping")
		}
	})
}

func TestHalfSentMessageCountsAsInputAndEndsUnexpectedly(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		accept, accepted := acceptFramed(echo)
		nc := serve(t, via, socket.Config{}, accept).dial()
		c := receive(t, accepted)
		adopted := c.LastRead()
		write(t, nc, frame(make([]byte, 200_000))[:100_000])
		eventually(t, "the half is read", func() bool { in, _ := c.Backlog(); return in == 100_000 })
		if !c.LastRead().After(adopted) || c.LastRead().After(time.Now()) {
			t.Fatalf("LastRead went from %v to %v", adopted, c.LastRead())
		}
		if c.RemoteAddr().String() != nc.LocalAddr().String() {
			t.Fatalf("RemoteAddr is %v, want %v", c.RemoteAddr(), nc.LocalAddr())
		}
		nc.Close()
		expectClosed(t, c, io.ErrUnexpectedEOF)
	})
}

func TestMessageOverMaxInputIsRefused(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		accept, accepted := acceptFramed(echo)
		f := serve(t, via, socket.Config{MaxInput: 1000}, accept)
		for _, over := range [][]byte{frame(make([]byte, 997)), frame(make([]byte, 5000))[:1000]} {
			nc := f.dial()
			write(t, nc, append(frame(make([]byte, 996)), over...))
			expect(t, nc, string(make([]byte, 996)))
			expect(t, nc, "malformed")
			expectEnd(t, nc)
			expectClosed(t, receive(t, accepted), socket.ErrTooLarge)
		}
	})
}

// A churnProcessor echoes each message. Depending on the message's length, it
// also closes the connection or sends from a second goroutine.
type churnProcessor struct {
	*socket.Conn
	ended bool // unguarded, so the race detector sees a Process that overlaps Closed
	open  *atomic.Int64
	t     *testing.T
}

func (p *churnProcessor) Process(b *socket.Batch, msg []byte) {
	if p.ended {
		p.t.Error("Process after Closed")
	}
	_ = p.Send(b, msg)
	own := bytes.Clone(msg)
	switch len(msg) % 16 {
	case 0:
		go p.Close(nil, own)
	case 1:
		p.Close(nil, msg)
	case 2, 3, 4:
		go func() { _ = p.Send(nil, own) }()
	}
}

func (p *churnProcessor) Closed(error) {
	p.ended = true
	p.open.Add(-1)
}

func TestRandomDisconnectsNeverShowAnotherClientsBytes(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		var open, checked atomic.Int64
		f := serve(t, via, socket.Config{Pollers: 2}, func(c *socket.Conn) ([]socket.Protocol, socket.Processor) {
			open.Add(1)
			return []socket.Protocol{socket.LengthPrefix{}}, &churnProcessor{Conn: c, open: &open, t: t}
		})
		var clients sync.WaitGroup
		for id := range byte(12) {
			clients.Go(func() {
				random := rand.New(rand.NewPCG(uint64(id), 0))
				for range 20 {
					checked.Add(churnOnce(t, f, 'a'+id, random))
				}
			})
		}
		clients.Wait()
		f.Close()
		if open.Load() != 0 || checked.Load() < 240 {
			t.Fatalf("%d connections never closed, and %d answers were checked", open.Load(), checked.Load())
		}
	})
}

// churnOnce sends messages made of the byte mark, checks some of the answers,
// and disconnects in the middle of a message. It returns how many it checked.
func churnOnce(t *testing.T, f *fixture, mark byte, random *rand.Rand) (checked int64) {
	nc, err := f.tryDial()
	if err != nil {
		t.Error(err)
		return 0
	}
	defer nc.Close()
	if tcp, ok := nc.(*net.TCPConn); ok && random.IntN(2) == 0 {
		_ = tcp.SetLinger(0)
	}
	var stream []byte
	for range 12 {
		stream = append(stream, frame(bytes.Repeat([]byte{mark}, 1+random.IntN(1<<random.IntN(17))))...)
	}
	stream = append(binary.BigEndian.AppendUint32(stream, 5000), mark, mark)
	go func() { _, _ = nc.Write(stream) }()
	for range 1 + random.IntN(12) {
		msg, err := readFrame(nc)
		if err != nil {
			if checked == 0 {
				t.Errorf("a new connection was dropped: %v", err)
			}
			break
		}
		if bytes.Count(msg, []byte{mark}) != len(msg) {
			t.Errorf("client %c was sent %.40q", mark, msg)
		}
		checked++
	}
	return checked
}
