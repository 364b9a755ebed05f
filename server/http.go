package server

import (
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/soe-router/soe/server/internal/metrics"
)

func (n *Node) newHTTPServer(cfg Config) *http.Server {
	guarded := http.NewServeMux()
	guarded.Handle("/", n.console)
	guarded.Handle("GET /metrics", metrics.Handler(metrics.Sources{
		Version: cfg.Version, Router: n.router, Member: n.member, Guard: n.addresses, Certificates: n.certificates, Ready: n.Ready,
	}))

	mux := http.NewServeMux()
	mux.Handle("/", n.requireClientCert(guarded))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", n.readyz)
	return &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(n.log.Handler(), slog.LevelDebug),
	}
}

func (n *Node) readyz(w http.ResponseWriter, _ *http.Request) {
	switch {
	case n.draining.Load():
		http.Error(w, "stopping", http.StatusServiceUnavailable)
	case !n.Ready():
		http.Error(w, "not yet a voter that has caught up", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ready")
	}
}
