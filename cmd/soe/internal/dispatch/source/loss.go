package source

import "io"

// This file logs the lines that a rotation has lost, as far as that can be known.

// A truncation describes a file as it was last observed before it was truncated.
type truncation struct {
	size int64
	// unread means that its last lines had not been read.
	unread bool
}

// hasUnread reports whether a file was observed to have lines that Read has not returned.
func (c *cursor) hasUnread() bool {
	s := c.scan
	return !c.drained && (s == nil || !s.atEnd || s.tail.offset < c.size || len(s.queue) > 0)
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

// logGivenBack warns if held lines cannot be read again, because their file was truncated
// meanwhile.
func (f *fileSource) logGivenBack(h heldLines) {
	var end bookmark
	end.At.Position = h.ends[len(h.ends)-1]
	if c := h.cursor; c.file == nil || c.file.compare(end) != holdsText {
		f.Logger.Warn("lines were read and not posted, and those that the truncation of their file removed are lost",
			"file", f.Path, "first_line", h.ends[0].Line, "last_line", end.At.Line)
	}
}
