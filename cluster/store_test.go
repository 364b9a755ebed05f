package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/fsm"
)

func login(id uint64) fsm.Command {
	return fsm.Command{Login: &fsm.Login{Session: fsm.Session{ID: id, AppID: fsm.ConsoleID, Token: fmt.Sprint("token-", id)}}}
}

func onlyFile(t *testing.T, dir, pattern string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	if len(paths) != 1 {
		t.Fatalf("%s matches %v", pattern, paths)
	}
	return paths[0]
}

func TestTheLogFileLevelsOffUnderLoginChurn(t *testing.T) {
	b := newTestbed(t)
	n := b.startWith("n1", func(c *Config) { alone(c); shortLog(c) })
	b.leader()
	var id uint64
	churn := func(rounds int) int64 {
		for range rounds {
			var logins sync.WaitGroup
			for range 100 {
				id++
				end := fsm.Command{EndSessions: &fsm.EndSessions{IDs: []uint64{id}, Reason: fsm.ReasonLogout}}
				commands := []fsm.Command{login(id), end}
				logins.Go(func() {
					for _, command := range commands {
						if _, err := n.Apply(t.Context(), command); err != nil {
							t.Error(err)
						}
					}
				})
			}
			logins.Wait()
			b.eventually("the log is compacted", func() bool {
				first, _ := n.store.FirstIndex()
				return n.raft.LastIndex()-first < 100
			})
		}
		info, err := os.Stat(onlyFile(t, b.folder("n1"), "raft-*/raft.db"))
		must(t, err)
		return info.Size()
	}
	// The file grows by doubling.
	early, late := churn(4), churn(28)
	if late > 2*early {
		t.Errorf("the file grew from %d to %d bytes", early, late)
	}
}

func TestADamagedFolderIsRefusedWithAdvice(t *testing.T) {
	b := newTestbed(t)
	n := b.startWith("n1", func(c *Config) { alone(c); c.tuning.snapshotEntries = 1 << 20 })
	inSnapshot := b.write()
	must(t, n.raft.Snapshot().Error())
	inLog := b.writeMany(60)[30]
	b.stop("n1")

	replace := func(old, new string) func([]byte) []byte {
		return func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(old), []byte(new)) }
	}
	remove := func([]byte) []byte { return nil }
	const log, state, meta = "raft-*/raft.db", "raft-*/snapshots/*/state.bin", "raft-*/snapshots/*/meta.json"
	for i, c := range []struct {
		name, file string
		damage     func([]byte) []byte
	}{
		{"a changed entry", log, replace(inLog, strings.ToUpper(inLog))},
		{"a truncated log", log, func(data []byte) []byte { return data[:3*os.Getpagesize()] }},
		{"an emptied log", log, func(data []byte) []byte { return data[:0] }},
		{"a zeroed log", log, func(data []byte) []byte { return make([]byte, len(data)) }},
		{"zeroed pages", log, func(data []byte) []byte { clear(data[2*os.Getpagesize():]); return data }},
		{"a missing log", log, remove},
		{"a changed snapshot", state, replace(inSnapshot, strings.ToUpper(inSnapshot))},
		{"a missing snapshot", state, remove},
		{"a broken description", meta, replace("{", "[")},
		{"a broken identity", datadir.IdentityFile, replace("{", "[")},
		{"a missing identity", datadir.IdentityFile, remove},
	} {
		name := fmt.Sprint("copy", i)
		must(t, os.CopyFS(b.folder(name), os.DirFS(b.folder("n1"))))
		path := onlyFile(t, b.folder(name), c.file)
		data, err := os.ReadFile(path)
		must(t, err)
		data = c.damage(data)
		if data == nil {
			must(t, os.Remove(path))
		} else {
			must(t, os.WriteFile(path, data, 0o600))
		}
		_, err = b.open(name, alone)
		if !errors.Is(err, ErrDamaged) {
			t.Fatalf("%s gave %v", c.name, err)
		}
		wantError(t, err, b.folder(name), "move the folder away", "soe restore")
	}

	must(t, os.CopyFS(b.folder("newer"), os.DirFS(b.folder("n1"))))
	must(t, os.WriteFile(filepath.Join(b.folder("newer"), datadir.IdentityFile), []byte(`{"format":3}`), 0o600))
	_, err := b.open("newer", alone)
	wantError(t, err, "format 3", "upgrade this node")

	b.startWith("n1", alone)
	b.converged(inSnapshot, inLog)
}
