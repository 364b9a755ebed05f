package cli

import (
	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client/admin"
)

func (c *cli) keygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen",
		Short: "Print a new random key",
		Long: `Print a new random key, for --admin-key, --cluster-key or an app. With -o json it
comes with the public_key that "soe app apply" takes. If the output goes to a new
file that every user can read, the file is made readable by its owner alone.`,
		Example: "  soe keygen > admin.key",
		Args:    argCount(0, 0),
		RunE: func(*cobra.Command, []string) error {
			c.makeOutputPrivate()
			key := admin.NewKey()
			return c.print(map[string]any{"key": key, "public_key": admin.PublicKey(key)}, func(t *table) { t.row(key) })
		},
	}
}
