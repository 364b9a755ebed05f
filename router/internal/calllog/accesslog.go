package calllog

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxUnwritten is how many records may wait for the file. More are dropped.
	maxUnwritten = 32_768
	// writeInterval is how often the records that wait are written. The writer is not woken
	// for each, which would cost the thread that routes a system call.
	writeInterval = 50 * time.Millisecond
	// writeSize is about the most that one write has. It always has whole lines.
	writeSize = 256 << 10
	// closeTimeout is how long Close waits for a file that takes no bytes.
	closeTimeout = 2 * time.Second
	// warningInterval is the least time between two warnings of lost lines.
	warningInterval = time.Minute
)

// Stdout is the path that stands for standard output.
const Stdout = "-"

// An AccessLog writes every call of a Log to a file, as a line of JSON. If the file is moved
// or removed, as by logrotate, it starts a new one at the same path.
type AccessLog struct {
	source *Log
	path   string
	logger *slog.Logger

	written, failed atomic.Uint64
	stop, done      chan struct{}
	stopOnce        sync.Once

	// These belong to the goroutine that writes.
	file       *os.File
	lines      bytes.Buffer
	cutShort   bool // the file ends in a part of a line
	warnedAt   time.Time
	warnedLost uint64 // how many lines had been lost then
	lastErr    error
}

// OpenAccessLog appends the log's calls to the file at a path, or to Stdout, until Close.
func (l *Log) OpenAccessLog(path string, logger *slog.Logger) (*AccessLog, error) {
	a := &AccessLog{source: l, path: path, logger: logger, stop: make(chan struct{}), done: make(chan struct{})}
	var err error
	a.file, err = openFile(path)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	l.access = &queue{limit: maxUnwritten}
	l.noteReaders()
	l.mu.Unlock()
	go a.run()
	return a, nil
}

func openFile(path string) (*os.File, error) {
	if path == Stdout {
		return os.Stdout, nil
	}
	if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		return os.OpenFile(path, os.O_RDWR, 0) // to open it only for writing would wait for a reader
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
}

// Counts returns how many lines have been written, and how many were lost because the file
// was too slow or failed.
func (a *AccessLog) Counts() (written, dropped uint64) {
	a.source.mu.Lock()
	defer a.source.mu.Unlock()
	return a.written.Load(), a.failed.Load() + a.source.access.dropped
}

// Close writes the records that wait, and closes the file. It may be called again, and on nil.
func (a *AccessLog) Close() {
	if a == nil {
		return
	}
	a.stopOnce.Do(func() { close(a.stop) })
	select {
	case <-a.done:
	case <-time.After(closeTimeout):
		a.logger.Warn("the access log takes no more lines, so its last ones are lost", "path", a.path)
	}
}

func (a *AccessLog) run() {
	defer close(a.done)
	defer a.closeFile()
	ticker := time.NewTicker(writeInterval)
	defer ticker.Stop()
	var entries []entry
	for stopping := false; !stopping; {
		select {
		case <-ticker.C:
		case <-a.stop:
			stopping = true
		}
		a.source.mu.Lock()
		entries, a.source.access.entries = a.source.access.entries, entries[:0]
		a.source.mu.Unlock()
		if len(entries) == 0 {
			entries = nil // an idle node keeps no memory for a burst that is over
			continue
		}
		a.reopenIfMoved()
		a.write(entries)
		a.warnOfLosses()
	}
}

func (a *AccessLog) closeFile() {
	if a.path != Stdout {
		_ = a.file.Close() // each write has reported its own error
	}
}

// reopenIfMoved goes on with the old file if no new one can be made.
func (a *AccessLog) reopenIfMoved() {
	if a.path == Stdout {
		return
	}
	open, _ := a.file.Stat()
	if named, err := os.Stat(a.path); err == nil && os.SameFile(open, named) {
		return
	}
	if file, err := openFile(a.path); err == nil {
		a.closeFile()
		a.file, a.cutShort = file, false
	}
}

func (a *AccessLog) write(entries []entry) {
	encoder := json.NewEncoder(&a.lines)
	encoder.SetEscapeHTML(false)
	for i := range entries {
		_ = encoder.Encode(&entries[i].CallRecord) // a record always encodes
		if a.lines.Len() >= writeSize || i == len(entries)-1 {
			a.flush()
		}
	}
}

// flush writes the encoded lines. After a write that was cut short, as by a full disk, it
// first ends the broken line, so that the next one can be parsed.
func (a *AccessLog) flush() {
	defer a.lines.Reset()
	newline, lines := []byte("\n"), a.lines.Bytes()
	var n int
	var err error
	if a.cutShort {
		_, err = a.file.Write(newline)
	}
	if err == nil {
		n, err = a.file.Write(lines)
		a.cutShort = n > 0 && lines[n-1] != '\n'
	}
	a.written.Add(uint64(bytes.Count(lines[:n], newline)))
	a.failed.Add(uint64(bytes.Count(lines[n:], newline)))
	if err != nil {
		a.lastErr = err
	}
}

func (a *AccessLog) warnOfLosses() {
	_, lost := a.Counts()
	if lost == a.warnedLost || time.Since(a.warnedAt) < warningInterval {
		return
	}
	cause := "calls came faster than they could be written"
	if a.lastErr != nil {
		cause = a.lastErr.Error()
	}
	a.logger.Warn("the access log has lost lines", "path", a.path, "lines", lost-a.warnedLost, "cause", cause)
	a.warnedAt, a.warnedLost, a.lastErr = time.Now(), lost, nil
}
