package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/cmd/soe/internal/backupfile"
	"github.com/soe-router/soe/internal/plural"
)

func (c *cli) backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the state of a running cluster",
		Long: `Save the state of a running cluster, for "soe restore". FILE is written only once
the backup is whole and has been checked. Use - for standard output.`,
		Args: argCount(1, 1),
	}
	yes := yesFlag(cmd.Flags())
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "-" && isTerminal(c.Stdout) {
			return usagef("a backup is binary; redirect standard output, or name a file")
		}
		if info, err := os.Stat(args[0]); err == nil && info.Mode().IsRegular() {
			return c.confirm(cmd.Context(), *yes, fmt.Sprintf("Replace %s?", args[0]))
		}
		return nil
	}
	return c.asAdmin(cmd, func(_ context.Context, conn *admin.Client, args []string) error {
		ctx := cmd.Context() // A backup can be large, so --timeout bounds each chunk and not the whole.
		if args[0] == "-" {
			c.makeOutputPrivate() // A backup holds messages in the clear.
			_, err := backupfile.Stream(ctx, conn.Backup, c.Stdout)
			return err
		}
		show, erase := c.progress()
		saved, err := backupfile.Save(ctx, func(ctx context.Context, w io.Writer) (int64, error) {
			return conn.Backup(ctx, &progressWriter{Writer: w, show: show})
		}, args[0])
		erase()
		if err != nil {
			return err
		}
		return c.printDone(map[string]any{"file": args[0], "bytes": saved.Bytes, "apps": saved.Apps, "bans": saved.Bans, "messages": saved.Messages},
			"Saved and checked %s: %s, %d bytes.", args[0], describeContents(saved.Summary), saved.Bytes)
	})
}

// A progressWriter shows how much has been written.
type progressWriter struct {
	io.Writer
	show  func(string, ...any)
	total int
}

func (w *progressWriter) Write(p []byte) (int, error) {
	w.total += len(p)
	w.show("%d KiB", w.total>>10)
	return w.Writer.Write(p)
}

func describeContents(s cluster.Summary) string {
	if s.Messages > 0 {
		return plural.Count(s.Apps, "app") + ", " + plural.Count(s.Bans, "ban") + " and " + plural.Count(int(s.Messages), "message")
	}
	return plural.Count(s.Apps, "app") + " and " + plural.Count(s.Bans, "ban")
}

func (c *cli) restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Start a new cluster from a backup, in a stopped node's data folder",
		Long: `Fill a stopped node's data folder from a backup. The node then starts as the only
member of a new cluster, and others join it with empty data folders. A damaged
backup is refused before anything changes. Use - for standard input.

Keys that were revoked after the backup was made work again, removed apps come back,
and later bans are gone. Make those changes again before clients can connect.`,
		Args: argCount(1, 1),
	}
	var dir string
	dataDirFlag(cmd.Flags(), &dir)
	yes := yesFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		backup, err := c.open(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		defer backup.Close()
		if cluster.HasState(dir) {
			if err := c.requireConfirmation(cmd.Context(), *yes, fmt.Sprintf("this replaces the state in %s with the backup's", dir)); err != nil {
				return err
			}
		}
		summary, err := cluster.Restore(dir, backup)
		if err == nil {
			c.notef("Warning: keys that were revoked after the backup was made work again, removed apps are back, and later bans are gone. Make those changes again.")
		}
		return c.printNewCluster("Restored", dir, summary, err)
	}
	return cmd
}

func (c *cli) recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Start a new cluster from one stopped node, when the quorum is lost for good",
		Long: `Make a stopped node the only member of a new cluster that has its state. Use it
only when most nodes are gone for good: changes that this node had not received
are lost. Others then join it with empty data folders.`,
		Args: argCount(0, 0),
	}
	var dir string
	dataDirFlag(cmd.Flags(), &dir)
	yes := yesFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		warning := fmt.Sprintf("this takes the node in %s out of its cluster for good, and changes that it had not received are lost", dir)
		if err := c.requireConfirmation(cmd.Context(), *yes, warning); err != nil {
			return err
		}
		summary, err := cluster.Recover(dir)
		return c.printNewCluster("Recovered", dir, summary, err)
	}
	return cmd
}

// printNewCluster reports the outcome of "soe restore" or "soe recover".
func (c *cli) printNewCluster(verb, dir string, s cluster.Summary, err error) error {
	if errors.Is(err, cluster.ErrLocked) {
		return hintError{flagNamesError{err}, "Stop the server that uses this folder first."}
	} else if err != nil {
		return flagNamesError{err}
	}
	return c.print(map[string]any{"cluster": s.ClusterID, "apps": s.Apps, "bans": s.Bans, "messages": s.Messages, "ended_sessions": s.EndedSessions, "replaced": s.Replaced}, func(*table) {
		c.notef("%s %s in %s, as the new cluster %s.", verb, describeContents(s), dir, s.ClusterID)
		if s.Replaced != "" {
			c.notef("The former state is in %s, which you may delete.", s.Replaced)
		}
		c.notef("Start this node first, then the others with empty data folders. Clients log in again by themselves.")
	})
}
