package mailbox

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/bbolt"
)

// FileName is the file that a state keeps in its folder. It has a bucket for
// each queue, and one with the tables as Version(1) CRC(4) JSON.
const FileName = "mailboxes.db"

const formatVersion = 1

var tablesName = []byte("tables")

// Options tie a state to the node around it. All may be left out.
type Options struct {
	// Closing ends the wait for a disk that takes no writes.
	Closing context.Context
	// BeforeWrite can fail a write, as a full disk would.
	BeforeWrite func() error
	// Wrote is told the outcome of each write.
	Wrote func(error)
	// Damaged is told when a message cannot be read. It must not call the state.
	Damaged func(error)
}

// disk is the part of a State that differs between nodes.
type disk struct {
	Options
	dir string
	db  *bbolt.DB // nil for a state in memory

	// writing is held while the file is written or replaced. It is taken before mu.
	writing sync.Mutex
	wake    chan struct{}
	stop    context.CancelFunc
	writer  sync.WaitGroup

	// These are guarded by the state's lock.
	written uint64 // the Index in the file
	weight  int    // about the memory that unwritten changes take
	dropped [][]byte
	exports map[*Export]struct{}
	room    sync.Cond
	stopped bool
	broken  error
}

// Open returns the state that a folder holds, which is empty at first.
func Open(dir string, options Options) (*State, error) {
	s := New()
	s.Options, s.dir, s.wake = options, dir, make(chan struct{}, 1)
	_ = os.Remove(filepath.Join(dir, incomingName))
	if err := s.load(); err != nil {
		return nil, err
	}
	if options.Closing == nil {
		options.Closing = context.Background()
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(options.Closing)
	s.writer.Go(func() { s.writeBehind(ctx) })
	return s, nil
}

func (s *State) load() error {
	db, err := openFile(filepath.Join(s.dir, FileName))
	if err != nil {
		return err
	}
	t := s.tables
	err = guard(func() error {
		return db.View(func(tx *bbolt.Tx) (err error) {
			if b := tx.Bucket(tablesName); b != nil {
				t, err = unseal(b.Get(tablesName))
			}
			return err
		})
	})
	if err != nil {
		db.Close()
		return err
	}
	s.db, s.tables, s.written, s.weight, s.dropped = db, t, t.Index, 0, nil
	return nil
}

func openFile(path string) (db *bbolt.DB, err error) {
	var file *os.File
	options := bbolt.Options{
		Timeout: time.Second, FreelistType: bbolt.FreelistMapType,
		// A page of 4 KiB would hold only three messages of 1 KiB.
		PageSize: 16 << 10,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		},
	}
	open := func() (err error) { db, err = bbolt.Open(path, 0o600, &options); return err }
	// To map more, bbolt waits for every reader, and an export is a long one. The
	// map is only address space, but Windows would make the file as large.
	if runtime.GOOS != "windows" && strconv.IntSize == 64 {
		options.InitialMmapSize = min(64<<30, math.MaxInt)
	}
	if err = guard(open); err != nil && !errors.Is(err, ErrDamaged) {
		options.InitialMmapSize = 0
		err = guard(open)
	}
	if err != nil {
		if file != nil {
			file.Close()
		}
		return nil, fmt.Errorf("%s: %w", FileName, err)
	}
	db.AllocSize = 1 << 20
	return db, nil
}

func seal(t *tables) []byte {
	data := t.encode()
	return append(be.AppendUint32([]byte{formatVersion}, crc32.Checksum(data, castagnoli)), data...)
}

func unseal(data []byte) (tables, error) {
	switch {
	case len(data) > 0 && data[0] > formatVersion:
		return tables{}, fmt.Errorf("the mailboxes have format %d, this node knows %d: %w", data[0], formatVersion, ErrNewerFormat)
	case len(data) < 5 || data[0] == 0 || be.Uint32(data[1:]) != crc32.Checksum(data[5:], castagnoli):
		return tables{}, damaged("the list of mailboxes does not match its checksum")
	}
	return decodeTables(data[5:])
}

func bucketName(b *box, service int16) []byte { return be.AppendUint16(key(b.Number), uint16(service)) }

func (s *State) report(err error) error {
	if errors.Is(err, ErrDamaged) && s.Damaged != nil {
		s.Damaged(err)
	}
	return err
}

// Close writes nothing: the log has what the file lacks. It ends any export.
func (s *State) Close() error {
	if s.stop == nil {
		return nil
	}
	s.stop()
	s.writer.Wait()
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closeFile()
}

func (s *State) closeFile() error {
	for e := range s.exports {
		e.end()
	}
	s.exports = nil
	return s.db.Close()
}
