package socket_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/soe-router/soe/socket"
	"github.com/soe-router/soe/test/testrun"
)

// These tests measure the whole process, so none of them is parallel.

// liveHeap returns the bytes of heap that are in use, not counting pooled
// buffers.
func liveHeap() int {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func skipWithoutNetpoll(t *testing.T) {
	if runtime.GOOS != "linux" && runtime.GOOS != "darwin" {
		t.Skip("netpoll does not run here")
	}
}

func TestIdleConnectionHoldsNoBufferAndNoGoroutine(t *testing.T) {
	skipWithoutNetpoll(t)
	const conns = 400
	accept, _ := acceptFramed(echo)
	f := serve(t, viaNetpoll, socket.Config{}, accept)
	msg := make([]byte, 100_000)
	useOnce := func() {
		nc := f.dial()
		write(t, nc, frame(msg))
		expect(t, nc, string(msg))
	}
	useOnce()
	heap, goroutines := liveHeap(), runtime.NumGoroutine()
	for range conns {
		useOnce()
	}
	// The figure includes the client's end.
	each := (liveHeap() - heap) / conns
	runtime.KeepAlive(msg)
	t.Logf("%d bytes per connection", each)
	if more := runtime.NumGoroutine() - goroutines; each > 6<<10 || more > 5 {
		t.Fatalf("%d bytes each, and %d more goroutines", each, more)
	}
}

func TestDeclaredLengthIsNotAllocated(t *testing.T) {
	for _, via := range []transport{viaNetpoll, viaConn} {
		accept, accepted := acceptFramed(echo)
		f := serve(t, via, socket.Config{MaxInput: 1 << 30}, accept)
		heap := liveHeap()
		write(t, f.dial(), append(binary.BigEndian.AppendUint32(nil, 1<<29), make([]byte, 99_996)...))
		c := receive(t, accepted)
		eventually(t, "the start is read", func() bool { in, _ := c.Backlog(); return in == 100_000 })
		if held := liveHeap() - heap; held > 1<<20 {
			t.Fatalf("%s: 100 kB of a message hold %d bytes", via, held)
		}
	}
}

func TestMessagesAllocateNothing(t *testing.T) {
	if testrun.Race() {
		t.Skip("pools drop buffers at random under the race detector")
	}
	for _, via := range []transport{viaNetpoll, viaConn, viaWrapper} {
		accept, _ := acceptFramed(echo)
		nc := serve(t, via, socket.Config{}, accept).dial()
		for _, size := range []int{128, 16 << 10} {
			data := bytes.Repeat(frame(make([]byte, size)), 4)
			allocs := testing.AllocsPerRun(500, func() {
				write(t, nc, data)
				_, err := io.ReadFull(nc, data)
				must(t, err)
			})
			if allocs != 0 {
				t.Errorf("%s: %v allocations for four messages of %d bytes", via, allocs, size)
			}
		}
	}
}

func TestSendersThatAreReadyTogetherShareOneWrite(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only the epoll loop has rounds")
	}
	const senders = 50
	var receiver atomic.Pointer[serverConn]
	held, release := make(chan struct{}), make(chan struct{})
	waiting := make(chan int, senders)
	accept, accepted := acceptFramed(func(p *serverConn, b *socket.Batch, msg []byte) {
		switch string(msg) {
		case "hold":
			close(held)
			<-release
		case "forward":
			_ = receiver.Load().Send(b, msg)
			_, out := receiver.Load().Backlog()
			waiting <- out
		default:
			echo(p, b, msg)
		}
	})
	f := serve(t, viaNetpoll, socket.Config{Pollers: 1}, accept)
	var conns []net.Conn
	for range 1 + senders {
		nc := f.dial()
		write(t, nc, frame([]byte("ready")))
		expect(t, nc, "ready")
		conns = append(conns, nc)
	}
	receiver.Store(receive(t, accepted))

	write(t, conns[0], frame([]byte("hold")))
	receive(t, held)
	for _, nc := range conns[1:] {
		write(t, nc, frame([]byte("forward")))
	}
	close(release)
	most := 0
	for range senders {
		expect(t, conns[0], "forward")
		most = max(most, receive(t, waiting)/len(frame([]byte("forward"))))
	}
	// A busy kernel may deliver the last few a round later.
	if most < senders/2 {
		t.Fatalf("at most %d of %d messages shared a write", most, senders)
	}
}
