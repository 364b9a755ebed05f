package source

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"time"
)

const filePoll = 100 * time.Millisecond

// Lines names a file of lines.
type Lines struct {
	Path string
	// StateDir keeps an offset for each Path and Group.
	StateDir, Group string
	// Follow waits for more at the end of the file.
	Follow bool
}

// file knows its file by what it has read of it. A file that starts with those
// bytes is the same one, whatever its inode, and any other is read from its start.
type file struct {
	Options
	Lines
	input    *os.File
	bookmark bookmark
	buffer   []byte

	place
	// checkFrom is where the next Read starts to compare: the file's start after
	// it was opened, and from then on a little before At.
	checkFrom mark
	held      []line
}

// File reads a file from where the last run stopped.
func File(l Lines, o Options) (Source, error) {
	f := &file{Options: o, Lines: l, buffer: make([]byte, chunkSize)}
	var err error
	if f.Path, err = filepath.Abs(l.Path); err != nil {
		return nil, err
	}
	if err := f.open(); err != nil {
		return nil, err
	}
	if f.bookmark, f.place, err = openBookmark(l.StateDir, f.Path, l.Group); err != nil {
		return nil, errors.Join(err, f.input.Close())
	}
	if f.At.Line > 0 {
		o.Logger.Info("going on from the last run", "after_line", f.At.Line)
	}
	return f, nil
}

func (f *file) open() error {
	// Opening a named pipe would block.
	if info, err := os.Stat(f.Path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; a pipe goes to standard input", f.Path)
	}
	input, err := os.Open(f.Path)
	if err != nil {
		return err
	}
	if f.input != nil {
		_ = f.input.Close() // it was only read
	}
	f.input, f.checkFrom = input, mark{}
	return nil
}

func (f *file) String() string { return "file " + f.Path }

func (f *file) Read(ctx context.Context) (Batch, error) {
	if f.Run == "" {
		// Saved first, so that the lines have the same ids after a crash.
		start := place{Run: rand.Text()[:8]}
		if err := f.bookmark.save(start); err != nil {
			return Batch{}, err
		}
		f.place, f.checkFrom = start, mark{}
	}
	replaced := f.replaced()
	lines, err := f.scan(replaced || !f.Follow)
	if err != nil {
		return Batch{}, err
	}
	// Comparing after the scan shows that the lines follow what was read before.
	if same, err := f.unchanged(ctx); err != nil {
		return Batch{}, err
	} else if !same {
		f.Logger.Warn("the file was replaced or truncated, so it is read from its start", "file", f.Path, "lines_before", f.At.Line)
		f.Run = ""
		return Batch{}, nil
	}
	switch f.held = lines; {
	case len(lines) > 0:
	case replaced:
		return Batch{}, f.open()
	case !f.Follow:
		return Batch{}, ErrEnd
	default:
		sleep(ctx, filePoll)
	}
	records := make([]Record, len(lines))
	for i, l := range lines {
		records[i] = l.record(filepath.Base(f.Path), f.Run)
	}
	return Batch{Records: records}, nil
}

// replaced reports whether another file has the path. While that one is empty,
// the writer may not have moved to it yet.
func (f *file) replaced() bool {
	named, err := os.Stat(f.Path)
	if err != nil || named.Size() == 0 {
		return false
	}
	open, err := f.input.Stat()
	return err == nil && !os.SameFile(named, open)
}

// scan returns the next lines. A last one without a line end counts only if the
// file is complete.
func (f *file) scan(complete bool) ([]line, error) {
	s := splitter{at: f.At, limit: f.MaxValue}
	for offset := f.At.Offset; len(s.lines) < f.Batch && (len(s.lines) == 0 || offset-f.At.Offset < batchBytes); {
		n, err := f.input.ReadAt(f.buffer, offset)
		s.write(f.buffer[:n])
		if offset += int64(n); errors.Is(err, io.EOF) {
			if complete {
				s.finish()
			}
			break
		} else if err != nil {
			return nil, err
		}
	}
	return s.lines[:min(len(s.lines), f.Batch)], nil
}

func (f *file) unchanged(ctx context.Context) (bool, error) {
	sum := f.checkFrom.Sum
	for offset := f.checkFrom.Offset; offset < f.At.Offset; {
		n, err := f.input.ReadAt(f.buffer[:min(chunkSize, f.At.Offset-offset)], offset)
		if errors.Is(err, io.EOF) {
			return false, nil
		} else if err := errors.Join(err, ctx.Err()); err != nil {
			return false, err
		}
		sum, offset = crc32.Update(sum, crc32.IEEETable, f.buffer[:n]), offset+int64(n)
		if f.At.Offset-offset >= chunkSize {
			f.checkFrom = mark{Offset: offset, Sum: sum} // so that a long file is compared once
		}
	}
	return sum == f.At.Sum, nil
}

func (f *file) Commit(_ context.Context, done []bool) error {
	n := leading(done)
	if n == 0 {
		return nil
	}
	f.checkFrom, f.At = f.At, f.held[n-1].end
	return f.bookmark.save(f.place)
}

func (f *file) Close(context.Context) error {
	return errors.Join(f.input.Close(), f.bookmark.db.Close())
}
