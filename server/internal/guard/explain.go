package guard

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/soe-router/soe/internal/wire"
)

// explainedPerSecond bounds the connections over a limit that a port keeps open
// to say so. Each stays for refusalTimeout at most, so they fit in reservedFiles.
const explainedPerSecond = 20

// A limitExplainer owns the goroutines of explainLimit.
type limitExplainer struct {
	rate    *rate.Limiter
	running sync.WaitGroup
}

// explainLimit names the limit to a client that must be heard first: one that
// starts a TLS handshake, or sends an HTTP request. It reports whether it has
// taken the connection, which it then closes.
func (l *Listener) explainLimit(c *rawConn, err error) bool {
	if !isLimit(err) || l.cfg.TLS == nil && !l.forHTTP {
		return false
	}
	if allowed := l.explainer.rate.Allow(); !allowed {
		return false
	}
	l.explainer.running.Go(func() {
		defer c.Close()
		_ = c.SetDeadline(time.Now().Add(refusalTimeout))
		var conn net.Conn = c
		if l.cfg.TLS != nil {
			conn = tls.Server(c, l.cfg.TLS)
		}
		if l.forHTTP {
			_, _ = conn.Read(make([]byte, 1)) // an HTTP client drops a response that precedes its request
		}
		_, _ = conn.Write(l.encodeRefusal(err))
		// Closing with input unread would reset the connection, and could lose the refusal.
		_, _ = io.CopyN(io.Discard, conn, wire.MaxLoginLength)
	})
	return true
}

func isLimit(err error) bool {
	refusal, ok := errors.AsType[*wire.Error](err)
	return ok && refusal.Code == wire.CodeLimit
}
