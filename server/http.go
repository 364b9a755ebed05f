package server

import (
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/soe-router/soe/server/internal/guard"
	"github.com/soe-router/soe/server/internal/metrics"
)

// httpPortLimits bound the connections of the HTTP port. It has a limiter of its
// own, so that health checks still get in when clients have filled the node.
var httpPortLimits = guard.Limits{Connections: 4096, ConnectionsPerAddress: 1024}

// newHTTPServer returns the server of the HTTP port. Only the health checks are
// exempt from the need for a client certificate.
func (n *Node) newHTTPServer(cfg Config) *http.Server {
	guarded := http.NewServeMux()
	guarded.Handle("/", n.console)
	guarded.Handle("GET /metrics", metrics.Handler(metrics.Sources{
		Version: cfg.Version, Router: n.router, Member: n.member, Limiter: n.limiter, Certificates: n.security.certificates, Ready: n.Ready,
	}))

	mux := http.NewServeMux()
	mux.Handle("/", n.security.requireClientCert(guarded))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", n.serveReadyz)
	return &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(n.log.Handler(), slog.LevelDebug),
	}
}
