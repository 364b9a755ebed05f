package server

import (
	"slices"

	"github.com/soe-router/soe/console"
)

func (n *Node) startConsole(cfg Config) *console.Console {
	return console.Start(console.Config{
		Node: cfg.Name, AdminKeys: cfg.adminKeys(), ViewerKey: cfg.ViewerKey, ClusterKeys: keysGiven(cfg.ClusterKey, cfg.ClusterKeyPrevious),
		Dialer: n.dialLocal, Status: member{n.member}.Status, Logins: n.addresses, Logger: cfg.Logger,
	})
}

func (c *Config) adminKeys() []string { return keysGiven(c.AdminKey, c.AdminKeyPrevious) }

func keysGiven(keys ...string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" })
}
