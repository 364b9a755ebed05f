package logstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openUnsynced opens a store that is closed when the test ends.
func openUnsynced(t *testing.T, path string) *Store {
	t.Helper()
	s, err := open(raftboltdb.Options{Path: path, NoSync: true})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func tempFile(t *testing.T) string { return filepath.Join(t.TempDir(), "raft.db") }

func TestTheLogAndItsCacheAgreeWithRaftsOwnStore(t *testing.T) {
	file := openUnsynced(t, tempFile(t))
	model, cached := raft.NewInmemStore(), NewCache(file, Growth{Notify: func() {}})
	random := rand.New(rand.NewPCG(1, 0))
	for step := range uint64(400) {
		first, _ := model.FirstIndex()
		last, _ := model.LastIndex()
		cut := first + random.Uint64N(last-first+1)
		switch choice := random.IntN(8); {
		case choice == 0 && cut < last:
			must(t, errors.Join(model.DeleteRange(first, cut), cached.DeleteRange(first, cut)))
		case choice == 1 && cut > first:
			must(t, errors.Join(model.DeleteRange(cut, last), cached.DeleteRange(cut, last)))
		default:
			// Now and then the last entry is overwritten.
			entries := []*raft.Log{{Index: max(last+1-uint64(choice/7), 1), Term: step, Data: bytes.Repeat([]byte{byte(step)}, random.IntN(4096))}}
			must(t, errors.Join(model.StoreLogs(entries), cached.StoreLogs(entries)))
		}
		for _, log := range []raft.LogStore{file, cached} {
			for index := max(first, 1) - 1; index <= last+1; index++ {
				var want, got raft.Log
				wantErr, err := model.GetLog(index, &want), log.GetLog(index, &got)
				if !errors.Is(err, wantErr) || got.Index != want.Index || got.Term != want.Term || !bytes.Equal(got.Data, want.Data) {
					t.Fatalf("step %d: entry %d has term %d and %v; want %d and %v", step, index, got.Term, err, want.Term, wantErr)
				}
				if got.Extensions != nil || want.Extensions != nil {
					t.Fatalf("step %d: the checksum of entry %d has left the store", step, index)
				}
			}
			want, _ := model.LastIndex()
			if got, err := log.LastIndex(); got != want || err != nil {
				t.Fatalf("step %d: the last index is %d, %v; want %d", step, got, err, want)
			}
		}
	}
}

func TestTheChecksumCoversEveryField(t *testing.T) {
	s := openUnsynced(t, tempFile(t))
	for field, change := range map[string]func(*raft.Log){
		"index":    func(e *raft.Log) { e.Index++ },
		"term":     func(e *raft.Log) { e.Term++ },
		"type":     func(e *raft.Log) { e.Type++ },
		"data":     func(e *raft.Log) { e.Data[0]++ },
		"checksum": func(e *raft.Log) { e.Extensions = nil },
	} {
		var entry raft.Log
		must(t, s.StoreLog(&raft.Log{Index: 1, Term: 2, Data: []byte("command")}))
		must(t, s.db.GetLog(1, &entry))
		change(&entry)
		must(t, s.db.StoreLog(&entry))
		if err := s.GetLog(entry.Index, &entry); !errors.Is(err, errChecksum) {
			t.Errorf("a changed %s gave %v", field, err)
		}
	}
}

// Without checkFile, bbolt would end the process here.
func TestADamagedKeyIsAnErrorAndNoPanic(t *testing.T) {
	path := tempFile(t)
	s := openUnsynced(t, path)
	const first = 0x5a5a5a5a00
	var entries []*raft.Log
	for i := range uint64(40) {
		entries = append(entries, &raft.Log{Index: first + i, Data: make([]byte, 500)})
	}
	must(t, errors.Join(s.StoreLogs(entries), s.Close()))
	data, err := os.ReadFile(path)
	must(t, err)
	for _, entry := range entries[1:] {
		key := binary.BigEndian.AppendUint64(nil, entry.Index)
		must(t, os.WriteFile(path, bytes.ReplaceAll(data, key, make([]byte, 8)), 0o600))
		if _, err := Open(path); err == nil {
			t.Fatalf("the file opened with the key of entry %d zeroed", entry.Index)
		}
	}
}

// requestVote starts Raft on a store, and asks it for a vote on behalf of a
// candidate whose log ends in the given term.
func requestVote(t *testing.T, s *Store, candidate string, term, lastLogTerm uint64) bool {
	t.Helper()
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = "voter", hclog.NewNullLogger()
	config.HeartbeatTimeout, config.ElectionTimeout = time.Hour, time.Hour
	address, voter := raft.NewInmemTransport("voter")
	_, caller := raft.NewInmemTransportWithTimeout(raft.ServerAddress(candidate), time.Minute)
	caller.Connect(address, voter)
	r, err := raft.NewRaft(config, new(raft.MockFSM), s, s, raft.NewInmemSnapshotStore(), voter)
	must(t, err)
	req := raft.RequestVoteRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, Addr: []byte(candidate)},
		Term:      term, LastLogIndex: 1, LastLogTerm: lastLogTerm,
	}
	var resp raft.RequestVoteResponse
	must(t, caller.RequestVote("voter", address, &req, &resp))
	must(t, r.Shutdown().Error())
	return resp.Granted
}

func TestAHalfWrittenVoteIsNoVote(t *testing.T) {
	path := tempFile(t)
	s := openUnsynced(t, path)
	if !requestVote(t, s, "stale", 2, 1) {
		t.Fatal("the first vote was refused")
	}
	// The log moves on, and the node dies between the two calls of its next vote.
	must(t, s.StoreLog(&raft.Log{Index: 1, Term: 3, Type: raft.LogNoop}))
	must(t, errors.Join(s.SetUint64([]byte(KeyTerm), 4), s.SetUint64([]byte(keyVoteTerm), 4), s.Close()))

	s = openUnsynced(t, path)
	if requestVote(t, s, "stale", 4, 1) {
		t.Error("the previous candidate got a vote with a stale log")
	}
	if !requestVote(t, s, "current", 4, 3) {
		t.Error("a candidate with the whole log got no vote")
	}
	must(t, s.Close())

	s = openUnsynced(t, path)
	if requestVote(t, s, "rival", 4, 3) || !requestVote(t, s, "current", 4, 3) {
		t.Error("a restart changed the vote")
	}
}

func TestTheCacheIsBoundedByBytes(t *testing.T) {
	cache := NewCache(raft.NewInmemStore(), Growth{Notify: func() {}})
	data := make([]byte, 2<<20)
	for i := range uint64(36) {
		must(t, cache.StoreLog(&raft.Log{Index: i + 1, Data: data}))
	}
	if cache.recentBytes > cacheBytes {
		t.Errorf("the cache holds %d bytes", cache.recentBytes)
	}
}
