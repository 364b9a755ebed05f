package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/textfile"
	"github.com/soe-router/soe/internal/wait"
)

const (
	// filePollInterval is how often the path is checked for new lines and for rotation.
	filePollInterval = 100 * time.Millisecond
	// rotatedIdleTimeout is how long a rotated file stays open after its last write,
	// since a writer that has not reopened the path goes on writing to it. One that is
	// not among the last recentFiles gets only oldIdleTimeout.
	rotatedIdleTimeout, oldIdleTimeout = 5 * time.Minute, time.Second
	// recentFiles is also how many closed files are remembered.
	recentFiles = 8
	// missingGrace is how long the path may have no file, as in a rotation, before that is an error.
	missingGrace = 3 * time.Second
)

// FileConfig says which file of lines to read.
type FileConfig struct {
	Path string
	// StateDir holds the bookmarks for each pair of Path and Group.
	StateDir, Group string
	// Follow waits for more lines at the end of the file.
	Follow bool
}

// A fileSource reads the files that have had one path, oldest first. This file reads
// their lines, held.go commits them, and rotation.go keeps the list of the files.
type fileSource struct {
	Options
	FileConfig
	store       bookmarkStore
	stopWatcher func() // stops watch, and waits for it

	mu sync.Mutex // guards the fields below, and the cursors
	// cursors is never empty. The last is live: its file has the path, or had it last.
	cursors []*cursor
	// lastWrite is the latest modification that was seen while the live file had the
	// path. Any file that has had the path since then is at least as new.
	lastWrite time.Time
	unsaved   bool        // the bookmarks have changed since they were saved
	full      bool        // the limit of maxFiles is reached, and that has been logged
	held      []heldLines // oldest first
	// missingSince is since when the path has had no file, or zero if it has one.
	missingSince time.Time
}

// File returns a source that reads a file from where the last run stopped.
func File(cfg FileConfig, o Options) (Source, error) {
	f := &fileSource{Options: o, FileConfig: cfg}
	var err error
	f.Path, err = filepath.Abs(cfg.Path)
	if err != nil {
		return nil, err
	}
	file, err := openRegular(f.Path)
	if err != nil {
		return nil, err
	}
	var saved bookmarks
	f.store, saved, err = openBookmark(cfg.StateDir, f.Path, cfg.Group)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	if saved.At.Line > 0 {
		o.Logger.Info("going on from the last run", "after_line", saved.At.Line)
	}
	if saved.RunID != "" {
		for _, b := range append(saved.Rotated, saved.bookmark) {
			f.cursors = append(f.cursors, &cursor{bookmark: b})
			f.noteWrite(f.live())
		}
	}
	f.cursors = append(f.cursors, newCursor(file))
	_ = f.poll() // Read polls again, and reports any error.

	ctx, stop := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() { f.watch(ctx) })
	f.stopWatcher = func() { stop(); watcher.Wait() }
	return f, nil
}

func (f *fileSource) String() string { return "file " + f.Path }

func (f *fileSource) Read(ctx context.Context, maxWait time.Duration) (Batch, error) {
	records, err := f.nextRecords(ctx)
	if len(records) == 0 && err == nil {
		wait.Sleep(ctx, min(maxWait, filePollInterval))
	}
	return Batch{Records: records}, err
}

// nextRecords returns lines of the oldest file that has any.
func (f *fileSource) nextRecords(ctx context.Context) ([]Record, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// A new file that cannot be opened does not hold up the lines of the earlier ones.
	pollErr := f.poll()
	var lines []line
	var from *cursor
	for i := 0; i < len(f.cursors) && len(lines) == 0; i++ {
		var err error
		lines, err = f.readCursor(ctx, i)
		if errors.Is(err, errRewritten) {
			f.cursors[i].endScan()
			return nil, pollErr // The next poll finds out what became of the file.
		} else if err != nil {
			return nil, err
		}
		from = f.cursors[i]
	}
	// A run's ID is saved first, so that the lines have the same IDs after a crash.
	if err := f.saveChanges(); err != nil {
		return nil, err
	}
	if len(lines) == 0 && pollErr == nil && !f.Follow {
		return nil, ErrEnd
	}
	if len(lines) == 0 {
		return nil, cmp.Or(pollErr, f.checkPresent())
	}
	f.hold(from, lines)
	return toRecords(lines, filepath.Base(f.Path), from.RunID), nil
}

// checkPresent fails if the path has had no file for longer than a rotation takes.
func (f *fileSource) checkPresent() error {
	if f.missingSince.IsZero() || time.Since(f.missingSince) < missingGrace {
		return nil
	}
	return fmt.Errorf("%s has been deleted or moved; waiting for a new file with that name", f.Path)
}

// readCursor returns the next lines of the cursor at an index. It closes a rotated file
// that has no more, is not expected to get any, and has none that are held.
func (f *fileSource) readCursor(ctx context.Context, i int) ([]line, error) {
	c, newer := f.cursors[i], f.cursors[i+1:]
	if c.file == nil {
		return nil, nil
	}
	// While the newer files are empty, the writer may not have moved to them yet.
	writerMoved := slices.ContainsFunc(newer, func(n *cursor) bool { return len(n.Head) > 0 })
	rotated := writerMoved || len(newer) > 0 && c.size == 0
	idleTimeout := rotatedIdleTimeout
	if len(newer) > recentFiles {
		idleTimeout = oldIdleTimeout
	}
	// A complete file is not expected to grow, so even a half-written last line is read.
	complete := c.file.compressed() || rotated && c.idleFor(idleTimeout)
	if !c.drained || complete && c.halfLine {
		// A rotated file is read to its end once, so that a last line without a line end
		// keeps its place in the order. If it grows after that, it is followed again.
		follow := f.Follow && !complete && (!rotated || c.flushed)
		lines, err := f.readLines(ctx, c, follow, complete)
		switch {
		case errors.Is(err, io.EOF):
			c.drained, c.flushed = true, rotated
		case err != nil && c.file.compressed() && ctx.Err() == nil && !errors.Is(err, ErrNotJSONLines):
			f.Logger.Warn("the rest of a compressed file cannot be read, and is not posted", "file", c.file.name, "after_line", c.At.Line, "error", err)
			c.drained = true
		default:
			return lines, err
		}
	}
	if complete && !f.holds(c) {
		f.Logger.Info("closed a rotated file, and no longer waits for lines in it", "file", c.file.name, "lines", c.At.Line)
		c.close()
		f.unsaved = true
	}
	return nil, nil
}

// readLines returns a cursor's next lines, or io.EOF at the end of a file that is not
// followed. Unless the file is complete, it leaves a half-written last line unread.
func (f *fileSource) readLines(ctx context.Context, c *cursor, follow, complete bool) ([]line, error) {
	// The file may have been edited while the last batch was being posted.
	if c.scan != nil && c.scan.tail.checkUnchanged() != nil {
		c.endScan()
	}
	if c.scan == nil {
		if err := f.startScan(ctx, c, follow); err != nil || c.scan == nil {
			return nil, err
		}
	}
	s := c.scan
	s.tail.size, s.tail.follow = c.size, follow
	s.fill(max(f.BatchSize+1, layoutLines)) // One more line shows whether the batch is the last.
	if err := c.checkUnchanged(); err != nil {
		return nil, err
	}
	lines := s.queue
	if f.JSON && c.At.Offset == 0 && len(lines) > 0 && !lines[0].unterminated {
		if err := checkLayout(c.file.name, lines); err != nil {
			return nil, err
		}
	}
	c.halfLine = !complete && len(lines) > 0 && lines[len(lines)-1].halfWritten(f.JSON)
	if c.halfLine {
		lines = lines[:len(lines)-1]
	}
	if len(lines) > 0 || s.err == nil && !c.halfLine {
		return lines[:min(len(lines), f.BatchSize)], nil
	}

	// The scan has ended, and Read has returned its lines.
	c.endScan()
	if s.tail.offset < c.size && !c.file.compressed() && (c.halfLine || errors.Is(s.err, io.EOF)) {
		return f.readLines(ctx, c, follow, complete) // The file has grown since.
	}
	if !c.halfLine {
		return nil, s.err
	}
	if !f.Follow {
		f.Logger.Warn("the last line is invalid and has no line end, so it is left for the next run", "file", c.file.name, "line", s.queue[0].end.Line)
	}
	return nil, io.EOF
}

// startScan starts a scan at the bookmark, or at the first line if the file no longer
// starts with the text that was read. It may start none, if there is nothing to read.
func (f *fileSource) startScan(ctx context.Context, c *cursor, follow bool) (err error) {
	c.scan, err = newScan(ctx, c, follow, f.Options)
	if !errors.Is(err, textfile.ErrDifferentText) && !errors.Is(err, errCaughtUp) {
		return err
	}
	match := c.file.compare(c.bookmark)
	if err := c.checkUnchanged(); err != nil {
		return err
	}
	switch {
	case match == holdsText:
		return nil // The decoder waits for a third byte.
	case match == endsEarlier && c.file.rotated:
		return io.EOF // This copy was made before the last lines that were read.
	}
	f.Logger.Warn("the file was replaced or truncated, so it is read from its start", "file", c.file.name, "lines_before", c.At.Line)
	c.restart()
	f.unsaved = true
	c.scan, err = newScan(ctx, c, follow, f.Options)
	return err
}

// saveChanges writes the bookmarks to disk, if they have changed.
func (f *fileSource) saveChanges() error {
	if !f.unsaved {
		return nil
	}
	saved := bookmarks{bookmark: f.committed(f.live())}
	for _, c := range f.cursors[:len(f.cursors)-1] {
		saved.Rotated = append(saved.Rotated, f.committed(c))
	}
	err := f.store.save(saved)
	f.unsaved = err != nil
	return err
}

func (f *fileSource) Close(context.Context) error {
	f.stopWatcher()
	for _, c := range f.cursors {
		c.close()
	}
	return f.store.close()
}
