package textfile

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
)

var (
	// ErrLineTooLong means that a line has more bytes than the reader's limit.
	ErrLineTooLong = errors.New("the line is too long")
	// ErrDifferentText means that a text does not start with what was read before a Position.
	ErrDifferentText = errors.New("the text differs from what was read before")
)

// A Position is a place between two lines, with all that is needed to resume from
// it. The zero value is the start of a text. The JSON form is stored on disk.
type Position struct {
	// Offset counts the bytes of text, after decoding, that come before the position.
	Offset int64 `json:"offset"`
	// Line counts the lines that come before the position.
	Line int64 `json:"line"`
	// Sum is the CRC-32 (IEEE) of the text before Offset.
	Sum uint32 `json:"sum"`
	// AfterCR means that an LF which comes next belongs to the previous line.
	AfterCR bool `json:"after_cr"`
}

// A LineReader splits text into lines that end in LF, CRLF or CR. It returns a
// line as soon as it is complete, and does not wait to see whether an LF follows a CR.
type LineReader struct {
	// SkipNULs drops the NUL bytes that start a line. They do not count against the limit.
	SkipNULs bool

	in       *bufio.Reader
	limit    int
	position Position
	line     []byte // the start of the current line, up to limit bytes
	size     int64  // the bytes consumed of the current line, which may exceed limit
	atEOF    bool   // the end of the text, and no line end, finished the last line
}

// NewLineReader returns a reader of text's lines, which keeps at most limit bytes
// of each. Pass a file or a pipe through [Decode] first.
func NewLineReader(text io.Reader, limit int) *LineReader {
	return &LineReader{in: bufio.NewReader(text), limit: limit}
}

// Position returns the position after the last whole line.
func (r *LineReader) Position() Position { return r.position }

// Unterminated reports whether the line that was just read has no line end.
func (r *LineReader) Unterminated() bool { return r.atEOF }

// Next returns the next line without its line end, or io.EOF after the last one.
// The line is valid until the next call. A last line needs no line end, but a line
// that a read error cuts short is not returned.
//
// As soon as a line exceeds the limit, Next returns its start and [ErrLineTooLong].
// To go on reading after that, call [LineReader.SkipRest].
func (r *LineReader) Next() ([]byte, error) {
	r.line, r.size = r.line[:0], 0
	for {
		ended, err := r.readPart()
		switch {
		case errors.Is(err, ErrLineTooLong):
			return r.line, err
		case err != nil:
			return nil, err
		case ended:
			return r.line, nil
		}
	}
}

// SkipRest discards the rest of a line that was too long, and returns the line's full size.
func (r *LineReader) SkipRest() (size int64, err error) {
	for {
		ended, err := r.readPart()
		if ended || err != nil && !errors.Is(err, ErrLineTooLong) {
			return r.size, err
		}
	}
}

// readPart consumes either the current line's end, or the buffered text before
// that end. It reports whether the line has ended.
func (r *LineReader) readPart() (ended bool, err error) {
	buffered, err := r.peek()
	if errors.Is(err, io.EOF) && r.size > 0 {
		// If the text grows later, an LF that comes first is the end of this line.
		r.position.AfterCR, r.atEOF = true, true
		r.position.Line++
		return true, nil
	}
	if err != nil {
		return false, err
	}

	if r.SkipNULs && r.size == 0 && buffered[0] == 0 {
		r.position.AfterCR = false
		r.consume(buffered[:len(buffered)-len(bytes.TrimLeft(buffered, "\x00"))])
		return false, nil
	}
	n := bytes.IndexAny(buffered, "\r\n")
	if n == 0 {
		completesCRLF := buffered[0] == '\n' && r.position.AfterCR && r.size == 0
		r.position.AfterCR = buffered[0] == '\r'
		r.consume(buffered[:1])
		if completesCRLF {
			return false, nil
		}
		r.position.Line++
		return true, nil
	}
	if n < 0 {
		n = len(buffered)
	}
	r.line = append(r.line, buffered[:min(n, r.limit-len(r.line))]...)
	r.size += int64(n)
	r.consume(buffered[:n])
	if r.size > int64(r.limit) {
		return false, ErrLineTooLong
	}
	return false, nil
}

// peek returns all the buffered text. It reads only if there is none.
func (r *LineReader) peek() ([]byte, error) {
	if _, err := r.in.Peek(1); err != nil {
		return nil, err
	}
	return r.in.Peek(r.in.Buffered())
}

// consume moves the position past text, which is a prefix of what peek returned.
func (r *LineReader) consume(text []byte) {
	r.position.Offset += int64(len(text))
	r.position.Sum = crc32.Update(r.position.Sum, crc32.IEEETable, text)
	_, _ = r.in.Discard(len(text)) // Buffered bytes can always be discarded.
}

// Resume moves a new reader to a position that an earlier reader reached. It returns
// [ErrDifferentText] if this text is shorter, or differs before the position.
func (r *LineReader) Resume(ctx context.Context, at Position) error {
	for r.position.Offset < at.Offset {
		buffered, err := r.peek()
		if errors.Is(err, io.EOF) {
			return ErrDifferentText
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		r.consume(buffered[:min(int64(len(buffered)), at.Offset-r.position.Offset)])
	}
	if r.position.Sum != at.Sum {
		return ErrDifferentText
	}
	r.position = at
	return nil
}

// Lines decodes r and yields its lines, each of which is valid until the next.
// An error, such as a line of more than limit bytes, is the last thing yielded.
func Lines(r io.Reader, limit int) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		lines := NewLineReader(Decode(r), limit)
		for {
			line, err := lines.Next()
			switch {
			case errors.Is(err, io.EOF):
				return
			case errors.Is(err, ErrLineTooLong):
				yield(nil, fmt.Errorf("line %d has more than the limit of %d bytes", lines.Position().Line+1, limit))
				return
			}
			if !yield(line, err) || err != nil {
				return
			}
		}
	}
}
