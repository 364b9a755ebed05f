package guard

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
)

// HTTP returns a listener for an http.Server that has the connections of ln
// which got in. A request's RemoteAddr is then the real client's, and its TLS
// is set if the door has TLS.
func (d *Door) HTTP(ln net.Listener) net.Listener {
	d.http, d.Refusal = true, httpRefusal
	l := &listener{Listener: ln, visitors: make(chan net.Conn), closed: make(chan struct{})}
	l.close = sync.OnceValue(func() error {
		close(l.closed)
		defer l.serving.Wait()
		return ln.Close()
	})
	l.serving.Go(func() {
		d.Serve(ln, func(v Visitor) {
			select {
			case l.visitors <- v.Conn:
			case <-l.closed:
				_ = v.Conn.Close()
			}
		})
	})
	return l
}

func httpRefusal(err error) []byte {
	status := http.StatusServiceUnavailable
	if errors.Is(err, ErrWantsTLS) {
		status = http.StatusBadRequest
	}
	return fmt.Appendf(nil, "HTTP/1.0 %d %s\r\nContent-Type: text/plain\r\n\r\n%v\n", status, http.StatusText(status), err)
}

type listener struct {
	net.Listener
	visitors chan net.Conn
	closed   chan struct{}
	close    func() error
	serving  sync.WaitGroup
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.visitors:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error { return l.close() }
