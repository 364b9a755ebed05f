//go:build linux

package rig

import (
	"os/exec"
	"strings"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// AdminConfig returns the configuration of an admin client.
func (c *Cluster) AdminConfig() admin.Config {
	return admin.Config{Seeds: c.Seeds(), Key: c.AdminKey, TLS: c.TLS, Dialer: c.Dial, Timeout: Timeout}
}

// Admin returns an admin client that all callers share. The first call dials it.
func (c *Cluster) Admin() *admin.Client {
	c.t.Helper()
	if c.admin == nil {
		c.admin = c.DialAdmin(c.AdminConfig())
	}
	return c.admin
}

// DialAdmin returns an admin client, which is closed when the test ends.
func (c *Cluster) DialAdmin(cfg admin.Config) *admin.Client {
	c.t.Helper()
	conn, err := admin.Dial(Context(c.t), cfg)
	Must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Conn().Close() })
	return conn
}

// AddApp registers an app that may call what is listed, and returns the configuration of
// its clients.
func (c *Cluster) AddApp(name string, mayCall ...string) client.Config {
	c.t.Helper()
	_, key, err := c.Admin().AddApp(Context(c.t), name, mayCall...)
	Must(c.t, err)
	return client.Config{Seeds: c.Seeds(), App: name, Key: key, TLS: c.TLS, Dialer: c.Dial, Timeout: Timeout}
}

// Login returns a client, which is closed when the test ends.
func (c *Cluster) Login(cfg client.Config) *client.Client {
	c.t.Helper()
	conn, err := client.Dial(Context(c.t), cfg)
	Must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Spawn starts a program in the clients' network namespace. cmd.Env is added to the
// test's own environment.
func (c *Cluster) Spawn(cmd *exec.Cmd) *Process {
	c.t.Helper()
	return start(c.t, c.clientNS, cmd)
}

// Command starts soe with the cluster's seeds and admin key in its environment.
func (c *Cluster) Command(args ...string) *Process {
	c.t.Helper()
	return c.CommandOf(c.options.Binary, args...)
}

// CommandOf is like Command, but starts the given program.
func (c *Cluster) CommandOf(binary string, args ...string) *Process {
	c.t.Helper()
	cmd := exec.Command(binary, args...)
	cmd.Env = []string{"SOE_SEEDS=" + strings.Join(c.Seeds(), ","), "SOE_ADMIN_KEY=" + c.AdminKey, "SOE_TIMEOUT=" + Timeout.String()}
	if c.TLS != nil {
		cmd.Env = append(cmd.Env, "SOE_TLS_CA="+c.CAFile)
	}
	return c.Spawn(cmd)
}

// Run runs a Command to its end, which must have the wanted exit code.
func (c *Cluster) Run(want int, args ...string) (stdout, stderr string) {
	c.t.Helper()
	return c.Command(args...).MustExit(want)
}
