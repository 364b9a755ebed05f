package source

import (
	"errors"
	"io"
	"time"
)

// sampleSize is how many of a file's last bytes are compared to notice a truncation.
// The size alone would not show one, because the file may have grown again since.
const sampleSize = 4 << 10

// A cursor is the state of reading one file that has, or had, the source's path.
type cursor struct {
	// The bookmark is after the last line that Read has returned. What is saved stays
	// before the lines that are still held.
	bookmark
	// file is nil if the cursor is closed, or its file has yet to be found.
	file *openFile
	// size and sample are the file's size and last bytes when it was last observed.
	// Nothing beyond size is read, so a changed sample reveals any truncation of lines
	// that were read.
	size   int64
	sample []byte

	scan *scan // nil until a Read starts one
	// drained means that the last scan reached the end, and nothing was written since.
	drained bool
	// halfLine means that the last scan left a half-written line at the end.
	halfLine bool
	// flushed means that a scan has reached the end since the file was rotated.
	flushed bool
	// rotatedAt is when another file took the path, or zero if that was in an earlier run.
	rotatedAt time.Time
	// truncated is set from when the live file is found rewritten until its copy has been looked for.
	truncated *truncation
}

// newCursor returns a cursor at the start of a file.
func newCursor(file *openFile) *cursor {
	c := &cursor{bookmark: bookmark{RunID: newRunID()}}
	c.attach(file)
	return c
}

// attach makes the cursor read a file, in place of any other. The bookmark keeps its place.
func (c *cursor) attach(file *openFile) {
	if old := c.detach(); old != nil {
		old.close()
	}
	c.file, c.Head, c.Closed = file, nil, false
	if !file.rotated {
		c.Target = file.name
	}
}

// detach gives up the cursor's file without closing it.
func (c *cursor) detach() *openFile {
	c.endScan()
	file := c.file
	*c = cursor{bookmark: c.bookmark, rotatedAt: c.rotatedAt, truncated: c.truncated}
	return file
}

// close leaves only the bookmark, by which the file is still recognised.
func (c *cursor) close() {
	if file := c.detach(); file != nil {
		file.close()
	}
	c.Closed = true
}

// restart moves the bookmark to the start of the file, whose lines then get new IDs.
func (c *cursor) restart() {
	c.endScan()
	c.bookmark = bookmark{RunID: newRunID(), Target: c.Target, Head: c.Head, Modified: c.Modified}
}

func (c *cursor) endScan() {
	if c.scan != nil {
		c.scan.stop()
		c.scan = nil
	}
}

// observe takes note of what has been written to the file. If it returns errRewritten,
// the cursor still describes the earlier content.
func (c *cursor) observe() (changed bool, err error) {
	info, err := c.file.Stat()
	if err != nil {
		return false, err
	}
	if info.Size() == c.size && info.ModTime().Equal(c.Modified) {
		return false, c.checkUnchanged()
	}
	sample := make([]byte, min(info.Size(), sampleSize))
	_, err = c.file.ReadAt(sample, info.Size()-int64(len(sample)))
	if errors.Is(err, io.EOF) {
		return false, errRewritten
	}
	head := c.Head
	if err == nil && len(head) < headSize {
		head, err = c.file.readHead()
	}
	// Checking last shows that the new sample and head belong to the same content.
	if err := errors.Join(err, c.checkUnchanged()); err != nil {
		return false, err
	}
	c.size, c.sample, c.Head, c.Modified, c.drained = info.Size(), sample, head, info.ModTime(), false
	return true, nil
}

// checkUnchanged returns errRewritten unless the file still holds the sample.
func (c *cursor) checkUnchanged() error {
	return checkBytes(c.file.File, c.sample, c.size, make([]byte, len(c.sample)))
}

// sameContent reports whether the file starts as it did when it was observed. An empty
// file must still be empty.
func (c *cursor) sameContent() bool {
	info, err := c.file.Stat()
	return err == nil && (c.size > 0 || info.Size() == 0) && c.checkUnchanged() == nil
}

// idleFor reports whether the file has been neither written nor rotated for so long.
func (c *cursor) idleFor(d time.Duration) bool {
	return time.Since(c.Modified) > d && time.Since(c.rotatedAt) > d
}
