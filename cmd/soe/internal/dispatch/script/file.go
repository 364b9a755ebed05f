package script

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/textfile"
)

const (
	maxScript = 1 << 20
	// pollInterval is how often the file is read. A change is loaded only when two reads
	// in a row agree, so that a half-written file is not.
	pollInterval = 250 * time.Millisecond
	// A new version is tested on the last few messages that the old one accepted.
	maxSamples, maxSampleSize = 8, 64 << 10
)

// A File is a script that is reloaded when its file changes. It is safe for concurrent
// use.
type File struct {
	path   string
	limits Limits
	log    *slog.Logger
	// lastRead is the text at the last poll, and lastTried is the last text that was
	// loaded or refused. Only Watch uses them.
	lastRead, lastTried []byte

	mu      sync.Mutex // guards the fields below
	program *program
	status  Status
	samples []Input // the latest messages that the program accepted
}

// Status describes the version that runs.
type Status struct {
	Name   string
	Loaded time.Time
	// Refused is why the file's present text does not run, or empty if it does.
	Refused string
}

// Open loads a script.
func Open(path string, limits Limits, log *slog.Logger) (*File, error) {
	text, err := textfile.ReadFile(path, maxScript)
	if err != nil {
		return nil, err
	}
	f := &File{path: path, limits: limits, log: log, lastRead: text, lastTried: text, status: Status{Name: filepath.Base(path), Loaded: time.Now()}}
	f.program, err = compile(f.status.Name, text, limits, log)
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Route runs the script. An error makes the message invalid.
func (f *File) Route(in Input) ([]Post, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	posts, err := f.program.run(in)
	if err == nil && len(in.Body) <= maxSampleSize {
		f.samples = append(f.samples[max(0, len(f.samples)-maxSamples+1):], in)
	}
	return posts, err
}

// Status tells which version runs.
func (f *File) Status() Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.status
}

// Watch reloads the script when it changes, until ctx ends. It compares the
// text, since editors and Kubernetes replace a file in many ways.
func (f *File) Watch(ctx context.Context) {
	for ticks := time.Tick(pollInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			f.poll()
		}
	}
}

// poll reads the file, and loads it if it has changed and is stable. If the new version
// is refused, the old one goes on running.
func (f *File) poll() {
	text, err := textfile.ReadFile(f.path, maxScript)
	if err != nil {
		text = []byte(err.Error()) // The error is then reported once, like a broken script.
	}
	stable := bytes.Equal(text, f.lastRead)
	f.lastRead = text
	if !stable || bytes.Equal(text, f.lastTried) {
		return
	}
	f.lastTried = text
	var next *program
	if err == nil {
		next, err = f.validate(text)
	}
	if err != nil {
		f.log.Error("refused the new script, and kept the old one", "error", err)
	} else {
		f.log.Info("reloaded the script")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		f.status.Refused = err.Error()
		return
	}
	f.program, f.status.Loaded, f.status.Refused = next, time.Now(), ""
}

// validate compiles a new version. It also refuses one that fails on every recent
// message, as after a typo in a field's name, because that would set the whole stream
// aside.
func (f *File) validate(text []byte) (*program, error) {
	next, err := compile(filepath.Base(f.path), text, f.limits, f.log)
	f.mu.Lock()
	samples := slices.Clone(f.samples)
	f.mu.Unlock()
	if err != nil || len(samples) == 0 {
		return next, err
	}
	for _, in := range samples {
		_, err = next.run(in)
		if _, rejected := errors.AsType[rejection](err); err == nil || rejected {
			return next, nil
		}
	}
	return nil, fmt.Errorf("it fails on every recent message: %w", err)
}
