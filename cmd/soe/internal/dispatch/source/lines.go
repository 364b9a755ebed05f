package source

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"github.com/soe-router/soe/internal/textfile"
)

// readSize is the most bytes that one read of a file or a pipe returns.
const readSize = 64 << 10

// A line is a line of a file or a pipe that is not blank.
type line struct {
	text []byte // without the line end
	// fullSize is the size of a line that was cut to the limit, and 0 for any other.
	fullSize int64
	end      textfile.Position
}

// newLineReader returns a reader of the lines in input, which it reads readSize bytes at a time.
func newLineReader(input io.Reader, limit int) *textfile.LineReader {
	return textfile.NewLineReader(textfile.Decode(bufio.NewReaderSize(input, readSize)), limit)
}

// nextLine returns the next line that is not blank. A line that is too long is
// no error here: it becomes an invalid record, and reading goes on after it.
func nextLine(r *textfile.LineReader) (line, error) {
	for {
		var fullSize int64
		text, err := r.Next()
		if errors.Is(err, textfile.ErrLineTooLong) {
			fullSize, err = r.SkipRest()
		}
		if err != nil {
			return line{}, err
		}
		// Where files were concatenated, each part's byte order mark starts a line.
		text = bytes.TrimPrefix(text, []byte("\ufeff"))
		if fullSize > 0 || len(bytes.TrimSpace(text)) > 0 {
			return line{text: bytes.Clone(text), fullSize: fullSize, end: r.Position()}, nil
		}
	}
}

// newRunID returns the part of a record's ID that tells one pass over an input
// from the next, since line numbers start again in each.
func newRunID() string { return rand.Text()[:8] }

// toRecords gives each line the ID "origin/runID/line number".
func toRecords(lines []line, origin, runID string) []Record {
	records := make([]Record, len(lines))
	for i, l := range lines {
		records[i] = Record{ID: fmt.Sprintf("%s/%s/%d", origin, runID, l.end.Line), Origin: origin, Partition: origin, Value: l.text}
		if l.fullSize > 0 {
			records[i].Problem = fmt.Sprintf("the line has %d bytes, which is over the limit; only its start is kept", l.fullSize)
		}
	}
	return records
}
