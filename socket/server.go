package socket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/wait"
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
	// Logger is told of panics, of failures to accept, and of a version of netpoll
	// that cannot be used. The default is slog.Default.
	Logger *slog.Logger
}

// A Server serves connections. Servers share nothing but pools of buffers.
type Server struct {
	cfg       Config
	startTime time.Time    // the origin of Conn.lastRead
	pollers   *pollerGroup // nil if netpoll is not used

	ctx       context.Context // ends when Close is called
	cancel    context.CancelFunc
	closeOnce sync.Once
	openConns sync.WaitGroup // counts the entries of conns

	// mu guards the two sets. Close cancels ctx under mu, so nothing can join a
	// set after Close has read it.
	mu        sync.Mutex
	conns     map[*Conn]struct{}
	listeners map[*net.Listener]struct{} // by pointer, since a Listener need not be comparable
}

// NewServer returns a server whose pollers are running. Close stops them.
func NewServer(cfg Config) (*Server, error) {
	build, _ := debug.ReadBuildInfo() // nil if the program has none
	return newServer(cfg, build)
}

// newServer is NewServer for a program with the given build information.
func newServer(cfg Config, build *debug.BuildInfo) (*Server, error) {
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
		startTime: time.Now(),
		conns:     map[*Conn]struct{}{},
		listeners: map[*net.Listener]struct{}{},
	}
	if !cfg.DisableNetpoll {
		pollers, err := startPollers(cfg, build)
		if err != nil {
			return nil, fmt.Errorf("socket: start pollers: %w", err)
		}
		s.pollers = pollers
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Serve adopts each connection of ln, and closes ln when it returns. After
// Close it returns ErrServerClosed. It retries after a temporary error, such as
// a shortage of file descriptors.
func (s *Server) Serve(ln net.Listener, accept Accept) error {
	defer ln.Close()
	if err := s.addListener(&ln); err != nil {
		return err
	}
	defer s.removeListener(&ln)

	backoff := wait.Backoff{Min: 5 * time.Millisecond, Max: time.Second}
	for {
		nc, err := ln.Accept()
		if err == nil {
			err = s.Adopt(nc, accept)
		}
		switch {
		case err == nil:
			backoff.Reset()
		case s.isClosed():
			return ErrServerClosed
		case nc == nil && !isTemporary(err):
			return err
		default:
			delay := backoff.Next()
			s.cfg.Logger.Warn("cannot accept a connection", "error", err, "retry_in", delay)
			wait.Sleep(s.ctx, delay)
		}
	}
}

func isTemporary(err error) bool {
	var temporary interface{ Temporary() bool }
	return errors.As(err, &temporary) && temporary.Temporary()
}

// Adopt serves a connection that was accepted or dialled elsewhere. It calls
// accept and returns, without waiting for the peer. A *net.TCPConn moves onto
// a poller. The server owns nc from then on: on an error it is closed, and
// accept has not been called.
func (s *Server) Adopt(nc net.Conn, accept Accept) error {
	c := &Conn{server: s, remote: nc.RemoteAddr()}
	c.lastRead.Store(int64(time.Since(s.startTime)))
	if err := s.addConn(c); err != nil {
		nc.Close()
		return err
	}

	var err error
	if tcp, ok := nc.(*net.TCPConn); ok && s.pollers != nil {
		c.transport, err = s.pollers.newTransport(c, tcp)
	} else {
		c.transport, err = newNetConnTransport(c, nc)
	}
	if err != nil {
		nc.Close()
		s.removeConn(c)
		return fmt.Errorf("socket: adopt a connection: %w", err)
	}
	c.start(accept)
	return nil
}

// CatchUp waits for the goroutines that are ready to run, and for the pollers to handle
// the input that they have found. So the time that it takes shows how far behind the
// server is. It must not be called from a Processor, or during or after Close.
func (s *Server) CatchUp() {
	runtime.Gosched()
	if s.pollers != nil {
		s.pollers.awaitRounds()
	}
}

// Close stops every Serve and closes every connection with ErrServerClosed. It
// waits until each Closed has returned and the remaining output has been written
// or has timed out. So it must not be called from an Accept or a Processor.
func (s *Server) Close() {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		s.cancel()
		listeners := slices.Collect(maps.Keys(s.listeners))
		conns := slices.Collect(maps.Keys(s.conns))
		s.mu.Unlock()

		for _, ln := range listeners {
			(*ln).Close()
		}
		for _, c := range conns {
			c.Close(ErrServerClosed, nil)
		}
		s.openConns.Wait()
		if s.pollers != nil {
			s.pollers.stop()
		}
	})
}

func (s *Server) isClosed() bool { return s.ctx.Err() != nil }

// addListener registers ln for Close to close. It fails if the server is closed.
func (s *Server) addListener(ln *net.Listener) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		return ErrServerClosed
	}
	s.listeners[ln] = struct{}{}
	return nil
}

func (s *Server) removeListener(ln *net.Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.listeners, ln)
}

// addConn registers c for Close to close and wait for. It fails if the server is closed.
func (s *Server) addConn(c *Conn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		return ErrServerClosed
	}
	s.conns[c] = struct{}{}
	s.openConns.Add(1)
	return nil
}

func (s *Server) removeConn(c *Conn) {
	s.mu.Lock()
	delete(s.conns, c)
	s.mu.Unlock()
	s.openConns.Done()
}
