// Package textfile reads text as people save it: with or without a byte order
// mark, in UTF-8 or Windows' UTF-16, and with any kind of line end.
package textfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decode drops a byte order mark and converts to UTF-8 what it announces.
// Without a mark, the bytes pass unchanged.
func decode(r io.Reader) io.Reader {
	in := bufio.NewReader(r)
	// BOMOverride waits for three bytes, which would hold back a short first
	// line from a pipe, so it is used only if the first byte could start a mark.
	first, err := in.Peek(1)
	switch {
	case err != nil:
		return failed{err}
	case first[0] == 0xEF || first[0] == 0xFE || first[0] == 0xFF:
		return transform.NewReader(in, unicode.BOMOverride(transform.Nop))
	}
	return in
}

// failed repeats an error that Peek has consumed.
type failed struct{ err error }

func (f failed) Read([]byte) (int, error) { return 0, f.err }

// Read returns the text of r, which may be at most limit bytes.
func Read(r io.Reader, limit int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(decode(r), int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(text) > limit {
		return nil, fmt.Errorf("it has more than the limit of %d bytes", limit)
	}
	return text, nil
}

// ReadFile returns the text of a file, which may be at most limit bytes.
func ReadFile(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := Read(f, limit)
	if _, named := errors.AsType[*os.PathError](err); err != nil && !named {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, err
}

// Lines yields each line of r without its end (LF, CRLF or CR), as soon as it is
// complete. A line is valid until the next is read. An error, such as a line of
// more than limit bytes, is the last thing yielded.
func Lines(r io.Reader, limit int) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		in := bufio.NewReader(decode(r))
		var line []byte
		for n, previous := 1, byte(0); ; {
			b, err := in.ReadByte()
			switch {
			case errors.Is(err, io.EOF):
				if len(line) > 0 {
					yield(line, nil)
				}
				return
			case err != nil:
				yield(nil, err) // half a line is never passed on
				return
			case b == '\n' && previous == '\r':
			case b == '\n' || b == '\r':
				if !yield(line, nil) {
					return
				}
				line, n = line[:0], n+1
			case len(line) == limit:
				yield(nil, fmt.Errorf("line %d has more than the limit of %d bytes", n, limit))
				return
			default:
				line = append(line, b)
			}
			previous = b
		}
	}
}
