package source

import (
	"bytes"
	"errors"
	"io"
	"os"
)

// recentSize is how much of a file a tailReader compares to notice a rewrite. It
// covers what has been read ahead of the last line that was returned.
const recentSize = 2 * readSize

var (
	// errRewritten means that bytes which were read are no longer in the file.
	errRewritten = errors.New("the file was rewritten")
	// errCaughtUp means that a followed file has no more bytes for now.
	errCaughtUp = errors.New("the file has nothing new")
)

// A tailReader reads a file from its start, as "tail -f" would. It notices when
// the file is rewritten in place.
type tailReader struct {
	file *os.File
	// size is how far the file may be read for now.
	size int64
	// follow means that more may be written at the end of the file.
	follow bool
	// waitForMore is called at the end of a followed file. If it is nil or returns
	// false, Read fails with errCaughtUp. Otherwise Read tries again.
	waitForMore func() bool

	offset  int64
	recent  []byte // the last bytes that were read, which end at offset
	scratch [recentSize]byte
}

// Read returns io.EOF only if the file is not followed.
func (t *tailReader) Read(p []byte) (int, error) {
	for {
		n, err := t.file.ReadAt(p[:min(int64(len(p)), t.size-t.offset)], t.offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		// Comparing after the read shows that the new bytes follow the earlier ones.
		if err := t.checkUnchanged(); err != nil {
			return 0, err
		}
		if n > 0 {
			t.offset += int64(n)
			t.recent = append(t.recent, p[:n]...)
			t.recent = t.recent[max(len(t.recent)-recentSize, 0):]
			return n, nil
		}
		if !t.follow {
			return 0, io.EOF
		}
		if t.waitForMore == nil || !t.waitForMore() {
			return 0, errCaughtUp
		}
	}
}

// checkUnchanged returns errRewritten unless the file still holds the recent bytes.
func (t *tailReader) checkUnchanged() error {
	return checkBytes(t.file, t.recent, t.offset, t.scratch[:])
}

// checkBytes returns errRewritten unless want comes just before the offset end in file.
// It reads into scratch, which must be at least as long as want.
func checkBytes(file *os.File, want []byte, end int64, scratch []byte) error {
	n, err := file.ReadAt(scratch[:len(want)], end-int64(len(want)))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !bytes.Equal(scratch[:n], want) {
		return errRewritten
	}
	return nil
}
