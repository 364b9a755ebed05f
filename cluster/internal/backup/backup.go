// Package backup writes and checks backups, and starts a new cluster from a
// backup (Restore) or from what one node has on its disk (Recover).
//
// Both work on the folder of a stopped node. They build the state, end its
// sessions, and save it as a seed under a new identity (seed.go). The node's next
// start turns the seed into the first snapshot of a cluster of one.
package backup

import (
	"errors"
	"fmt"
	"io"

	"github.com/soe-router/soe/cluster/internal/storage"
	"github.com/soe-router/soe/fsm"
)

// A backup is "SOEBACKUP" Version(1), and then a snapshot with the mailboxes in full.
const (
	magic   = "SOEBACKUP"
	version = 1
)

// A Summary has the fields of cluster.Summary, which explains them.
type Summary struct {
	ClusterID                 string
	Apps, Bans, EndedSessions int
	Messages                  int64
	Replaced                  string
}

// Write writes a backup of a state, to which commands may be applied meanwhile.
func Write(w io.Writer, state *fsm.State) error {
	if _, err := w.Write(append([]byte(magic), version)); err != nil {
		return err
	}
	rest, mail, err := state.Capture()
	if err != nil {
		return err
	}
	defer mail.Close()
	if _, err := io.Copy(w, mail); err != nil {
		return err
	}
	return rest.Write(w)
}

// Check reads a whole backup, and says what restoring it would give.
func Check(backup io.Reader) (Summary, error) {
	state := fsm.New()
	if err := read(backup, state); err != nil {
		return Summary{}, err
	}
	return summarize(state), nil
}

func summarize(state *fsm.State) Summary {
	counts := state.Snapshot().Counts()
	return Summary{Apps: counts.Apps, Bans: counts.Bans, EndedSessions: counts.Sessions, Messages: state.Mail().Messages()}
}

func read(backup io.Reader, state *fsm.State) error {
	header := make([]byte, len(magic)+1)
	_, err := io.ReadFull(backup, header)
	format := header[len(magic)]
	switch {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("read the backup: %w", err)
	case err != nil || string(header[:len(magic)]) != magic || format == 0:
		return fmt.Errorf("the file is %w, or was not made by `soe backup`", fsm.ErrDamaged)
	case format > version:
		return fmt.Errorf("the backup has format %d, this node knows %d: %w", format, version, fsm.ErrNewerFormat)
	}
	if err := storage.ReadSnapshot(backup, state); err != nil {
		return fmt.Errorf("the backup cannot be used: %w", err)
	}
	return nil
}
