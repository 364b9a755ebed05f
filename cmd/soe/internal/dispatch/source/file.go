package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"time"

	"github.com/soe-router/soe/internal/textfile"
	"github.com/soe-router/soe/internal/wait"
)

// filePollInterval is how often a followed file is checked for new lines.
const filePollInterval = 100 * time.Millisecond

// FileConfig says which file of lines to read.
type FileConfig struct {
	Path string
	// StateDir holds a bookmark for each pair of Path and Group.
	StateDir, Group string
	// Follow waits for more lines at the end of the file.
	Follow bool
}

// A fileSource identifies its file by content. A file that starts with the text
// that has been committed is the same file, whatever its inode, and is read from
// the bookmark. Any other file is read from its start.
type fileSource struct {
	Options
	FileConfig
	file     *os.File
	store    bookmarkStore
	bookmark bookmark // the end of the last committed line
	scan     *scan    // nil until the next Read starts one
}

// A scan is one pass over the file, from the bookmark on.
//
// The decoder treats the first end of input as final, so at the end of a followed
// file the read below it must be suspended rather than fail. The scan is therefore a
// coroutine: next returns errCaughtUp at that point, and a later call resumes the read.
type scan struct {
	tail  *tailReader
	next  func() (line, error, bool)
	stop  func()
	queue []line // read, and not yet committed
	err   error  // why the scan has ended, or nil
}

// File returns a source that reads a file from where the last run stopped.
func File(cfg FileConfig, o Options) (Source, error) {
	f := &fileSource{Options: o, FileConfig: cfg}
	var err error
	f.Path, err = filepath.Abs(cfg.Path)
	if err != nil {
		return nil, err
	}
	if err := f.open(); err != nil {
		return nil, err
	}
	f.store, f.bookmark, err = openBookmark(cfg.StateDir, f.Path, cfg.Group)
	if err != nil {
		return nil, errors.Join(err, f.file.Close())
	}
	if f.bookmark.At.Line > 0 {
		o.Logger.Info("going on from the last run", "after_line", f.bookmark.At.Line)
	}
	return f, nil
}

// open opens the file that has the path now, in place of any earlier one.
func (f *fileSource) open() error {
	// Opening a named pipe would block.
	if info, err := os.Stat(f.Path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; a pipe goes to standard input", f.Path)
	}
	file, err := os.Open(f.Path)
	if err != nil {
		return err
	}
	if f.file != nil {
		_ = f.file.Close() // It was only read.
	}
	f.file = file
	return nil
}

func (f *fileSource) String() string { return "file " + f.Path }

func (f *fileSource) Read(ctx context.Context) (Batch, error) {
	// The file may have been edited while the last batch was being posted.
	if f.scan != nil && f.scan.tail.checkUnchanged() != nil {
		f.endScan()
	}
	if f.scan == nil {
		err := f.startScan(ctx)
		if errors.Is(err, errCaughtUp) {
			wait.Sleep(ctx, filePollInterval)
			return Batch{}, nil
		}
		if err != nil {
			return Batch{}, err
		}
	}
	s := f.scan
	s.fill(f.BatchSize)
	if len(s.queue) > 0 {
		return Batch{Records: toRecords(s.queue, filepath.Base(f.Path), f.bookmark.RunID)}, nil
	}
	if s.err == nil {
		wait.Sleep(ctx, filePollInterval)
		return Batch{}, nil
	}

	// All the lines of this scan are committed. The next Read starts another.
	f.endScan()
	switch {
	case s.tail.rotated:
		return Batch{}, f.open()
	case errors.Is(s.err, io.EOF):
		return Batch{}, ErrEnd
	case errors.Is(s.err, errRewritten):
		return Batch{}, nil
	case errors.Is(s.err, errCaughtUp):
		wait.Sleep(ctx, filePollInterval)
		return Batch{}, nil
	}
	return Batch{}, s.err
}

// startScan starts a scan at the bookmark, or at the first line if the file no
// longer starts with the text that was committed.
func (f *fileSource) startScan(ctx context.Context) error {
	if f.bookmark.RunID != "" {
		err := f.resume(ctx)
		if !errors.Is(err, textfile.ErrDifferentText) {
			return err
		}
		f.Logger.Warn("the file was replaced or truncated, so it is read from its start", "file", f.Path, "lines_before", f.bookmark.At.Line)
	}
	// The run's ID is saved first, so that the lines have the same IDs after a crash.
	start := bookmark{RunID: newRunID()}
	if err := f.store.save(start); err != nil {
		return err
	}
	f.bookmark = start
	return f.resume(ctx)
}

// resume checks the text before the bookmark, and starts a scan after it. It
// returns errCaughtUp if that text is intact but the scan cannot start until the
// file has grown.
func (f *fileSource) resume(ctx context.Context) error {
	if err := f.bookmark.upgrade(f.file); err != nil {
		return err
	}
	tail := &tailReader{file: f.file, follow: f.Follow}
	lines := newLineReader(tail, f.MaxValue)
	err := lines.Resume(ctx, f.bookmark.At.Position)
	if errors.Is(err, errCaughtUp) {
		// Either the file was truncated, or the decoder is holding back its last
		// bytes, as it does in a file of under three. Reading it to its end tells which.
		whole := newLineReader(&tailReader{file: f.file}, f.MaxValue)
		return cmp.Or(whole.Resume(ctx, f.bookmark.At.Position), errCaughtUp)
	}
	if err != nil {
		return err
	}
	s := &scan{tail: tail}
	s.next, s.stop = iter.Pull2(func(yield func(line, error) bool) {
		tail.waitForMore = func() bool { return yield(line{}, errCaughtUp) }
		for s.err == nil {
			l, err := nextLine(lines)
			s.err = err
			if !yield(l, err) {
				return
			}
		}
	})
	f.scan = s
	return nil
}

// fill reads lines until the queue holds a full batch or the file has no more.
func (s *scan) fill(batchSize int) {
	size := 0
	for _, l := range s.queue {
		size += len(l.text)
	}
	for s.err == nil && len(s.queue) < batchSize && size < maxBatchBytes {
		l, err, _ := s.next()
		if err != nil {
			return
		}
		s.queue = append(s.queue, l)
		size += len(l.text)
	}
}

func (f *fileSource) endScan() {
	if f.scan != nil {
		f.scan.stop()
		f.scan = nil
	}
}

func (f *fileSource) Commit(_ context.Context, done []bool) error {
	n := donePrefix(done)
	if n == 0 {
		return nil
	}
	f.bookmark.At.Position = f.scan.queue[n-1].end
	f.scan.queue = f.scan.queue[n:]
	return f.store.save(f.bookmark)
}

func (f *fileSource) Close(context.Context) error {
	f.endScan()
	return errors.Join(f.file.Close(), f.store.close())
}
