package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/logstore"
	"github.com/soe-router/soe/cluster/internal/mailstore"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

const (
	// A backup is "SOEBACKUP" Version(1) and a snapshot with the mailboxes in full.
	backupMagic  = "SOEBACKUP"
	backupFormat = 1
	// seedFile is a restored state that waits for the node's next start, when
	// its name and address are known.
	seedFile = "restored.state"
	// stagingFolder has the mailboxes of a restore until they are known to be whole.
	stagingFolder = "restoring"
)

// A Summary describes a backup, or what Restore or Recover left in a folder.
type Summary struct {
	// ClusterID is the new cluster's. CheckBackup leaves it empty.
	ClusterID string
	// Apps does not count the built-in one.
	Apps, Bans, EndedSessions int
	// Messages counts those in all mailboxes.
	Messages int64
	// Replaced is where the folder's former log was put, if it had one. It may be deleted.
	Replaced string
}

// Backup writes this node's state. After Verify, that has every acknowledged change.
func (n *Node) Backup(ctx context.Context, w io.Writer) error {
	if n.machine.applied.Load() == 0 {
		return refusal(fsm.CodeUnavailable, "this node has no state to back up yet")
	}
	w = contextWriter{ctx, w}
	if _, err := w.Write(append([]byte(backupMagic), backupFormat)); err != nil {
		return err
	}
	rest, mail, err := n.machine.state.Capture()
	if err != nil {
		return err
	}
	defer mail.Close()
	if _, err := io.Copy(w, mail); err != nil {
		return err
	}
	return rest.Write(w)
}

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
func CheckBackup(backup io.Reader) (Summary, error) {
	state := fsm.New()
	if err := readBackup(backup, state); err != nil {
		return Summary{}, err
	}
	return summarize(state), nil
}

func summarize(state *fsm.State) Summary {
	counts := state.Counts()
	return Summary{Apps: counts.Apps, Bans: counts.Bans, EndedSessions: counts.Sessions, Messages: state.Mail().Messages()}
}

func readBackup(backup io.Reader, state *fsm.State) error {
	header := make([]byte, len(backupMagic)+1)
	switch _, err := io.ReadFull(backup, header); {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("read the backup: %w", err)
	case err != nil || string(header[:len(backupMagic)]) != backupMagic || header[len(backupMagic)] == 0:
		return fmt.Errorf("the file is %w, or was not made by `soe backup`", ErrDamaged)
	case header[len(backupMagic)] > backupFormat:
		return fmt.Errorf("the backup has format %d, this node knows %d: %w", header[len(backupMagic)], backupFormat, fsm.ErrNewerFormat)
	}
	if err := readSnapshot(backup, state); err != nil {
		return fmt.Errorf("the backup cannot be used: %w", err)
	}
	return nil
}

// Restore makes a data folder the only voter of a new cluster that has the
// backup's state and no sessions. Empty nodes then join it. The node must be
// stopped. A damaged backup is refused before anything changes.
func Restore(dataDir string, backup io.Reader) (Summary, error) {
	if err := checkAhead(backup); err != nil {
		return Summary{}, err
	}
	f, err := lockFolder(dataDir)
	if err != nil {
		return Summary{}, err
	}
	defer f.Close()
	staged, discard, err := stage(f)
	if err != nil {
		return Summary{}, err
	}
	defer discard()
	state := fsm.New()
	state.UseMail(staged)
	if err := readBackup(backup, state); err != nil {
		return Summary{}, err
	}
	return reseed(f, state, "cluster.restore")
}

// checkAhead spares the folder even a staged copy of a damaged backup, if the
// backup can be read twice.
func checkAhead(backup io.Reader) error {
	file, ok := backup.(io.Seeker)
	if !ok {
		return nil
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil // a pipe
	}
	if _, err = CheckBackup(backup); err == nil {
		_, err = file.Seek(start, io.SeekStart)
	}
	return err
}

// stage returns empty mailboxes for reseed, which belong to no identity yet.
func stage(f *datadir.Dir) (_ *mailbox.State, discard func(), err error) {
	dir := filepath.Join(f.Path, stagingFolder)
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return nil, nil, err
	}
	staged, err := mailstore.Open(dir, mailstore.Options{})
	return staged, func() { staged.Close(); os.RemoveAll(dir) }, err
}

// moveMail lets a state go on with a copy of its mailboxes.
func moveMail(state *fsm.State, to *mailbox.State) error {
	export, err := state.Mail().Export()
	if err != nil {
		return err
	}
	defer export.Close()
	state.UseMail(to)
	return to.Import(export)
}

// Recover is Restore from the folder's own log, for when the quorum is lost for
// good. It keeps every entry there, those never acknowledged too.
func Recover(dataDir string) (Summary, error) {
	nothing := fmt.Errorf("data folder %s holds no cluster to recover; check --data-dir", dataDir)
	if _, err := os.Stat(filepath.Join(dataDir, datadir.IdentityFile)); errors.Is(err, fs.ErrNotExist) {
		return Summary{}, nothing
	}
	f, err := lockFolder(dataDir)
	if err != nil {
		return Summary{}, err
	}
	defer f.Close()
	id, err := f.ReadIdentity()
	if err != nil {
		return Summary{}, err
	}
	if id.Cluster == "" {
		return Summary{}, nothing
	}
	if err := f.Migrate(id, offline().log); err != nil {
		return Summary{}, err
	}
	staged, discard, err := stage(f)
	if err != nil {
		return Summary{}, err
	}
	defer discard()
	state := fsm.New()
	s, snapshotIndex, err := openStore(f, id, state, offline())
	if err != nil {
		return Summary{}, err
	}
	if snapshotIndex == 0 {
		_, err = readSeed(f.StorePath(id.ID), state)
	}
	if err == nil {
		err = moveMail(state, staged)
	}
	if err == nil {
		err = s.eachEntry(snapshotIndex, func(entry *raft.Log) error {
			if entry.Type == raft.LogCommand {
				if _, err := state.Apply(entry.Index, entry.Term, entry.Data); !isRefusal(err) {
					return err
				}
			}
			return nil
		})
	}
	if err := errors.Join(err, s.Close()); err != nil {
		return Summary{}, f.Unusable(err)
	}
	if index, _ := state.Hash(); index == 0 {
		return Summary{}, nothing
	} else if index < staged.Index() {
		return Summary{}, fmt.Errorf("data folder %s is of a node that had not caught up, and has only part of the state; recover another node, or run `soe restore`", dataDir)
	}
	return reseed(f, state, "cluster.recover")
}

func offline() storeOptions {
	return storeOptions{closing: context.Background(), log: slog.New(slog.DiscardHandler)}
}

// reseed gives the folder a new identity and cluster. Until the identity is
// written, the old one is whole.
func reseed(f *datadir.Dir, state *fsm.State, action string) (Summary, error) {
	summary := summarize(state)
	summary.ClusterID = datadir.NewID()
	end := &fsm.EndSessions{Reason: fsm.ReasonExpired}
	for session := range state.Snapshot().Sessions() {
		end.IDs = append(end.IDs, session.ID)
	}
	for _, command := range []fsm.Command{{EndSessions: end}, {At: time.Now(), Note: &fsm.Note{Action: action, Target: summary.ClusterID}}} {
		index, _ := state.Hash()
		data, err := fsm.Encode(command)
		if err == nil {
			_, err = state.Apply(index+1, 0, data)
		}
		if err != nil {
			return Summary{}, err
		}
	}

	id := datadir.Identity{ID: datadir.NewID()}
	s, _, err := openStore(f, id, fsm.New(), offline())
	if err == nil {
		err = errors.Join(s.Close(), state.Mail().Flush(), state.Mail().Close())
	}
	if err == nil {
		err = os.Rename(filepath.Join(f.Path, stagingFolder, mailstore.FileName), filepath.Join(f.StorePath(id.ID), mailstore.FileName))
	}
	if err == nil {
		err = datadir.WriteFile(filepath.Join(f.StorePath(id.ID), seedFile), func(w io.Writer) error {
			return writeSnapshot(w, state.Mail(), state.Mail().Index(), state.Snapshot())
		})
	}
	if err != nil {
		os.RemoveAll(f.StorePath(id.ID))
		return Summary{}, err
	}
	id.Cluster = summary.ClusterID
	if err := f.WriteIdentity(id); err != nil {
		return Summary{}, err
	}
	summary.Replaced = f.RetireStores(id.ID)
	return summary, nil
}

func readSeed(dir string, state *fsm.State) (found bool, err error) {
	seed, err := os.Open(filepath.Join(dir, seedFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer seed.Close()
	return true, readSnapshot(seed, state)
}

// plantSeed turns a restored state into the first snapshot of a cluster whose
// only voter is this node. It returns the index of the store's snapshot.
func (n *Node) plantSeed(snapshotIndex uint64) (uint64, error) {
	dir, state := n.folder.StorePath(n.identity.Load().ID), n.machine.state
	if snapshotIndex == 0 {
		if found, err := readSeed(dir, state); err != nil {
			return 0, n.folder.Unusable(err)
		} else if !found {
			return 0, nil
		}
		// Terms go on from the old cluster's, so the state's never goes back.
		term := state.Snapshot().Term() + 1
		snapshotIndex, _ = state.Hash()
		if err := n.store.Store.SetUint64([]byte(logstore.KeyTerm), term); err != nil {
			return 0, err
		}
		if err := n.store.createSnapshot(snapshotIndex, term, raft.Configuration{Servers: []raft.Server{n.server()}}, state); err != nil {
			return 0, err
		}
	}
	return snapshotIndex, os.RemoveAll(filepath.Join(dir, seedFile))
}
