package httpstream

import (
	"bytes"
	"net/http"
	"strconv"
)

// maxChunk bounds the part of a body that is copied at once.
const maxChunk = 32 << 10

// framingHeaders are written from what is known of the body, and never copied.
var framingHeaders = map[string]bool{"Content-Length": true, "Transfer-Encoding": true}

// An encoder builds the bytes of a message, for one write to the stream.
type encoder struct {
	bytes.Buffer
	chunked bool // whether the body is sent in chunks
}

func (e *encoder) writeField(name, value string) {
	for _, s := range [...]string{name, ": ", value, "\r\n"} {
		e.WriteString(s)
	}
}

// writeFields leaves out invalid names, and turns line breaks in values into spaces.
func (e *encoder) writeFields(h http.Header, exclude map[string]bool) {
	_ = h.WriteSubset(&e.Buffer, exclude) // a Buffer does not fail
}

// writeLength says how the body is delimited: by its length, or in chunks if that is negative.
func (e *encoder) writeLength(length int64) {
	e.chunked = length < 0
	if e.chunked {
		e.writeField("Transfer-Encoding", "chunked")
	} else {
		e.writeField("Content-Length", strconv.FormatInt(length, 10))
	}
}

func (e *encoder) endLine() { e.WriteString("\r\n") }

func (e *encoder) writeBody(p []byte) {
	if !e.chunked || len(p) == 0 {
		e.Write(p)
		return
	}
	e.Write(strconv.AppendInt(e.AvailableBuffer(), int64(len(p)), 16))
	e.endLine()
	e.Write(p)
	e.endLine()
}

// endBody marks the body as whole.
func (e *encoder) endBody(trailer http.Header) {
	if e.chunked {
		e.WriteString("0\r\n")
		e.writeFields(trailer, framingHeaders)
		e.endLine()
	}
}
