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

	"github.com/soe-router/soe/internal/excerpt"
)

// maxInvalidReason bounds the bytes of the reason in an invalidEntry.
const maxInvalidReason = 2048

// An invalidMessage is a record, or one post made from it, that will never be accepted.
type invalidMessage struct {
	record *record
	to     string // the target, as "app/service"
	reason error
}

// An invalidEntry is one line of the file of invalid messages. It holds the record as it
// was read.
type invalidEntry struct {
	Time    time.Time      `json:"time"`
	ID      string         `json:"id"`
	To      string         `json:"to,omitempty"`
	Reason  string         `json:"reason"`
	Key     any            `json:"key,omitempty"`
	Headers map[string]any `json:"headers,omitempty"`
	Value   any            `json:"value"`
}

// losslessJSON returns s itself if it is valid UTF-8, and otherwise an object with s in
// base64, because a JSON string would replace the invalid bytes.
func losslessJSON(s string) any {
	if utf8.ValidString(s) {
		return s
	}
	return map[string][]byte{"base64": []byte(s)}
}

// CheckInvalidPath creates the file of invalid messages if need be, and fails
// if it cannot be written.
func CheckInvalidPath(path string) error { return appendInvalid(path, nil) }

// appendInvalid returns once the entries are on disk. It opens the file each
// time, so the file may be moved away while the dispatcher runs.
func appendInvalid(path string, list []invalidMessage) (err error) {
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
	w := bufio.NewWriterSize(f, 64<<10)
	// A crash or a full disk may have left half a line, which must not run into the next.
	if info.Size() > 0 {
		var last [1]byte
		if _, err := f.ReadAt(last[:], info.Size()-1); err != nil {
			return err
		}
		if last[0] != '\n' {
			_ = w.WriteByte('\n') // Flush reports any error.
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	for _, message := range list {
		r := message.record
		e := invalidEntry{Time: time.Now().UTC(), ID: r.ID, To: message.to, Reason: excerpt.Shorten(message.reason.Error(), maxInvalidReason), Value: losslessJSON(string(r.Value)), Headers: map[string]any{}}
		if r.Key != "" {
			e.Key = losslessJSON(r.Key)
		}
		for name, value := range r.Headers {
			e.Headers[name] = losslessJSON(value)
		}
		if err := encoder.Encode(e); err != nil {
			return err
		}
	}
	if err := errors.Join(w.Flush(), f.Sync()); err != nil || info.Size() > 0 {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// syncDir makes a new file's name as durable as its content.
func syncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a directory, and does not need to.
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
