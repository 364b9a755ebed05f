package logstore

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// writeLog makes a file whose log has a branch page, and leaves of one page and
// of several. It returns the file's path and contents.
func writeLog(t *testing.T) (string, []byte) {
	t.Helper()
	path := tempFile(t)
	s := openUnsynced(t, path)
	var entries []*raft.Log
	for i := range 12 {
		entries = append(entries, &raft.Log{Index: uint64(i + 1), Data: make([]byte, os.Getpagesize()/4*(1+i/8*2))})
	}
	must(t, errors.Join(s.SetOwner("owner"), s.StoreLogs(entries), s.Close()))
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, checkFile(path))
	return path, data
}

// raft-boltdb would create the missing bucket, and the node would start without
// the entries or the vote that it has promised to keep.
func TestADamagedBucketNameIsNotTakenForAnEmptyLog(t *testing.T) {
	path, data := writeLog(t)
	for name, damaged := range map[string]string{"logs": "logt", "conf": "cong"} {
		must(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte(name), []byte(damaged)), 0o600))
		if s, err := Open(path); err == nil {
			s.Close()
			t.Errorf("the file opened without its bucket %q", name)
		}
	}
}

// If checkFile passed damage that bbolt objects to, bbolt would end the process.
func TestADamagedPageIsAnErrorAndNoPanic(t *testing.T) {
	path, data := writeLog(t)
	pageSize := os.Getpagesize()
	for page := 2 * pageSize; page < len(data); page += pageSize {
		if bytes.Equal(data[page:page+8], make([]byte, 8)) {
			continue // It has no page id, so it is unused or continues another page.
		}
		// These bytes cover the header, the elements, and the keys of a branch.
		for offset := page; offset < page+160; offset++ {
			for _, bit := range []byte{0x01, 0x80} {
				damaged := bytes.Clone(data)
				damaged[offset] ^= bit
				must(t, os.WriteFile(path, damaged, 0o600))
				if err := checkFile(path); err != nil {
					continue
				}
				s, err := open(raftboltdb.Options{Path: path, NoSync: true})
				must(t, err)
				must(t, s.Close())
			}
		}
	}
}

func TestASoundFileAlwaysPassesTheCheck(t *testing.T) {
	path, random := tempFile(t), rand.New(rand.NewPCG(1, 0))
	first, next := uint64(1), uint64(1)
	for range 60 {
		s := openUnsynced(t, path)
		var entries []*raft.Log
		for range 1 + random.IntN(800) {
			entries = append(entries, &raft.Log{Index: next, Data: make([]byte, random.IntN(1<<random.IntN(15)))})
			next++
		}
		must(t, s.StoreLogs(entries))
		switch cut := first + random.Uint64N(next-first); random.IntN(5) {
		case 0:
			must(t, s.DeleteRange(first, cut))
			first = cut + 1
		case 1:
			must(t, s.DeleteRange(cut, next-1))
			next = cut
		case 2:
			must(t, s.DeleteRange(first, next-1))
			first = next
		}
		must(t, s.Close())
		must(t, checkFile(path))
	}
}
