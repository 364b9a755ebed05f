package server

import (
	"github.com/soe-router/soe/console"
)

// startConsole starts the console as an in-process client of the router.
func (n *Node) startConsole(cfg Config) (*console.Console, error) {
	return console.Start(console.Config{
		Node: cfg.Name, AdminKeys: cfg.adminKeys(), ViewerKey: cfg.ViewerKey, ClusterKeys: cfg.clusterKeys(),
		Dialer: n.Dial, Status: member{n.member}.consoleStatus, Logins: n.limiter, Logger: cfg.Logger,
	})
}
