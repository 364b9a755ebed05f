package source

import (
	"context"
	"io"
	"iter"
)

// A scan is one pass over a file, from its bookmark on.
//
// The decoder treats the first end of input as final, so at the end of a followed
// file the read below it must be suspended rather than fail. The scan is therefore a
// coroutine: next returns errCaughtUp at that point, and a later call resumes the read.
type scan struct {
	tail  *tailReader // not read if the file is compressed
	next  func() (line, error, bool)
	stop  func()
	queue []line // read from the file, and not yet returned by Read
	atEnd bool   // the last read found no line
	err   error  // why the scan has ended, or nil
}

// newScan checks the text before a cursor's bookmark, and starts a scan after it.
func newScan(ctx context.Context, c *cursor, follow bool, o Options) (*scan, error) {
	if err := c.upgrade(c.file.content()); err != nil {
		return nil, err
	}
	s := &scan{tail: &tailReader{file: c.file.File, size: c.size, follow: follow}}
	var content io.Reader = s.tail
	if c.file.compressed() {
		content = c.file.content()
	}
	lines := newLineReader(content, o.MaxValue)
	if err := lines.Resume(ctx, c.At.Position); err != nil {
		return nil, err
	}
	s.next, s.stop = iter.Pull2(func(yield func(line, error) bool) {
		s.tail.waitForMore = func() bool { return yield(line{}, errCaughtUp) }
		for s.err == nil {
			l, err := nextLine(lines, o.JSON)
			s.err = err
			if !yield(l, err) {
				return
			}
		}
	})
	return s, nil
}

// fill reads until the queue holds count lines or the bytes of a full batch, or the
// file has no more.
func (s *scan) fill(count int) {
	size := 0
	for _, l := range s.queue {
		size += len(l.text)
	}
	for s.err == nil && len(s.queue) < count && size < maxBatchBytes {
		l, err, _ := s.next()
		s.atEnd = err != nil
		if s.atEnd {
			return
		}
		s.queue = append(s.queue, l)
		size += len(l.text)
	}
}
