package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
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
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		ctx := cmd.Context()
		if length > 0 {
			ban.Expires = time.Now().Add(length)
		}
		bans, err := cluster.AddBans(ctx, *ban)
		if err != nil {
			return err
		}
		if _, app := names.SplitAddress(ban.App); app != "" {
			if _, err := cluster.App(ctx, app); errors.Is(err, client.ErrNotFound) {
				c.notef("Warning: there is no app %q. The ban applies if one is added.", app)
			}
		}
		return c.printBans(bans)
	})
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
