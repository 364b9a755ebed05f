package node

import (
	"slices"

	"github.com/soe-router/soe/internal/console"
)

func (n *Node) startConsole(cfg Config) *console.Console {
	return console.Start(console.Config{
		Node: cfg.Name, AdminKeys: cfg.adminKeys(), ViewerKey: cfg.ViewerKey,
		Dialer: n.dialLocal, Status: member{n.member}.Status, Logins: n.addresses, Logger: cfg.Logger,
	})
}

func (c *Config) adminKeys() []string {
	return slices.DeleteFunc([]string{c.AdminKey, c.AdminKeyPrevious}, func(key string) bool { return key == "" })
}
