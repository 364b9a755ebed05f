package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

var nodeHints = hints{
	client.ErrNotFound: `"soe status" shows the nodes.`,
	client.ErrConflict: `"soe status" shows which nodes are alive and vote.`,
}

func (c *cli) nodeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "node", Short: "Move the leadership, or remove a node"}
	yes := yesFlag(cmd.PersistentFlags())
	cmd.AddCommand(c.nodeTransfer(), c.nodeRemove(yes))
	return cmd
}

func (c *cli) nodeTransfer() *cobra.Command {
	cmd := &cobra.Command{Use: "transfer [NODE]", Short: "Hand the leadership to a node, or to the fittest", Args: argCount(0, 1)}
	return c.asAdmin(cmd, func(ctx context.Context, cluster *admin.Client, args []string) error {
		leader, err := cluster.Transfer(ctx, optional(args, 0, ""))
		if err != nil {
			return nodeHints.add(err)
		}
		return c.printDone(map[string]string{"leader": leader}, "%s is the leader.", leader)
	})
}

func (c *cli) nodeRemove(yes *bool) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NODE",
		Short: "Take a node out of the cluster for good",
		Long: `Take a node out of the cluster, so that it no longer counts toward the quorum.
Stop it first. A removal that would leave too few live voters is refused.`,
		Args: argCount(1, 1),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			return c.confirm(cmd.Context(), *yes, fmt.Sprintf("Remove node %q from the cluster?", args[0]))
		},
	}
	return c.asAdmin(cmd, func(ctx context.Context, cluster *admin.Client, args []string) error {
		if err := cluster.RemoveNode(ctx, args[0]); err != nil {
			return nodeHints.add(err)
		}
		return c.printDone(map[string]string{"removed": args[0]}, "Removed node %s.", args[0])
	})
}
