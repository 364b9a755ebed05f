package source

import "io"

// This file logs the lines that a rotation has lost, as far as that can be known.

// A truncation describes a file as it was last observed before it was truncated.
type truncation struct {
	size int64
	// unread means that its last lines had not been read.
	unread bool
}

// held returns a cursor's lines that are in the current batch.
func (f *fileSource) held(c *cursor) []line {
	if c != f.reading {
		return nil
	}
	return f.uncommitted
}

// linesRead counts a cursor's lines that are committed or in the current batch.
func (f *fileSource) linesRead(c *cursor) int64 {
	if held := f.held(c); len(held) > 0 {
		return held[len(held)-1].end.Line
	}
	return c.At.Line
}

// hasUnread reports whether a file was observed to have lines that are neither committed
// nor in the current batch.
func (f *fileSource) hasUnread(c *cursor) bool {
	s := c.scan
	return !c.drained && (s == nil || !s.atEnd || s.tail.offset < c.size || len(s.queue) > len(f.held(c)))
}

// logTruncations reports on the truncated files whose copies have just been found. Lines
// that are written between the copy and the truncation are in neither file. They are known
// to be lost only if a poll came in that time too.
func (f *fileSource) logTruncations() {
	for _, c := range f.cursors {
		before := c.truncated
		c.truncated = nil
		if before == nil || c.file == nil || !c.file.rotated {
			continue
		}
		copied := c.size
		if before.unread && c.file.compressed() {
			copied, _ = io.Copy(io.Discard, c.file.content()) // An error shows again when the file is read.
		}
		if before.unread && copied < before.size {
			f.Logger.Warn("lines were written between the copy of a file and its truncation, and those that were not yet read are lost",
				"file", f.Path, "bytes_not_copied", before.size-copied, "copy", c.file.name)
		} else {
			f.Logger.Info("the file was copied and truncated, which drops any lines that are written in between", "file", f.Path, "copy", c.file.name)
		}
	}
}

// logGivenBack warns if lines of the current batch that were not posted cannot be read
// again, because their file was truncated while the batch was held.
func (f *fileSource) logGivenBack(lines []line) {
	c := f.reading
	if len(lines) == 0 || c.scan != nil {
		return
	}
	var end bookmark
	end.At.Position = lines[len(lines)-1].end
	if c.file == nil || c.file.compare(end) != holdsText {
		f.Logger.Warn("lines were read and not posted, and those that the truncation of their file removed are lost",
			"file", f.Path, "first_line", lines[0].end.Line, "last_line", end.At.Line)
	}
}
