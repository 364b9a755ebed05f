package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
)

// presenceFlags are those of a command that an admin can run, and so can any app that may
// call the endpoints.
type presenceFlags struct {
	*connFlags
	adminKey string
}

func newPresenceFlags(cmd *cobra.Command) *presenceFlags {
	f := &presenceFlags{connFlags: appFlags(cmd.Flags())}
	secretVar(cmd.Flags(), &f.adminKey, "admin-key", "the cluster's admin `key`, which is used in place of --app and --key")
	return f
}

// dialForPresence logs in as an admin if there is an admin key, and otherwise as an app, for
// which cluster is nil. An app's key on the command line wins over an admin key from elsewhere.
func (c *cli) dialForPresence(cmd *cobra.Command, f *presenceFlags, onState func(client.Status)) (conn *client.Client, cluster *admin.Client, err error) {
	if f.adminKey == "" && f.key == "" {
		return nil, nil, usagef("a key is missing: pass --admin-key, or --app and --key of an app that may call the endpoints")
	}
	if f.adminKey == "" || wasTyped(cmd.Flags(), "key") && !wasTyped(cmd.Flags(), "admin-key") {
		cfg, err := f.appConfig(cmd)
		if err != nil {
			return nil, nil, err
		}
		cfg.OnState = onState
		conn, err = loginWithTimeout(cmd.Context(), c, f.connFlags, client.Dial, cfg)
		return conn, nil, err
	}
	f.app, f.key = "", f.adminKey
	cfg, err := f.adminConfig(cmd)
	if err != nil {
		return nil, nil, err
	}
	cfg.OnState = onState
	cluster, err = loginWithTimeout(cmd.Context(), c, f.connFlags, admin.Dial, cfg)
	if err != nil {
		return nil, nil, err
	}
	return cluster.Conn(), cluster, nil
}

var presenceHints = hints{
	client.ErrNotFound:      `"soe app list" shows the apps.`,
	client.ErrNotAuthorized: `The app's may_call must cover the endpoints' app, and an endpoint's key must have been made with --list.`,
}

// A presenceRow is a client.Presence with the names that it has in JSON.
type presenceRow struct {
	Name     string    `json:"name"`
	Online   bool      `json:"online"`
	Since    time.Time `json:"since,omitzero"`
	Revision uint64    `json:"revision"`
}

func (p presenceRow) state() string {
	if p.Online {
		return "online"
	}
	return "offline"
}

func presenceTable(rows ...presenceRow) func(*table) {
	return func(t *table) {
		t.row("NAME", "STATE", "SINCE")
		for _, p := range rows {
			t.row(p.Name, p.state(), p.Since)
		}
	}
}

func (c *cli) endpointShow() *cobra.Command {
	cmd := &cobra.Command{Use: "show NAME@APP", Short: "Show whether an endpoint is online, or when it was last seen", Args: endpointArg}
	f := newPresenceFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		conn, _, err := c.dialForPresence(cmd, f, nil)
		if err != nil {
			return err
		}
		defer c.logout(conn)
		p, err := conn.Presence(cmd.Context(), args[0])
		if err != nil {
			return presenceHints.add(err)
		}
		return c.print(presenceRow(p), presenceTable(presenceRow(p)))
	}
	return cmd
}

func (c *cli) endpointList() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list APP",
		Short: "List an app's endpoints, and watch them come and go",
		Long: `List an app's endpoints, each with the time since which it has been online or
offline. It takes the admin key, or that of any app that may call them.

With --watch, it then prints each change until Ctrl-C, in order and through any
failover. With -o json each endpoint and each change is then one line.`,
		Example: `  soe endpoint list till --watch
  soe endpoint list till --online --prefix shop-04`,
		Args: argCount(1, 1),
	}
	f, flags := newPresenceFlags(cmd), cmd.Flags()
	var query client.EndpointQuery
	flags.StringVar(&query.Prefix, "prefix", "", "only those whose name starts with this `text`")
	flags.BoolVar(&query.OnlineOnly, "online", false, "list only those that are online; --watch still shows departures")
	watch := flags.Bool("watch", false, "go on to print each change")
	details := flags.Bool("details", false, "add each one's node, address, backlog and key's expiry; needs the admin key")
	commandLineOnly(flags, "prefix", "online", "watch", "details")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, app := cmd.Context(), args[0]
		switch {
		case strings.Contains(app, "@"):
			return hintError{usagef("name an app, without an endpoint"), `"soe endpoint show NAME@APP" looks one endpoint up.`}
		case *details && *watch:
			return usagef("--details cannot go with --watch")
		case *details && f.adminKey == "":
			return missingSecret("admin-key", "the admin key, which --details needs,")
		}
		if err := names.CheckApp(app); err != nil {
			return usageError{err}
		}
		conn, cluster, err := c.dialForPresence(cmd, f, c.noteDisconnected)
		if err != nil {
			return err
		}
		defer c.logout(conn)
		switch {
		case *details:
			err = c.listEndpointDetails(ctx, cluster, app, query)
		case *watch:
			err = c.watchEndpoints(ctx, conn, app, query)
		default:
			err = c.listEndpoints(ctx, conn, app, query)
		}
		return presenceHints.add(err)
	}
	return cmd
}

// readEndpoints reads all pages, and returns the revision of the first.
func readEndpoints(ctx context.Context, conn *client.Client, app string, query client.EndpointQuery) (rows []presenceRow, revision uint64, err error) {
	rows = []presenceRow{}
	for {
		page, err := conn.ListEndpoints(ctx, app, query)
		if err != nil {
			return nil, 0, err
		}
		if query.After == "" {
			revision = page.Revision
		}
		for _, p := range page.Endpoints {
			rows = append(rows, presenceRow(p))
		}
		if page.After == "" {
			return rows, revision, nil
		}
		query.After = page.After
	}
}

func (c *cli) listEndpoints(ctx context.Context, conn *client.Client, app string, query client.EndpointQuery) error {
	rows, _, err := readEndpoints(ctx, conn, app, query)
	if err != nil {
		return err
	}
	return c.print(rows, presenceTable(rows...))
}

// watchEndpoints prints the list and then its changes, until ctx ends.
func (c *cli) watchEndpoints(ctx context.Context, conn *client.Client, app string, query client.EndpointQuery) error {
	for {
		err := c.listAndFollow(ctx, conn, app, query)
		switch {
		case ctx.Err() != nil:
			return nil
		case !errors.Is(err, client.ErrRevisionGone):
			return err
		}
		c.notef("Some changes were missed, so the whole list follows again.")
	}
}

// listAndFollow prints a line for each endpoint and then for each change. It ends only with an error.
func (c *cli) listAndFollow(ctx context.Context, conn *client.Client, app string, query client.EndpointQuery) error {
	show := func(p presenceRow) error {
		return c.printLine(p, fmt.Sprintf("%s  %-7s  %s", cellText(p.Since), p.state(), p.Name))
	}
	rows, revision, err := readEndpoints(ctx, conn, app, query)
	if err != nil {
		return err
	}
	// Later pages already show some of the changes that follow the first page's revision.
	shown := map[string]uint64{}
	for _, p := range rows {
		if p.Revision > revision {
			shown[p.Name] = p.Revision
		}
		if err := show(p); err != nil {
			return err
		}
	}
	c.notef("Watching the endpoints of %s.", app)
	for p, err := range conn.WatchEndpoints(ctx, app, revision) {
		if err == nil && p.Revision > shown[p.Name] && strings.HasPrefix(p.Name, query.Prefix) {
			err = show(presenceRow(p))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *cli) listEndpointDetails(ctx context.Context, cluster *admin.Client, app string, q client.EndpointQuery) error {
	query, endpoints := admin.EndpointQuery{App: app, Search: q.Prefix}, []admin.Endpoint{}
	if q.OnlineOnly {
		query.State = "online"
	}
	for more := true; more; more = query.After != "" {
		page, err := cluster.Endpoints(ctx, query)
		if err != nil {
			return err
		}
		for _, e := range page.Endpoints {
			if strings.HasPrefix(e.Name, q.Prefix) {
				endpoints = append(endpoints, e)
			}
		}
		query.After = page.After
	}
	return c.print(endpoints, func(t *table) {
		t.row("NAME", "STATE", "LAST SEEN", "LOGINS", "NODE", "ADDRESS", "WAITING", "PARKED", "BANNED", "KEY EXPIRES", "SERVICES")
		for _, e := range endpoints {
			t.row(e.Name, e.State, e.LastSeen, e.Sessions, e.Node, e.Address, e.Waiting, e.Parked, e.Banned, e.KeyExpires, servicesText(e.Services))
		}
	})
}
