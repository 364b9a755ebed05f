package backup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/storage"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

// Restore gives a data folder the state of a backup. It does not read what the
// folder held before, so that may be damaged or of any format.
func Restore(dataDir string, backup io.Reader) (Summary, error) {
	if err := checkIfSeekable(backup); err != nil {
		return Summary{}, err
	}
	dir, err := datadir.Lock(dataDir)
	if err != nil {
		return Summary{}, err
	}
	defer dir.Close()
	staged, discard, err := stageMailboxes(dir)
	if err != nil {
		return Summary{}, err
	}
	defer discard()
	state := fsm.New()
	state.UseMail(staged)
	if err := read(backup, state); err != nil {
		return Summary{}, err
	}
	return startNewCluster(dir, state, "cluster.restore")
}

// checkIfSeekable checks a backup that can be read twice, and rewinds it. A
// damaged one then does not even cause the folder to be created.
func checkIfSeekable(backup io.Reader) error {
	file, ok := backup.(io.Seeker)
	if !ok {
		return nil
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil // The file is a pipe.
	}
	if _, err := Check(backup); err != nil {
		return err
	}
	_, err = file.Seek(start, io.SeekStart)
	return err
}

// Recover is Restore from the folder's own snapshot and log.
func Recover(dataDir string) (Summary, error) {
	errNoCluster := fmt.Errorf("data folder %s holds no cluster to recover; check Config.DataDir", dataDir)
	// Look before locking, which would create a folder whose name was mistyped.
	if _, err := os.Stat(filepath.Join(dataDir, datadir.IdentityFile)); errors.Is(err, fs.ErrNotExist) {
		return Summary{}, errNoCluster
	}
	dir, err := datadir.Lock(dataDir)
	if err != nil {
		return Summary{}, err
	}
	defer dir.Close()
	id, err := dir.ReadIdentity()
	if err != nil {
		return Summary{}, err
	}
	if id.Cluster == "" {
		return Summary{}, errNoCluster
	}
	if err := dir.Migrate(id, storage.Offline().Logger); err != nil {
		return Summary{}, err
	}
	staged, discard, err := stageMailboxes(dir)
	if err != nil {
		return Summary{}, err
	}
	defer discard()
	state := fsm.New()
	store, err := storage.Open(dir, id, state, storage.Offline())
	if err != nil {
		return Summary{}, err
	}
	err = replay(store, dir.StorePath(id.ID), state, staged)
	if err := errors.Join(err, store.Close()); err != nil {
		return Summary{}, dir.Unusable(err)
	}
	switch index, _ := state.Hash(); {
	case index == 0:
		return Summary{}, errNoCluster
	case index < staged.Index():
		// The mailboxes came with a snapshot, and the log never caught up with them.
		return Summary{}, fmt.Errorf("data folder %s is of a node that had not caught up, and has only part of the state; recover another node, or run `soe restore`", dataDir)
	}
	return startNewCluster(dir, state, "cluster.recover")
}

// replay applies a store's whole log to the state that was loaded from it. The
// state goes on with a copy of the mailboxes in staged, so that entries that may
// never have been committed leave the old store as it was.
func replay(store *storage.Store, storePath string, state *fsm.State, staged *mailbox.State) error {
	if store.StartIndex == 0 {
		// The folder may have been restored, and not started since.
		if _, err := readSeed(storePath, state); err != nil {
			return err
		}
	}
	if err := switchMailboxes(state, staged); err != nil {
		return err
	}
	return store.EachCommand(store.StartIndex, func(entry *raft.Log) error {
		_, err := state.Apply(entry.Index, entry.Term, entry.Data)
		if storage.IsRefusal(err) {
			return nil
		}
		return err
	})
}

// switchMailboxes copies a state's mailboxes, and makes the state use the copy.
func switchMailboxes(state *fsm.State, to *mailbox.State) error {
	export, err := state.Mail().Export()
	if err != nil {
		return err
	}
	defer export.Close()
	state.UseMail(to)
	return to.Import(export)
}
