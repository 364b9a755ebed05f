// Package textfile reads text as people save it: in UTF-8 with or without a byte
// order mark, in UTF-16 with one, and with LF, CRLF or CR line ends.
//
// [Decode] turns bytes into text, and [LineReader] splits text into lines. The
// other functions combine those two for the common cases.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns the text of r. It drops a byte order mark and converts the
// encoding that the mark announces to UTF-8. Without a mark, the bytes pass unchanged.
//
// The decoder returns nothing until it has three bytes or r ends, because a mark
// can be that long. On a pipe that stays open, a first line of one byte therefore
// waits for the next byte. The first error from r, including io.EOF, is final.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Read returns the text of r. It fails if the text has more than limit bytes.
func Read(r io.Reader, limit int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(Decode(r), int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(text) > limit {
		return nil, fmt.Errorf("it has more than the limit of %d bytes", limit)
	}
	return text, nil
}

// ReadFile is [Read] for the file at path. Its errors name the file.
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
