package cluster

import (
	"context"
	"io"

	"github.com/soe-router/soe/cluster/internal/backup"
	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/fsm"
)

// A Summary describes a backup, or what Restore or Recover left in a folder.
type Summary struct {
	// ClusterID is the new cluster's. CheckBackup leaves it empty.
	ClusterID string
	// Apps does not count the built-in app. EndedSessions counts the sessions,
	// all of which a restore ends.
	Apps, Bans, EndedSessions int
	// Messages counts those in all mailboxes.
	Messages int64
	// Replaced is where the folder's former log was put, if it had one. It may be deleted.
	Replaced string
}

// Backup writes this node's state. After Verify, that has every acknowledged change.
func (n *Node) Backup(ctx context.Context, w io.Writer) error {
	if n.machine.Applied() == 0 {
		return refusal(fsm.CodeUnavailable, "this node has no state to back up yet")
	}
	return backup.Write(contextWriter{ctx, w}, n.state)
}

// A contextWriter fails its writes once a context has ended.
type contextWriter struct {
	ctx context.Context
	io.Writer
}

func (w contextWriter) Write(b []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.Writer.Write(b)
}

// CheckBackup reads a whole backup, and says what restoring it would give.
func CheckBackup(r io.Reader) (Summary, error) {
	summary, err := backup.Check(r)
	return Summary(summary), err
}

// HasState reports whether a data folder holds a node's state, which Restore would
// replace. Other files, such as a volume's lost+found, do not count.
func HasState(dataDir string) bool { return datadir.HasState(dataDir) }

// Restore makes a data folder the only voter of a new cluster that has a backup's
// state and no sessions. Empty nodes then join it. The node must be stopped. A
// damaged backup is refused before anything changes.
func Restore(dataDir string, r io.Reader) (Summary, error) {
	summary, err := backup.Restore(dataDir, r)
	return Summary(summary), err
}

// Recover is Restore from the folder's own log, for when the quorum is lost for
// good. It keeps every entry there, including those that were never acknowledged.
func Recover(dataDir string) (Summary, error) {
	summary, err := backup.Recover(dataDir)
	return Summary(summary), err
}
