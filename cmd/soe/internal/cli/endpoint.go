package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
)

func (c *cli) endpointCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "endpoint", Short: "Make keys for devices and users, and see who is online"}
	cmd.AddCommand(c.endpointKey(), c.endpointList(), c.endpointShow(), c.endpointKick())
	return cmd
}

// endpointArg accepts one argument, which must be an endpoint's address.
func endpointArg(cmd *cobra.Command, args []string) error {
	if err := argCount(1, 1)(cmd, args); err != nil {
		return err
	}
	if endpoint, _ := names.SplitAddress(args[0]); endpoint == "" {
		// The argument is not repeated, since a stray one may be a key.
		return usagef("name an endpoint as NAME@APP, such as shop-0421@till")
	}
	return names.CheckAddress(args[0])
}

func (c *cli) endpointKey() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key NAME@APP --for DURATION",
		Short: "Print a key that works only for one endpoint",
		Long: `Print a key that works only for one endpoint, until it expires. It is made from
the app's key, without a cluster, so a wrong --key shows only at the login.`,
		Example: `  soe endpoint key shop-0421@till --app till --key-file till.key --for 90d > shop.key
  soe endpoint key ada@example.com@chat --app chat --key-file chat.key --for 1h --several --may-call rooms`,
		Args: endpointArg,
	}
	var (
		app, appKey string
		length      time.Duration
		spec        client.KeySpec
	)
	flags := cmd.Flags()
	flags.StringVar(&app, "app", "", "`name` of the app whose key --key is, which must be the address's")
	secretVar(flags, &appKey, "key", "that app's `key`")
	durationVar(flags, &length, "for", 0, "how long the key works")
	mayCallVar(flags, &spec.MayCall, "may-call", "narrow what the app may call to these entries; '' allows no call")
	flags.BoolVar(&spec.Several, "several", false, "allow several logins at once, in place of the newer replacing the older")
	flags.BoolVar(&spec.List, "list", false, "let the endpoint list and watch others, and broadcast to *@APP")
	commandLineOnly(flags, "may-call", "several", "list")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		_, owner := names.SplitAddress(args[0])
		switch {
		case appKey == "":
			return missingSecret("key", "the key of app "+excerpt.Quote(owner))
		case app != "" && app != owner && !endpointkey.Is(appKey):
			return hintError{
				usagef("--app is %s, and only the key of %q can make one for %s", excerpt.Quote(app), owner, args[0]),
				"Pass --app " + owner + " with that app's key. SOE_APP and SOE_KEY count too.",
			}
		case length == 0:
			return usagef("say how long the key works, as with --for 90d")
		}
		spec.Address, spec.Expires = args[0], time.Now().Add(length+time.Second-1).Truncate(time.Second).UTC()
		key, err := client.NewEndpointKey(appKey, spec)
		if err != nil {
			return err
		}
		c.makeOutputPrivate()
		return c.print(map[string]any{"address": spec.Address, "key": key, "expires": spec.Expires}, func(t *table) { t.row(key) })
	}
	return cmd
}

func (c *cli) endpointKick() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kick NAME@APP",
		Short: "End an endpoint's sessions; it may log in again, unless it is banned",
		Args:  endpointArg,
	}
	return c.asAdmin(cmd, func(ctx context.Context, cluster *admin.Client, args []string) error {
		if err := cluster.KickEndpoint(ctx, args[0]); err != nil {
			_, app := names.SplitAddress(args[0])
			return hints{client.ErrNotFound: `"soe endpoint list ` + app + `" shows who is online.`}.add(err)
		}
		return c.printDone(map[string]string{"kicked": args[0]}, "Ended the sessions of %s.", args[0])
	})
}
