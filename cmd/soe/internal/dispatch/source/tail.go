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

// A tailReader reads a file from its start, as "tail -F" would. It notices when
// the file is rewritten in place, and when another file takes over its path.
type tailReader struct {
	file *os.File
	// follow means that more may be written at the end of the file.
	follow bool
	// waitForMore is called at the end of a followed file. If it is nil or returns
	// false, Read fails with errCaughtUp. Otherwise Read tries again.
	waitForMore func() bool
	// rotated is set once the reader has finished a file that another has replaced.
	rotated bool

	offset  int64
	recent  []byte // the last bytes that were read, which end at offset
	scratch [recentSize]byte
}

// Read returns io.EOF only if the file is complete: it is not followed, or it has been rotated.
func (t *tailReader) Read(p []byte) (int, error) {
	for {
		// Looking before the read ensures that the writer's last bytes are not missed.
		replaced := t.replaced()
		n, err := t.file.ReadAt(p, t.offset)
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
		if replaced || !t.follow {
			t.rotated = replaced
			return 0, io.EOF
		}
		if t.waitForMore == nil || !t.waitForMore() {
			return 0, errCaughtUp
		}
	}
}

// replaced reports whether another file has this file's path. An empty one does
// not count, because the writer may not have moved to it yet.
func (t *tailReader) replaced() bool {
	named, err := os.Stat(t.file.Name())
	if err != nil || named.Size() == 0 {
		return false
	}
	open, err := t.file.Stat()
	return err == nil && !os.SameFile(named, open)
}

// checkUnchanged returns errRewritten unless the file still holds the recent bytes.
func (t *tailReader) checkUnchanged() error {
	current := t.scratch[:len(t.recent)]
	n, err := t.file.ReadAt(current, t.offset-int64(len(current)))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !bytes.Equal(current[:n], t.recent) {
		return errRewritten
	}
	return nil
}
