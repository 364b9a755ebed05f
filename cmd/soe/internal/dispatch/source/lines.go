package source

import (
	"bytes"
	"fmt"
	"hash/crc32"

	"golang.org/x/text/encoding/unicode"
)

// A mark is a place between two lines, with all that is needed to go on from it.
type mark struct {
	Offset int64 `json:"offset"`
	Line   int64 `json:"line"`
	// Sum is the CRC-32 of every byte before Offset.
	Sum      uint32 `json:"sum"`
	Encoding string `json:"encoding"`
	// AfterCR says that an LF which comes next ends no line.
	AfterCR bool `json:"after_cr"`
}

const utf8Text, utf16LE, utf16BE = "utf-8", "utf-16le", "utf-16be"

var byteOrderMarks = map[string]string{utf8Text: "\xEF\xBB\xBF", utf16LE: "\xFF\xFE", utf16BE: "\xFE\xFF"}

// A line is one that is not blank, in UTF-8 and without its end.
type line struct {
	text []byte
	size int64 // before it was cut to the limit; otherwise 0
	end  mark
}

func (l line) record(origin, run string) Record {
	r := Record{ID: fmt.Sprintf("%s/%s/%d", origin, run, l.end.Line), Origin: origin, Partition: origin, Value: l.text}
	if l.size > 0 {
		r.Problem = fmt.Sprintf("the line has %d bytes, which is over the limit; only its start is kept", l.size)
	}
	return r
}

// A splitter cuts bytes into lines as package textfile does. It also knows
// where in the input each line ends, and goes on after one that is too long.
type splitter struct {
	at    mark
	limit int
	lines []line

	rest []byte // too short to tell what it is
	text []byte // of the current line
	size int64
}

func (s *splitter) write(p []byte) {
	if len(s.rest) > 0 {
		p, s.rest = append(s.rest, p...), nil
	}
	if s.at.Encoding == "" {
		if p = s.detect(p); s.at.Encoding == "" {
			return
		}
	}
	for len(p) > 0 {
		n, width, end := s.find(p)
		if room := s.limit*width - len(s.text); room > 0 {
			s.text = append(s.text, p[:min(n, room)]...)
		}
		s.size += int64(n)
		if end == 0 {
			s.pass(p[:n])
			s.rest = bytes.Clone(p[n:])
			return
		}
		s.pass(p[:n+width])
		p = p[n+width:]
		secondHalf := end == '\n' && s.at.AfterCR && s.size == 0
		if s.at.AfterCR = end == '\r'; !secondHalf {
			s.endLine()
		}
	}
}

// detect reads the byte order mark, and returns what follows it.
func (s *splitter) detect(p []byte) []byte {
	for encoding, bom := range byteOrderMarks {
		if bytes.HasPrefix(p, []byte(bom)) {
			s.at.Encoding = encoding
			s.pass(p[:len(bom)])
			return p[len(bom):]
		} else if bytes.HasPrefix([]byte(bom), p) {
			s.rest = bytes.Clone(p)
			return nil
		}
	}
	s.at.Encoding = utf8Text
	return p
}

// find returns how many bytes come before the first line end, the size of a
// character, and that line end, or 0 if there is none.
func (s *splitter) find(p []byte) (n, width int, end byte) {
	if s.at.Encoding == utf8Text {
		if n = bytes.IndexAny(p, "\r\n"); n < 0 {
			return len(p), 1, 0
		}
		return n, 1, p[n]
	}
	for ; n+1 < len(p); n += 2 {
		low, high := p[n], p[n+1]
		if s.at.Encoding == utf16BE {
			low, high = high, low
		}
		if high == 0 && (low == '\r' || low == '\n') {
			return n, 2, low
		}
	}
	return n, 2, 0
}

func (s *splitter) pass(p []byte) {
	s.at.Offset += int64(len(p))
	s.at.Sum = crc32.Update(s.at.Sum, crc32.IEEETable, p)
}

// finish ends a last line that has no line end.
func (s *splitter) finish() {
	s.pass(s.rest)
	s.text, s.size, s.rest = append(s.text, s.rest...), s.size+int64(len(s.rest)), nil
	if s.size > 0 {
		s.at.AfterCR = true // so that a line end which is added later is this line's
		s.endLine()
	}
}

func (s *splitter) endLine() {
	s.at.Line++
	l := line{text: s.text, end: s.at}
	if s.size > int64(len(s.text)) {
		l.size = s.size
	}
	s.text, s.size = nil, 0
	if s.at.Encoding == utf16LE || s.at.Encoding == utf16BE {
		order := unicode.Endianness(s.at.Encoding == utf16LE)
		l.text, _ = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(l.text) // it replaces what is malformed
	}
	// Files that were joined have a mark at the start of each part.
	if l.text = bytes.TrimPrefix(l.text, []byte(byteOrderMarks[utf8Text])); l.size > 0 || len(bytes.TrimSpace(l.text)) > 0 {
		s.lines = append(s.lines, l)
	}
}
