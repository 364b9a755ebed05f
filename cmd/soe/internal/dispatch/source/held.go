package source

import (
	"context"
	"slices"

	"github.com/soe-router/soe/internal/textfile"
)

// This file keeps track of the lines of files that were read and are not yet committed.

// heldLines are consecutive held lines of one file.
type heldLines struct {
	cursor *cursor
	// runID differs from the cursor's once its file has been replaced. The lines are then
	// no longer in it.
	runID string
	start textfile.Position   // before the first line
	ends  []textfile.Position // after each line; never empty
}

// of reports whether the lines are from the text that c reads now.
func (h heldLines) of(c *cursor) bool { return h.cursor == c && h.runID == c.RunID }

// hold moves a cursor past the first lines of its scan, and notes them as held.
func (f *fileSource) hold(c *cursor, lines []line) {
	if len(f.held) == 0 || !f.held[len(f.held)-1].of(c) {
		f.held = append(f.held, heldLines{cursor: c, runID: c.RunID, start: c.At.Position})
	}
	last := &f.held[len(f.held)-1]
	for _, l := range lines {
		last.ends = append(last.ends, l.end)
	}
	c.At.Position, c.scan.queue = lines[len(lines)-1].end, c.scan.queue[len(lines):]
}

// holds reports whether any of a cursor's lines are held.
func (f *fileSource) holds(c *cursor) bool {
	return slices.ContainsFunc(f.held, func(h heldLines) bool { return h.of(c) })
}

// committed returns a cursor's bookmark as it may be saved, which is before its held lines.
func (f *fileSource) committed(c *cursor) bookmark {
	saved := c.bookmark
	if i := slices.IndexFunc(f.held, func(h heldLines) bool { return h.of(c) }); i >= 0 {
		saved.At.Position = f.held[i].start
	}
	return saved
}

// Commit moves the saved bookmarks up to the first line that is not done.
func (f *fileSource) Commit(_ context.Context, done []bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for left := DonePrefix(done); left > 0; {
		h := &f.held[0]
		n := min(left, len(h.ends))
		h.start, h.ends, left = h.ends[n-1], h.ends[n:], left-n
		if len(h.ends) == 0 {
			f.held = f.held[1:]
		}
		f.unsaved = true
	}
	return f.saveChanges()
}

// Release moves each cursor back to its first held line.
func (f *fileSource) Release(context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, h := range f.held {
		f.logGivenBack(h)
	}
	for _, h := range slices.Backward(f.held) {
		if c := h.cursor; h.of(c) {
			c.endScan()
			c.At.Position, c.drained, c.flushed = h.start, false, false
		}
	}
	f.held = nil
}
