package backup

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/mailstore"
	"github.com/soe-router/soe/cluster/internal/storage"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

const (
	// seedFile, in a store, holds a restored state. It is not yet one of Raft's
	// snapshots, because those list the members, and the node's name and address
	// are known only at its next start.
	seedFile = "restored.state"
	// stagingFolder holds the mailboxes of a restore until they are known to be whole.
	stagingFolder = "restoring"
	// sessionsPerCommand keeps the commands that end a large fleet's sessions within the limit on their size.
	sessionsPerCommand = 1000
)

// stageMailboxes returns empty mailboxes that belong to no identity yet.
func stageMailboxes(dir *datadir.Dir) (staged *mailbox.State, discard func(), err error) {
	path := filepath.Join(dir.Path, stagingFolder)
	if err := errors.Join(os.RemoveAll(path), os.Mkdir(path, 0o700)); err != nil {
		return nil, nil, err
	}
	staged, err = mailstore.Open(path, mailstore.Options{})
	if err != nil {
		return nil, nil, err
	}
	return staged, func() {
		staged.Close()
		os.RemoveAll(path)
	}, nil
}

// startNewCluster gives the folder a new identity in a new cluster, with a state
// whose mailboxes are staged. Until the identity is written, the old one is whole.
func startNewCluster(dir *datadir.Dir, state *fsm.State, auditAction string) (Summary, error) {
	summary := summarize(state)
	id := datadir.Identity{ID: datadir.NewID(), Cluster: datadir.NewID()}
	if err := endSessions(state, &fsm.Note{Action: auditAction, Target: id.Cluster}); err != nil {
		return Summary{}, err
	}
	if err := createStore(dir, id.ID, state); err != nil {
		os.RemoveAll(dir.StorePath(id.ID))
		return Summary{}, err
	}
	if err := dir.WriteIdentity(id); err != nil {
		return Summary{}, err
	}
	summary.ClusterID = id.Cluster
	summary.Replaced = dir.RetireStores(id.ID)
	return summary, nil
}

// endSessions ends every session, and adds a note to the record of admin changes.
func endSessions(state *fsm.State, note *fsm.Note) error {
	var ids []uint64
	for session := range state.Snapshot().Sessions() {
		ids = append(ids, session.ID)
	}
	var commands []fsm.Command
	for chunk := range slices.Chunk(ids, sessionsPerCommand) {
		commands = append(commands, fsm.Command{EndSessions: &fsm.EndSessions{IDs: chunk, Reason: fsm.ReasonExpired}})
	}
	now := time.Now()
	for _, command := range append(commands, fsm.Command{Note: note}) {
		command.At = now
		data, err := fsm.Encode(command)
		if err != nil {
			return err
		}
		index, _ := state.Hash()
		if _, err := state.Apply(index+1, 0, data); err != nil {
			return err
		}
	}
	return nil
}

// createStore makes a store with an empty log, the staged mailboxes and the seed.
func createStore(dir *datadir.Dir, id string, state *fsm.State) error {
	store, err := storage.Open(dir, datadir.Identity{ID: id}, fsm.New(), storage.Offline())
	if err != nil {
		return err
	}
	mail, path := state.Mail(), dir.StorePath(id)
	if err := errors.Join(store.Close(), mail.Flush(), mail.Close()); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(dir.Path, stagingFolder, mailstore.FileName), filepath.Join(path, mailstore.FileName)); err != nil {
		return err
	}
	return datadir.WriteFile(filepath.Join(path, seedFile), func(w io.Writer) error {
		return storage.WriteSnapshot(w, mail, mail.Index(), state.Snapshot())
	})
}

func readSeed(storePath string, state *fsm.State) (found bool, err error) {
	seed, err := os.Open(filepath.Join(storePath, seedFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer seed.Close()
	return true, storage.ReadSnapshot(seed, state)
}

// InstallSeed finishes a Restore or a Recover, if there was one, when the node
// starts. It loads the seed into state, and makes it the first snapshot of a
// cluster whose only voter is self.
func InstallSeed(dir *datadir.Dir, id datadir.Identity, store *storage.Store, state *fsm.State, self raft.Server) error {
	path := dir.StorePath(id.ID)
	if store.StartIndex == 0 {
		found, err := readSeed(path, state)
		if err != nil {
			return dir.Unusable(err)
		}
		if !found {
			return nil
		}
		// Terms go on from the old cluster's, so that the state's never goes back.
		index, _ := state.Hash()
		if err := store.Seed(state, index, state.Snapshot().Term()+1, []raft.Server{self}); err != nil {
			return err
		}
	}
	return os.RemoveAll(filepath.Join(path, seedFile))
}
