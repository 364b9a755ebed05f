package server

import (
	"github.com/soe-router/soe/console"
)

func (n *Node) startConsole(cfg Config) *console.Console {
	return console.Start(console.Config{
		Node: cfg.Name, AdminKeys: cfg.adminKeys(), ViewerKey: cfg.ViewerKey, ClusterKeys: cfg.clusterKeys(),
		Dialer: n.Dial, Status: member{n.member}.consoleStatus, Logins: n.limiter, Logger: cfg.Logger,
	})
}
