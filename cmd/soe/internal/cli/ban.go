package cli

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/banedit"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/plural"
)

func (c *cli) banCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ban", Short: "Shut out an app, an endpoint or a range of addresses"}
	cmd.AddCommand(c.banAdd(), c.banRemove(), c.banList())
	return cmd
}

// banTarget declares the flags that name a ban.
func banTarget(cmd *cobra.Command) *admin.Ban {
	ban := &admin.Ban{}
	cmd.Flags().StringVar(&ban.App, "app", "", "the app with this `name`, or the endpoint NAME@APP; SOE_APP is not read")
	cmd.Flags().StringVar(&ban.CIDR, "cidr", "", "an address, or a `range` such as 192.0.2.0/24")
	commandLineOnly(cmd.Flags(), "app")
	cmd.Args = argCount(0, 0)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if (ban.App == "") == (ban.CIDR == "") {
			return usagef("name either an app with --app or addresses with --cidr")
		}
		return nil
	}
	return ban
}

func (c *cli) banAdd() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add (--app NAME | --cidr RANGE)",
		Short: "Add a ban, and cut the sessions that it covers",
		Example: `  soe ban add --app crawler --for 2h --reason 'floods search'
  soe ban add --app shop-0421@till`,
	}
	ban := banTarget(cmd)
	var length time.Duration
	durationVar(cmd.Flags(), &length, "for", 0, "lift the ban after this long (default: never)")
	cmd.Flags().StringVar(&ban.Reason, "reason", "", "`text` that says why")
	yes := yesFlag(cmd.Flags())
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		ctx := cmd.Context()
		if length > 0 {
			ban.Expires = time.Now().Add(length)
		}
		keepReason := !cmd.Flags().Changed("reason")
		err := c.addBan(ctx, cluster, *ban, keepReason, *yes)
		for errors.Is(err, client.ErrConflict) { // another admin came first
			err = c.addBan(ctx, cluster, *ban, keepReason, *yes)
		}
		if err != nil {
			return err
		}
		c.noteMissingApp(ctx, cluster, ban.App)
		// The ban is stored, so failing to list the bans must not fail the command.
		bans, _ := cluster.Bans(ctx)
		return c.printBans(bans)
	})
}

// addBan replaces any ban of the same target, and with keepReason takes over its reason. It
// warns if it shortens that ban or changes its reason, and on a terminal asks first.
func (c *cli) addBan(ctx context.Context, cluster *admin.Client, ban admin.Ban, keepReason, yes bool) error {
	target, err := banedit.ParseTarget(ban.App, ban.CIDR)
	if err != nil {
		return err
	}
	bans, err := cluster.Bans(ctx)
	// An older leader cannot send a long list.
	if err != nil && !errors.Is(err, client.ErrTooLarge) {
		return err
	}
	old := target.Find(bans)
	if old != nil {
		if keepReason {
			ban.Reason = cmp.Or(ban.Reason, old.Reason) // the environment may have given one
		}
		shortens := !ban.Expires.IsZero() && (old.Expires.IsZero() || ban.Expires.Before(old.Expires))
		if shortens || old.Reason != "" && ban.Reason != old.Reason {
			c.notef("Warning: %s. The new ban replaces that one.", banedit.Describe(*old))
			if err := c.confirm(ctx, yes, "Go on?"); err != nil {
				return err
			}
		}
	}
	return banedit.Swap(ctx, cluster, old, &ban)
}

// noteMissingApp warns of a ban that shuts nobody out. Unlike the console, the command
// allows one, since a script may ban an app before it adds it.
func (c *cli) noteMissingApp(ctx context.Context, cluster *admin.Client, address string) {
	_, app := names.SplitAddress(address)
	if app == "" {
		return
	}
	if _, err := cluster.App(ctx, app); !errors.Is(err, client.ErrNotFound) {
		return
	}
	c.notef("Warning: there is no app %q. The ban applies if one is added.", app)
	if _, err := netip.ParseAddr(address); err == nil {
		c.notef("To ban that address, use --cidr.")
	}
}

// noteOtherBans tells which of the bans still shut out clients of one that has been lifted.
func (c *cli) noteOtherBans(ctx context.Context, cluster *admin.Client, lifted admin.Ban, bans []admin.Ban) {
	target, err := banedit.ParseTarget(lifted.App, lifted.CIDR)
	if err != nil {
		return
	}
	// This is only a hint, so an error just leaves it out.
	if others, _, _ := target.Others(ctx, cluster, bans); len(others) > 0 {
		c.notef("Some or all of its clients stay shut out by %s: %s.", plural.Count(len(others), "other ban"), banedit.Describe(others[0]))
	}
}

func (c *cli) banRemove() *cobra.Command {
	cmd := &cobra.Command{Use: "remove (--app NAME | --cidr RANGE)", Short: "Lift a ban"}
	ban := banTarget(cmd)
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		ctx := cmd.Context()
		before, err := cluster.Bans(ctx)
		// An older leader cannot send a long list, and lifting bans is the way out of that.
		if err != nil && !errors.Is(err, client.ErrTooLarge) {
			return err
		}
		after, err := cluster.RemoveBans(ctx, *ban)
		if err != nil {
			return err
		}
		// The cluster does not treat removing an absent ban as an error, so the lists
		// are compared.
		if before != nil && after != nil && slices.EqualFunc(before, after, func(a, b admin.Ban) bool { return a.App == b.App && a.CIDR == b.CIDR }) {
			return hintError{
				client.Errorf(client.ErrNotFound, "there is no ban of %s", excerpt.Quote(cmp.Or(ban.App, ban.CIDR))),
				`"soe ban list" shows the bans. A range is lifted whole, as it was added.`,
			}
		}
		c.noteOtherBans(ctx, cluster, *ban, after)
		return c.printBans(after)
	})
}

func (c *cli) banList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the bans", Args: argCount(0, 0)}
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		bans, err := cluster.Bans(cmd.Context())
		if err != nil {
			return err
		}
		return c.printBans(bans)
	})
}

// printBans takes nil for a list that could not be read after a change.
func (c *cli) printBans(bans []admin.Ban) error {
	if bans == nil {
		c.notef(`The change was made, but the bans could not be read. "soe ban list" shows them.`)
		return nil
	}
	return c.print(bans, func(t *table) {
		if len(bans) == 0 {
			c.notef("There are no bans.")
			return
		}
		t.row("APP", "CIDR", "EXPIRES", "REASON")
		for _, ban := range bans {
			t.row(ban.App, ban.CIDR, cmp.Or(cellText(ban.Expires), "never"), ban.Reason)
		}
	})
}
