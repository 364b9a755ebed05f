package cli

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// A connection holds the flags that find a cluster and log in to it.
type connection struct {
	seeds    []string
	tls      tlsFiles
	timeout  time.Duration
	app, key string
}

func (n *connection) clusterFlags(flags *pflag.FlagSet) {
	listVar(flags, &n.seeds, "seeds", []string{"127.0.0.1:7420"}, "client addresses of nodes, as host:port or tls://host:port, or gateways as wss://host")
	n.tls.flags(flags)
	spanVar(flags, &n.timeout, "timeout", 10*time.Second, "give up after this long")
}

// appFlags declares the flags of a command that logs in as an app.
func appFlags(flags *pflag.FlagSet) *connection {
	n := &connection{}
	n.clusterFlags(flags)
	flags.StringVar(&n.app, "app", "", "`name` of the app to log in as")
	secretVar(flags, &n.key, "key", "that app's `key`")
	return n
}

// adminFlags declares the flags of a command that logs in with the admin key.
func adminFlags(flags *pflag.FlagSet) *connection {
	n := &connection{}
	n.clusterFlags(flags)
	secretVar(flags, &n.key, "admin-key", "the cluster's admin `key`")
	return n
}

// check refuses settings that cannot work, and returns those for TLS.
func (n *connection) check() (*tls.Config, error) {
	switch {
	case len(n.seeds) == 0:
		return nil, missing("seeds", "the address of a node")
	case n.timeout == 0:
		return nil, usagef("--timeout must be more than 0")
	}
	return n.tls.config()
}

func (n *connection) appConfig(cmd *cobra.Command) (client.Config, error) {
	switch {
	case n.app == "":
		return client.Config{}, hintError{missing("app", "the app to log in as"), `"soe app add NAME" registers one and prints its key.`}
	case n.key == "":
		return client.Config{}, missingSecret("key", fmt.Sprintf("the key of app %q", n.app))
	}
	secure, err := n.check()
	return client.Config{Seeds: n.seeds, App: n.app, Key: n.key, Name: cmd.CommandPath(), Timeout: n.timeout, TLS: secure}, err
}

func (n *connection) adminConfig(cmd *cobra.Command) (admin.Config, error) {
	if n.key == "" {
		return admin.Config{}, missingSecret("admin-key", "the cluster's admin key")
	}
	secure, err := n.check()
	return admin.Config{Seeds: n.seeds, Key: n.key, Name: cmd.CommandPath(), Timeout: n.timeout, TLS: secure}, err
}

// loginHints explain why a dial failed.
func (n *connection) loginHints() hints {
	h := hints{
		client.ErrBadCredentials: "Check --admin-key: it must be the one that the servers were started with.",
		client.ErrUnavailable: fmt.Sprintf(`Check --seeds (%s), and that more than half of the nodes are up. "soe dev" starts a local cluster.`,
			strings.Join(n.seeds, ",")),
	}
	if n.app != "" {
		h[client.ErrBadCredentials] = `Check --app and --key. "soe app list" shows the apps, and "soe app rotate-key" replaces a lost key.`
	}
	return h
}

// login runs dial, and tells a terminal why that takes long if it does.
func login[Config, Result any](ctx context.Context, c *cli, n *connection, dial func(context.Context, Config) (Result, error), cfg Config) (Result, error) {
	show, done := c.progress()
	shown := make(chan struct{})
	notice := time.AfterFunc(time.Second, func() {
		show("Waiting for a leader at %s", escape(strings.Join(n.seeds, ","), ""))
		close(shown)
	})
	result, err := dial(ctx, cfg)
	if !notice.Stop() {
		<-shown
		done()
	}
	return result, n.loginHints().add(err)
}

// loginWithin is login for a command that runs on after the --timeout for it.
func loginWithin[Config, Result any](ctx context.Context, c *cli, n *connection, dial func(context.Context, Config) (Result, error), cfg Config) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	return login(ctx, c, n, dial, cfg)
}

// logout ends the session of a command whose work is done, or has been given up.
// If that fails, the session expires by itself.
func (c *cli) logout(conn *client.Client) {
	ctx, cancel := c.lastly(time.Second)
	defer cancel()
	_ = conn.Shutdown(ctx)
}

// An adminFunc is the body of an admin command. Its context ends at --timeout.
type adminFunc func(ctx context.Context, cluster *admin.Client, args []string) error

// asAdmin gives cmd the admin flags, and makes it log in and run body.
func (c *cli) asAdmin(cmd *cobra.Command, body adminFunc) *cobra.Command {
	n := adminFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := n.adminConfig(cmd)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), n.timeout)
		defer cancel()
		cluster, err := login(ctx, c, n, admin.Dial, cfg)
		if err != nil {
			return err
		}
		defer cluster.Close()
		return hints{
			client.ErrOutcomeUnknown: `"soe audit" shows whether it was.`,
		}.add(body(ctx, cluster, args))
	}
	return cmd
}
