package datadir

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/soe-router/soe/cluster/internal/logstore"
	"github.com/soe-router/soe/fsm"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fixture is a copy of the data folder that the first release wrote.
type fixture struct {
	*Dir
	t                  *testing.T
	id                 Identity
	log, convertedPath string
}

func newFixture(t *testing.T) fixture {
	archive, err := zip.OpenReader("../../../test/formats/testdata/v1/folder.zip")
	must(t, err)
	defer archive.Close()
	path := t.TempDir()
	must(t, os.CopyFS(path, archive))
	d, err := Lock(path)
	must(t, err)
	t.Cleanup(func() { d.Close() })
	id, err := d.ReadIdentity()
	must(t, err)
	store := d.StorePath(id.ID)
	return fixture{d, t, id, filepath.Join(store, LogFile), filepath.Join(store, convertedLogFile)}
}

// start does what a node does with its folder when it starts.
func (f fixture) start() error {
	id, err := f.ReadIdentity()
	if err != nil {
		return err
	}
	return f.Migrate(id, slog.New(slog.DiscardHandler))
}

// files returns the contents of every file, by path.
func (f fixture) files() map[string]string {
	files := map[string]string{}
	must(f.t, filepath.WalkDir(f.Path, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == "lock" {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

// updateOldLog gives access to the log while it has format 1.
func (f fixture) updateOldLog(update func(log, stable *bbolt.Bucket) error) {
	db, err := bbolt.Open(f.log, 0o600, nil)
	must(f.t, err)
	defer db.Close()
	must(f.t, db.Update(func(tx *bbolt.Tx) error { return update(tx.Bucket([]byte("log")), tx.Bucket([]byte("stable"))) }))
}

// oldLog returns the term, and each entry as Term(8) Type(1) Data.
func (f fixture) oldLog() (term uint64, entries map[uint64]string) {
	entries = map[uint64]string{}
	f.updateOldLog(func(log, stable *bbolt.Bucket) error {
		term = binary.BigEndian.Uint64(stable.Get([]byte(logstore.KeyTerm)))
		return log.ForEach(func(key, value []byte) error {
			entries[binary.BigEndian.Uint64(key)] = string(value[4:])
			return nil
		})
	})
	if term == 0 || len(entries) == 0 {
		f.t.Fatal("the fixture's log is empty")
	}
	return term, entries
}

// wantMigrated checks that the folder has format 2, with this term and these entries.
func (f fixture) wantMigrated(wantTerm uint64, want map[uint64]string) {
	f.t.Helper()
	wantID := f.id
	wantID.Format = 2
	if id, err := f.ReadIdentity(); id != wantID {
		f.t.Errorf("the identity is %+v, %v", id, err)
	}
	if _, err := os.Stat(f.convertedPath); err == nil {
		f.t.Error("the temporary file is still there")
	}
	s, err := logstore.Open(f.log)
	must(f.t, err)
	defer s.Close()
	first, _ := s.FirstIndex()
	last, _ := s.LastIndex()
	got := map[uint64]string{}
	for index := first; index <= last; index++ {
		var entry raft.Log
		must(f.t, s.GetLog(index, &entry))
		got[index] = string(append(binary.BigEndian.AppendUint64(nil, entry.Term), byte(entry.Type))) + string(entry.Data)
	}
	if term, _ := s.GetUint64([]byte(logstore.KeyTerm)); term != wantTerm || s.Owner() != f.id.ID || !maps.Equal(got, want) {
		f.t.Errorf("the log has term %d, owner %q and %d entries; want term %d and %d entries", term, s.Owner(), len(got), wantTerm, len(want))
	}
}

func TestAMigrationSurvivesACrashAfterEachStep(t *testing.T) {
	for done := range len(new(Dir).migrationSteps(Identity{Format: 1})) + 1 {
		t.Run(fmt.Sprint(done, " steps"), func(t *testing.T) {
			f := newFixture(t)
			term, entries := f.oldLog()
			before := f.files()
			for _, step := range f.migrationSteps(f.id)[:done] {
				must(t, step(f.id))
			}

			// The first release opens a folder only if it has format 1, and must
			// then find every file as it left it.
			id, err := f.ReadIdentity()
			must(t, err)
			after := f.files()
			delete(after, f.convertedPath)
			if id.Format == 1 && !maps.Equal(before, after) {
				t.Error("the folder has changed, but still claims format 1")
			}
			for range 2 {
				must(t, f.start())
				f.wantMigrated(term, entries)
			}
		})
	}
}

func TestAMigrationIgnoresTornTemporaryFiles(t *testing.T) {
	for name, tear := range map[string]func([]byte) []byte{
		"empty":        func([]byte) []byte { return nil },
		"half a page":  func(data []byte) []byte { return data[:os.Getpagesize()/2] },
		"only headers": func(data []byte) []byte { return data[:2*os.Getpagesize()] },
		"lost pages":   func(data []byte) []byte { clear(data[2*os.Getpagesize():]); return data },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			term, entries := f.oldLog()
			must(t, f.convertLog(f.id))
			must(t, os.WriteFile(f.convertedPath, tear([]byte(f.files()[f.convertedPath])), 0o600))
			must(t, os.WriteFile(filepath.Join(f.Path, IdentityFile+".tmp"), []byte(`{"format":2,"i`), 0o600))
			must(t, f.start())
			f.wantMigrated(term, entries)
		})
	}
}

func TestAMigrationSeesWhatThePreviousReleaseDidAfterACrash(t *testing.T) {
	f := newFixture(t)
	must(t, f.convertLog(f.id))
	f.updateOldLog(func(log, stable *bbolt.Bucket) error {
		last, _ := log.Cursor().Last()
		return errors.Join(log.Delete(last), stable.Put([]byte(logstore.KeyTerm), binary.BigEndian.AppendUint64(nil, 99)))
	})
	term, entries := f.oldLog()
	must(t, f.start())
	f.wantMigrated(term, entries)
}

func TestAFailedMigrationChangesNothing(t *testing.T) {
	for name, damage := range map[string]func(fixture){
		"a changed entry": func(f fixture) {
			f.updateOldLog(func(log, _ *bbolt.Bucket) error {
				key, value := log.Cursor().Last()
				return log.Put(key, append(bytes.Clone(value), 0))
			})
		},
		"another owner": func(f fixture) {
			f.updateOldLog(func(_, stable *bbolt.Bucket) error { return stable.Put([]byte("Owner"), []byte(NewID())) })
		},
		"a truncated log":   func(f fixture) { must(f.t, os.Truncate(f.log, int64(2*os.Getpagesize()))) },
		"an emptied log":    func(f fixture) { must(f.t, os.Truncate(f.log, 0)) },
		"a missing log":     func(f fixture) { must(f.t, os.Remove(f.log)) },
		"a log of format 2": func(f fixture) { must(f.t, errors.Join(f.convertLog(f.id), f.installConvertedLog(f.id))) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			damage(f)
			before := f.files()
			if err := f.start(); !errors.Is(err, fsm.ErrDamaged) {
				t.Errorf("the migration gave %v", err)
			}
			if !maps.Equal(before, f.files()) {
				t.Error("the folder has changed")
			}
		})
	}
}

func TestANodeInNoClusterMigratesWithoutALog(t *testing.T) {
	f := newFixture(t)
	must(t, os.RemoveAll(f.StorePath(f.id.ID)))
	must(t, os.WriteFile(filepath.Join(f.Path, IdentityFile), fmt.Appendf(nil, `{"format":1,"id":%q}`, f.id.ID), 0o600))
	must(t, f.start())
	if id, err := f.ReadIdentity(); id.Format != Format {
		t.Errorf("the identity is %+v, %v", id, err)
	}
}
