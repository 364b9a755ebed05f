package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/appfile"
)

func (c *cli) appApply() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Create and update apps from a YAML or JSON file, all or none",
		Long: `Create and update apps from a YAML or JSON file, all or none:

  apps:
    - name: billing
      split: version=2:5
      mailbox: {attempts: 5, hold_key: true, max_age: 30d}
    - name: shop
      may_call: [billing, "stock/reserve.*", "shop-*"]
      public_key: /9NV3Il13aTo3cl3g7IX5VUhW46JAMbEOzwEJIWE9yQ=

Apps and fields that the file leaves out stay as they are; "split: none" removes a
split. mailbox takes the settings of "soe mailbox set APP", and endpoint_mailbox those
of '*@APP'. A new app without a public_key gets a key, which is printed this once.`,
		Args: argCount(0, 0),
	}
	path := cmd.Flags().StringP("file", "f", "", "the `file` of apps, or - for standard input")
	dryRun := cmd.Flags().Bool("dry-run", false, "show what would change, and change nothing")
	var apps []admin.App
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if *path == "" {
			return missing("file", "the file of apps")
		}
		file, err := c.open(cmd.Context(), *path)
		if err != nil {
			return err
		}
		defer file.Close()
		apps, err = appfile.Read(file)
		if err != nil {
			return usagef("%s: %w", *path, err)
		}
		return nil
	}
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		apply := appfile.Apply
		if *dryRun {
			apply = appfile.Plan
		}
		changes, err := apply(cmd.Context(), cluster, apps)
		if changes == nil {
			return hints{client.ErrTooLarge: "Split the file, or raise --max-payload on the servers."}.add(err)
		}
		hasKeys := slices.ContainsFunc(changes, func(ch appfile.Change) bool { return ch.Key != "" })
		if hasKeys {
			c.makeOutputPrivate()
		}
		err = errors.Join(err, c.print(changes, func(t *table) {
			t.row("NAME", "CHANGE", "KEY")
			for _, change := range changes {
				t.row(change.Name, change.Change, change.Key)
			}
		}))
		if *dryRun {
			c.notef("This was a dry run: nothing was changed.")
		} else if hasKeys {
			c.notef("Keep the keys now. The cluster does not have them, so they cannot be shown again.")
		}
		return err
	})
}

func (c *cli) appExport() *cobra.Command {
	cmd := &cobra.Command{Use: "export", Short: `Print all apps as a file for "soe app apply"; it holds no secret`, Args: argCount(0, 0)}
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		file, err := appfile.Export(cmd.Context(), cluster)
		switch {
		case err != nil:
			return err
		case c.wantsJSON():
			return c.print(file, nil)
		}
		return file.WriteYAML(c.Stdout)
	})
}
