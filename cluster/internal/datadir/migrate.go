package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/soe-router/soe/cluster/internal/logstore"
)

// convertedLogFile is the log in format 2, until it takes the place of LogFile.
const convertedLogFile = LogFile + ".v2"

// Migrate brings the folder to the current format, or finishes a migration that
// was interrupted. Formats 1 and 2 differ only in the log file.
//
// The write of the identity is the commit point. Before it, the old log is
// untouched and a build that knows only format 1 can still run. After it, such a
// build refuses the folder, and the converted log is complete. So no build ever
// opens a log of the other format, which raft-boltdb would take for an empty one.
func (d *Dir) Migrate(id Identity, log *slog.Logger) error {
	if id.Format == 1 {
		log.Info("converting the data folder; earlier releases will not open it afterwards", "from", id.Format, "to", Format)
	}
	for _, step := range d.migrationSteps(id) {
		if err := step(id); err != nil {
			return err
		}
	}
	return nil
}

// migrationSteps returns what is left to do. A crash may follow any step.
func (d *Dir) migrationSteps(id Identity) []func(Identity) error {
	switch id.Format {
	case 1:
		return []func(Identity) error{d.discardConvertedLog, d.convertLog, d.WriteIdentity, d.installConvertedLog}
	case Format:
		return []func(Identity) error{d.installConvertedLog}
	}
	return nil // The folder was never used.
}

// discardConvertedLog removes what an earlier attempt left. Even a complete file
// is of no use, since the previous release may have added to the old log since.
func (d *Dir) discardConvertedLog(id Identity) error {
	return os.RemoveAll(filepath.Join(d.StorePath(id.ID), convertedLogFile))
}

// convertLog writes the converted log beside the old one, and makes it durable.
func (d *Dir) convertLog(id Identity) (err error) {
	if err := d.CheckLogExists(id); err != nil {
		return d.Unusable(err)
	}
	store := d.StorePath(id.ID)
	if err := os.MkdirAll(store, 0o700); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = d.discardConvertedLog(id) // This only frees the space early.
		}
	}()
	owner, err := logstore.ConvertFormat1(filepath.Join(store, LogFile), filepath.Join(store, convertedLogFile))
	switch {
	case errors.Is(err, logstore.ErrWrite):
		return fmt.Errorf("data folder %s needs room for a second copy of %s to go to format %d, and is unchanged: %w", d.Path, LogFile, Format, err)
	case err != nil:
		return d.Unusable(fmt.Errorf("%s: %w", LogFile, err))
	case id.Cluster != "" && owner != id.ID:
		return d.Unusable(ErrWrongOwner)
	}
	return Sync(store)
}

// installConvertedLog puts the converted log, if there is one, in place of the old.
func (d *Dir) installConvertedLog(id Identity) error {
	store := d.StorePath(id.ID)
	converted := filepath.Join(store, convertedLogFile)
	if _, err := os.Stat(converted); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// A process that died just after renaming the identity has not synced it,
	// and a power cut must not keep this rename while it loses that one.
	if err := Sync(d.Path); err != nil {
		return err
	}
	if err := os.Rename(converted, filepath.Join(store, LogFile)); err != nil {
		return err
	}
	return Sync(store)
}
