package logstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

func number(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// writeFormat1 writes a log as the first release did.
func writeFormat1(t *testing.T, path string, stable map[string][]byte, entries []raft.Log) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true})
	must(t, err)
	defer db.Close()
	must(t, db.Update(func(tx *bbolt.Tx) error {
		values, err := tx.CreateBucketIfNotExists([]byte(format1Stable))
		must(t, err)
		for key, value := range stable {
			must(t, values.Put([]byte(key), value))
		}
		log, err := tx.CreateBucketIfNotExists([]byte(format1Log))
		must(t, err)
		for _, entry := range entries {
			key, into := number(entry.Index), log
			body := slices.Concat(number(entry.Term), []byte{byte(entry.Type)}, entry.Data)
			sum := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(slices.Concat(key, body)))
			if len(sum)+len(body) > 2<<10 {
				into, err = log.CreateBucket(key)
				must(t, err)
			}
			must(t, into.Put(key, append(sum, body...)))
		}
		return nil
	}))
}

func TestConversionKeepsEveryEntryAcrossBatches(t *testing.T) {
	var entries []raft.Log
	for i := range uint64(batchEntries + 100) {
		size := int(i % 50)
		if i > batchEntries && i%10 == 0 {
			size = batchBytes / 4
		}
		entries = append(entries, raft.Log{Index: 7 + i, Term: i / 9, Type: raft.LogType(i % 2), Data: bytes.Repeat([]byte{byte(i)}, size)})
	}
	oldPath, newPath := tempFile(t), tempFile(t)
	writeFormat1(t, oldPath, map[string][]byte{keyOwner: []byte("me"), KeyTerm: number(900)}, entries)
	owner, err := ConvertFormat1(oldPath, newPath)
	must(t, err)

	s := openUnsynced(t, newPath)
	if term, err := s.GetUint64([]byte(KeyTerm)); owner != "me" || term != 900 {
		t.Errorf("the owner is %q and the term %d, %v", owner, term, err)
	}
	for _, want := range entries {
		var got raft.Log
		must(t, s.GetLog(want.Index, &got))
		if got.Term != want.Term || got.Type != want.Type || !bytes.Equal(got.Data, want.Data) {
			t.Fatalf("entry %d has changed", want.Index)
		}
	}
}

func TestAConvertedVoteIsNeitherRepeatedNorGivenAgain(t *testing.T) {
	oldPath, newPath := tempFile(t), tempFile(t)
	halfWritten := map[string][]byte{KeyTerm: number(4), keyVoteTerm: number(4), keyVoteCandidate: []byte("stale")}
	writeFormat1(t, oldPath, halfWritten, []raft.Log{{Index: 1, Term: 3, Type: raft.LogNoop}})
	_, err := ConvertFormat1(oldPath, newPath)
	must(t, err)
	s := openUnsynced(t, newPath)
	if requestVote(t, s, "stale", 4, 1) || requestVote(t, s, "current", 4, 3) {
		t.Error("the node voted again in the term of its last vote")
	}
	if !requestVote(t, s, "current", 5, 3) {
		t.Error("the node does not vote in the next term")
	}
}

func TestAFailedWriteIsNotBlamedOnTheOldLog(t *testing.T) {
	if _, err := ConvertFormat1(tempFile(t), t.TempDir()); !errors.Is(err, ErrWrite) {
		t.Errorf("converting into a folder gave %v", err)
	}
}
