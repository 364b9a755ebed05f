package socket

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"
)

// Config sets up a Server. A zero field has its default.
type Config struct {
	// Pollers is the number of threads that serve plain TCP. The default is
	// one for every four CPUs, and at least one.
	Pollers int
	// DisableNetpoll serves plain TCP like any other net.Conn.
	DisableNetpoll bool
	// MaxInput is the longest message accepted, in bytes on the wire, and so
	// bounds a connection's unprocessed input. The default is 16 MiB.
	MaxInput int
	// MaxOutput bounds the bytes that wait to be written to one connection.
	// The default is 32 MiB.
	MaxOutput int
	// WriteTimeout ends a connection with ErrSlow when its waiting output makes
	// no progress for this long. The default is 30 seconds.
	WriteTimeout time.Duration
	// IdleTimeout ends a connection with ErrIdle when no byte arrives for this
	// long. The default is never.
	IdleTimeout time.Duration
	// Logger is told of panics and of failures to accept. The default is slog.Default.
	Logger *slog.Logger
}

// A Server serves connections. Servers share nothing but pools of buffers.
type Server struct {
	cfg     Config
	born    time.Time
	pollers *pollers // nil without netpoll
	closed  chan struct{}
	live    sync.WaitGroup // counts conns
	stop    sync.Once

	mu        sync.Mutex
	conns     map[*Conn]struct{}
	listeners map[*net.Listener]struct{}
}

// NewServer starts a server's pollers. Close stops them.
func NewServer(cfg Config) (*Server, error) {
	if min(cfg.Pollers, cfg.MaxInput, cfg.MaxOutput) < 0 || min(cfg.WriteTimeout, cfg.IdleTimeout) < 0 {
		return nil, errors.New("socket: Pollers, MaxInput, MaxOutput, WriteTimeout and IdleTimeout must not be negative")
	}
	cfg.Pollers = cmp.Or(cfg.Pollers, max(1, runtime.GOMAXPROCS(0)/4))
	cfg.MaxInput = cmp.Or(cfg.MaxInput, 16<<20)
	cfg.MaxOutput = cmp.Or(cfg.MaxOutput, 32<<20)
	cfg.WriteTimeout = cmp.Or(cfg.WriteTimeout, 30*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())

	s := &Server{
		cfg:       cfg,
		born:      time.Now(),
		closed:    make(chan struct{}),
		conns:     map[*Conn]struct{}{},
		listeners: map[*net.Listener]struct{}{},
	}
	if !cfg.DisableNetpoll {
		var err error
		if s.pollers, err = startPollers(cfg.Pollers, cfg.Logger); err != nil {
			return nil, fmt.Errorf("socket: start pollers: %w", err)
		}
	}
	return s, nil
}

// Serve adopts each connection of ln, and closes ln when it returns. After
// Close it returns ErrServerClosed. It outlasts a shortage of file descriptors.
func (s *Server) Serve(ln net.Listener, accept Accept) error {
	defer ln.Close()
	if !s.ifOpen(func() { s.listeners[&ln] = struct{}{} }) {
		return ErrServerClosed
	}
	defer s.ifOpen(func() { delete(s.listeners, &ln) })

	var pause time.Duration
	for {
		nc, err := ln.Accept()
		if err == nil {
			if err = s.Adopt(nc, accept); err == nil {
				pause = 0
				continue
			}
		}
		if s.isClosed() {
			return ErrServerClosed
		}
		var passing interface{ Temporary() bool }
		if nc == nil && (!errors.As(err, &passing) || !passing.Temporary()) {
			return err
		}
		pause = min(2*pause+5*time.Millisecond, time.Second)
		s.cfg.Logger.Warn("cannot accept a connection", "error", err, "retry_in", pause)
		select {
		case <-time.After(pause):
		case <-s.closed:
		}
	}
}

// Adopt serves a connection that was accepted or dialled elsewhere. It calls
// accept and returns, without waiting for the peer. A *net.TCPConn moves onto
// a poller. The server owns nc from then on: on an error it is closed, and
// accept has not been called.
func (s *Server) Adopt(nc net.Conn, accept Accept) error {
	c := &Conn{server: s, remote: nc.RemoteAddr()}
	c.lastRead.Store(int64(time.Since(s.born)))
	if !s.ifOpen(func() { s.conns[c] = struct{}{}; s.live.Add(1) }) {
		nc.Close()
		return ErrServerClosed
	}

	var err error
	if tcp, ok := nc.(*net.TCPConn); ok && s.pollers != nil {
		c.link, err = s.pollers.link(c, tcp)
	} else {
		c.link, err = newStreamLink(c, nc)
	}
	if err != nil {
		nc.Close()
		s.forget(c)
		return fmt.Errorf("socket: adopt a connection: %w", err)
	}
	c.start(accept)
	return nil
}

// Close stops every Serve and closes every connection with ErrServerClosed. It
// returns when each Closed has, and the last output has left or had its time.
// So it must not be called from an Accept or a Processor.
func (s *Server) Close() {
	s.stop.Do(func() {
		s.mu.Lock()
		close(s.closed)
		listeners := slices.Collect(maps.Keys(s.listeners))
		conns := slices.Collect(maps.Keys(s.conns))
		s.mu.Unlock()

		for _, ln := range listeners {
			(*ln).Close()
		}
		for _, c := range conns {
			c.Close(ErrServerClosed, nil)
		}
		s.live.Wait()
		if s.pollers != nil {
			s.pollers.stop()
		}
	})
}

// ifOpen runs f under the lock, unless the server is closed.
func (s *Server) ifOpen(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		return false
	}
	f()
	return true
}

func (s *Server) isClosed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}

func (s *Server) forget(c *Conn) {
	s.mu.Lock()
	delete(s.conns, c)
	s.mu.Unlock()
	s.live.Done()
}
