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
	// A change is taken when two looks in a row agree, and so not half written.
	lookInterval = 250 * time.Millisecond
	// A new version is tried on the last messages that the old one accepted.
	maxSamples, maxSampleSize = 8, 64 << 10
)

// A File is a script that follows its file. It is safe for concurrent use.
type File struct {
	path   string
	limits Limits
	log    *slog.Logger
	// seen is the text at the last look, and judged the last that was taken or refused.
	seen, judged []byte

	mu      sync.Mutex
	program *program
	status  Status
	samples []Input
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
	f := &File{path: path, limits: limits, log: log, seen: text, judged: text, status: Status{Name: filepath.Base(path), Loaded: time.Now()}}
	if f.program, err = compile(f.status.Name, text, limits, log); err != nil {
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
	for ticks := time.Tick(lookInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			f.look()
		}
	}
}

func (f *File) look() {
	text, err := textfile.ReadFile(f.path, maxScript)
	if err != nil {
		text = []byte(err.Error()) // to be reported once, as a broken text is
	}
	settled := bytes.Equal(text, f.seen)
	if f.seen = text; !settled || bytes.Equal(text, f.judged) {
		return
	}
	f.judged = text
	var next *program
	if err == nil {
		next, err = f.try(text)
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

// try also refuses a script that compiles and then breaks on every message, as
// after a slip in a field's name. It would set the whole stream aside.
func (f *File) try(text []byte) (*program, error) {
	next, err := compile(filepath.Base(f.path), text, f.limits, f.log)
	f.mu.Lock()
	samples := slices.Clone(f.samples)
	f.mu.Unlock()
	if err != nil || len(samples) == 0 {
		return next, err
	}
	for _, in := range samples {
		_, err = next.run(in)
		if _, verdict := errors.AsType[rejection](err); err == nil || verdict {
			return next, nil
		}
	}
	return nil, fmt.Errorf("it fails on every recent message: %w", err)
}
