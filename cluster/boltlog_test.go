package cluster

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

func TestTheLogAndItsCacheAgreeWithRaftsOwnStore(t *testing.T) {
	db, err := bbolt.Open(filepath.Join(t.TempDir(), logFile), 0o600, &bbolt.Options{NoSync: true})
	must(t, err)
	defer db.Close()
	file := &store{boltLog: boltLog{db}, storeOptions: offline()}
	must(t, file.create())
	model, cached := raft.NewInmemStore(), &logCache{LogStore: file, grown: newSignal()}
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
			entries := []*raft.Log{{Index: max(last+1-uint64(choice/7), 1), Term: step, Data: bytes.Repeat([]byte{byte(step)}, random.IntN(2*largeEntry))}}
			must(t, errors.Join(model.StoreLogs(entries), cached.StoreLogs(entries)))
		}
		for _, log := range []raft.LogStore{file, cached} {
			for index := max(first, 1) - 1; index <= last+1; index++ {
				var want, got raft.Log
				wantErr, err := model.GetLog(index, &want), log.GetLog(index, &got)
				if !errors.Is(err, wantErr) || got.Index != want.Index || got.Term != want.Term || !bytes.Equal(got.Data, want.Data) {
					t.Fatalf("step %d: entry %d has term %d and %v; want %d and %v", step, index, got.Term, err, want.Term, wantErr)
				}
			}
			want, _ := model.LastIndex()
			if got, err := log.LastIndex(); got != want || err != nil {
				t.Fatalf("step %d: the last index is %d, %v; want %d", step, got, err, want)
			}
		}
	}
}
