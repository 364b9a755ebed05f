package cli

import (
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/server"
)

const (
	readinessPollInterval = 50 * time.Millisecond
	notifyTimeout         = time.Second
)

// A serviceManager is systemd, when it runs a node as a service of Type=notify.
type serviceManager struct {
	socket string // from NOTIFY_SOCKET; empty if the node was started in another way
	log    *slog.Logger
}

// notify sends one message of the sd_notify protocol.
func (m serviceManager) notify(message string) {
	if m.socket == "" {
		return
	}
	conn, err := net.Dial("unixgram", m.socket)
	if err == nil {
		defer conn.Close()
		_ = conn.SetWriteDeadline(time.Now().Add(notifyTimeout)) // It fails only once conn is closed.
		_, err = conn.Write([]byte(message))
	}
	if err != nil {
		m.log.Warn("cannot notify the service manager", "error", err)
	}
}

// reportReady tells the manager once the node is ready, unless ctx ends first. So
// "systemctl restart" returns when it is safe to stop the next node.
func (m serviceManager) reportReady(ctx context.Context, n *server.Node) {
	if m.socket == "" {
		return
	}
	m.notify("STATUS=waiting to join the cluster and catch up")
	for !n.Ready() {
		if !wait.Sleep(ctx, readinessPollInterval) {
			return
		}
	}
	m.notify("READY=1\nSTATUS=")
}
