package source

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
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
	// unterminated means that the input ended before a line end.
	unterminated bool
	end          textfile.Position
}

// halfWritten reports whether the line is invalid, and may be so only because its
// writer has not finished it.
func (l line) halfWritten(isJSON bool) bool {
	return l.unterminated && (l.fullSize > 0 || isJSON && !json.Valid(l.text))
}

// newLineReader returns a reader of the lines in input, which it reads readSize bytes at a time.
func newLineReader(input io.Reader, limit int) *textfile.LineReader {
	return textfile.NewLineReader(textfile.Decode(bufio.NewReaderSize(input, readSize)), limit)
}

// nextLine returns the next line that is not blank. A line that is too long is
// no error here: it becomes an invalid record, and reading goes on after it.
func nextLine(r *textfile.LineReader, isJSON bool) (line, error) {
	for {
		// A writer that does not append keeps its offset when its file is truncated,
		// so the file then starts with NULs. In JSON they are never part of a message.
		r.SkipNULs = isJSON || r.Position().Line == 0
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
			return line{text: bytes.Clone(text), fullSize: fullSize, unterminated: r.Unterminated(), end: r.Position()}, nil
		}
	}
}

// layoutLines is how many lines tell a value that spans lines from a broken first line.
// Two do not, because a whole message can pass for the value that a broken one lacks.
const layoutLines = 3

// checkLayout returns ErrNotJSONLines if the first lines of an input are parts of one
// JSON value. Read one by one, most of its lines would be set aside and a few posted.
func checkLayout(name string, lines []line) error {
	var texts [][]byte
	for _, l := range lines[:min(len(lines), layoutLines)] {
		if l.fullSize > 0 {
			break
		}
		texts = append(texts, bytes.TrimSpace(l.text))
	}
	if len(texts) == 0 || json.Valid(texts[0]) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(append(bytes.Join(texts, []byte("\n")), '\n')))
	err := decoder.Decode(new(json.RawMessage))
	endsLater := err == nil && decoder.InputOffset() > int64(len(texts[0]))
	stillOpen := errors.Is(err, io.ErrUnexpectedEOF)
	switch isArray := texts[0][0] == '['; {
	case isArray && (endsLater || stillOpen):
		return fmt.Errorf("%s holds a JSON array over several lines, but %w; jq -c '.[]' converts it", name, ErrNotJSONLines)
	case endsLater, stillOpen && (len(texts) == layoutLines || string(texts[0]) == "{"):
		return fmt.Errorf("%s holds a JSON object over several lines, but %w; jq -c . converts it", name, ErrNotJSONLines)
	}
	return nil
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
