package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"runtime"
	"sync"
	"time"
)

const relayBuffer = 64 << 10

// relaySystem is the least that a plain Go program can do between a caller and a
// provider. It parses nothing. It pipes each caller's connection to a separate
// connection to the provider, which echoes the bytes. It cannot batch across
// connections, and it pays for the scheduler's wake-ups, so a router can be
// faster.
type relaySystem struct{}

func (relaySystem) start(ctx context.Context, t *trial) (serverInfo, error) {
	_, ready, err := t.startChild(ctx, roleServer, serverInfo{})
	return ready.Server, err
}

func serveRelay() (serverInfo, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return serverInfo{}, err
	}
	provider, err := freeAddresses(1)
	if err != nil {
		return serverInfo{}, err
	}
	go acceptAll(ln, func(from net.Conn) {
		to, err := net.Dial("tcp", provider[0])
		if err != nil {
			from.Close()
			return
		}
		go pipe(from, to)
		pipe(to, from)
	})
	return serverInfo{Callers: ln.Addr().String(), Providers: provider[0]}, nil
}

func (relaySystem) provide(j job, _ time.Duration) (func() error, error) {
	ln, err := net.Listen("tcp", j.Server.Providers)
	if err != nil {
		return nil, err
	}
	go acceptAll(ln, func(nc net.Conn) { pipe(nc, nc) })
	return ln.Close, nil
}

func acceptAll(ln net.Listener, serve func(net.Conn)) {
	for {
		nc, err := ln.Accept()
		if err != nil {
			return
		}
		go serve(nc)
	}
}

// pipe copies by reading and writing, as a router must. The wrappers keep
// io.CopyBuffer from using splice(2).
func pipe(to, from net.Conn) {
	defer to.Close()
	_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, relayBuffer))
}

// A relayCaller shares one connection among many workers. It needs no frames,
// because all messages have one size and answers come in order.
type relayCaller struct {
	conn    net.Conn
	waiting chan chan []byte // one channel for each unanswered call, in order
	waiters sync.Pool        // spare channels for waiting

	// mu guards the fields below, and keeps waiting in the same order as out.
	mu         sync.Mutex
	out, spare []byte // the unwritten output, and the buffer that it will use next
	writing    bool   // whether a worker is in writeAll
}

func (relaySystem) dial(j job) (caller, error) {
	nc, err := net.Dial("tcp", j.Server.Callers)
	if err != nil {
		return nil, err
	}
	if j.Shape.InFlight <= j.Shape.Conns {
		return serialRelayCaller{nc, make([]byte, j.Shape.Size)}, nil
	}
	c := &relayCaller{conn: nc, waiting: make(chan chan []byte, j.Shape.InFlight/j.Shape.Conns+1)}
	c.waiters.New = func() any { return make(chan []byte, 1) }
	go c.readAnswers(j.Shape.Size)
	return c, nil
}

// readAnswers passes each answer to the oldest waiting call. Once the connection
// has failed, every call gets nil.
func (c *relayCaller) readAnswers(size int) {
	r := bufio.NewReaderSize(c.conn, relayBuffer)
	for {
		answer := make([]byte, size)
		if _, err := io.ReadFull(r, answer); err != nil {
			answer = nil
		}
		waiter := <-c.waiting
		waiter <- answer
	}
}

func (c *relayCaller) call(payload []byte) ([]byte, error) {
	waiter := c.waiters.Get().(chan []byte)
	defer c.waiters.Put(waiter)
	c.mu.Lock()
	c.waiting <- waiter
	c.out = append(c.out, payload...)
	writer := !c.writing
	c.writing = true
	c.mu.Unlock()
	if writer {
		c.writeAll()
	}
	if answer := <-waiter; answer != nil {
		return answer, nil
	}
	return nil, io.ErrUnexpectedEOF
}

// writeAll writes the output of all workers until none is left.
func (c *relayCaller) writeAll() {
	runtime.Gosched() // lets the other callers join this write
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.out) > 0 {
		data := c.out
		c.out = c.spare[:0]
		c.mu.Unlock()
		if _, err := c.conn.Write(data); err != nil {
			c.conn.Close()
		}
		c.mu.Lock()
		c.spare = data
	}
	c.writing = false
}

func (c *relayCaller) close() error { return c.conn.Close() }

// A serialRelayCaller has the connection to itself, and so reads its own answer.
type serialRelayCaller struct {
	conn   net.Conn
	answer []byte
}

func (c serialRelayCaller) call(payload []byte) ([]byte, error) {
	if _, err := c.conn.Write(payload); err != nil {
		return nil, err
	}
	_, err := io.ReadFull(c.conn, c.answer)
	return c.answer, err
}

func (c serialRelayCaller) close() error { return c.conn.Close() }
