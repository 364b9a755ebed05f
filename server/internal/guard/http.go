package guard

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"

	"github.com/soe-router/soe/internal/wire"
)

// NewHTTPListener protects ln, and returns a listener for an http.Server. A
// request's RemoteAddr is then the real client's, and its TLS field is set if cfg
// has TLS. The listener starts accepting at once, and must be closed.
func NewHTTPListener(ln net.Listener, cfg Config) net.Listener {
	guarded := NewListener(ln, cfg, encodeHTTPRefusal)
	guarded.forHTTP = true
	l := &httpListener{Listener: ln, admitted: make(chan net.Conn), closed: make(chan struct{})}
	l.closeOnce = sync.OnceValue(func() error {
		close(l.closed)
		defer l.serving.Wait()
		return ln.Close()
	})
	l.serving.Go(func() { guarded.Serve(l.enqueue) })
	return l
}

func encodeHTTPRefusal(err error) []byte {
	status := http.StatusServiceUnavailable
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		body := refusal.JSON()
		return fmt.Appendf(nil, "HTTP/1.0 %d %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\nRetry-After: 1\r\n\r\n%s",
			status, http.StatusText(status), len(body), body)
	}
	if errors.Is(err, errTLSRequired) || errors.Is(err, errHeaderRequired) {
		status = http.StatusBadRequest
	}
	return fmt.Appendf(nil, "HTTP/1.0 %d %s\r\nContent-Type: text/plain\r\n\r\n%v\n", status, http.StatusText(status), err)
}

// An httpListener turns the callbacks of Listener.Serve into results of Accept.
type httpListener struct {
	net.Listener
	admitted  chan net.Conn
	closed    chan struct{}
	closeOnce func() error
	serving   sync.WaitGroup
}

func (l *httpListener) enqueue(c Conn) {
	select {
	case l.admitted <- c.Conn:
	case <-l.closed:
		_ = c.Conn.Close()
	}
}

func (l *httpListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.admitted:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *httpListener) Close() error { return l.closeOnce() }
