package dispatch

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"
	"unicode/utf8"

	"github.com/soe-router/soe/cmd/soe/internal/dispatch/source"
)

// An invalid is a record, or one post made of it, that will never be accepted.
type invalid struct {
	record int
	to     string
	reason error
}

// An entry is one line of the file. It has the record as it was read.
type entry struct {
	Time    time.Time      `json:"time"`
	ID      string         `json:"id"`
	To      string         `json:"to,omitempty"`
	Reason  string         `json:"reason"`
	Key     any            `json:"key,omitempty"`
	Headers map[string]any `json:"headers,omitempty"`
	Value   any            `json:"value"`
}

// exact returns text as it is, and wraps bytes that a JSON string would damage.
func exact(s string) any {
	if utf8.ValidString(s) {
		return s
	}
	return map[string][]byte{"base64": []byte(s)}
}

// CheckInvalidPath creates the file of invalid messages if need be, and fails
// if it cannot be written.
func CheckInvalidPath(path string) error { return appendInvalid(path, nil, nil) }

// appendInvalid returns once the entries are on disk. It opens the file each
// time, so the file may be moved away while the dispatcher runs.
func appendInvalid(path string, records []source.Record, list []invalid) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot set invalid messages aside: %w", err)
		}
	}()
	f, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	// A crash or a full disk may have left half a line.
	w, last := bufio.NewWriterSize(f, 64<<10), []byte{'\n'}
	if info.Size() > 0 {
		if _, err := f.ReadAt(last, info.Size()-1); err != nil {
			return err
		}
	}
	if last[0] != '\n' {
		_ = w.WriteByte('\n') // Flush reports any error
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	for _, v := range list {
		r := records[v.record]
		e := entry{Time: time.Now().UTC(), ID: r.ID, To: v.to, Reason: clip(v.reason.Error(), 1000), Value: exact(string(r.Value)), Headers: map[string]any{}}
		if r.Key != "" {
			e.Key = exact(r.Key)
		}
		for name, value := range r.Headers {
			e.Headers[name] = exact(value)
		}
		if err := encoder.Encode(e); err != nil {
			return err
		}
	}
	if err := errors.Join(w.Flush(), f.Sync()); err != nil || info.Size() > 0 {
		return err
	}
	return syncFolder(filepath.Dir(path))
}

// syncFolder makes a new file's name as durable as its content.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot, and need not
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// clip keeps the first n characters of s.
func clip(s string, n int) string {
	if short := fmt.Sprintf("%.*s", n, s); len(short) < len(s) {
		return short + "…"
	}
	return s
}
