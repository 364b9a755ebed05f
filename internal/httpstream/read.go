package httpstream

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/http/httputil"
	"net/textproto"
)

// readBufferSize is small because a stream already holds its bytes in memory, and a
// larger read of a body bypasses the buffer.
const readBufferSize = 1024

var errHeaderTooLarge = fmt.Errorf("the headers or trailers have over %d bytes", MaxHeaderBytes)

// A reader reads one direction of a stream.
type reader struct {
	*bufio.Reader
	source limitedSource
}

// A limitedSource is the stream beneath a reader's buffer.
type limitedSource struct {
	conn io.Reader
	left int64
	// err is that of the last Read. It is kept because the parsers of net/http report the line
	// that an error has cut short in place of that error.
	err error
}

func (s *limitedSource) Read(p []byte) (int, error) {
	if s.left <= 0 {
		s.err = errHeaderTooLarge
		return 0, s.err
	}
	n, err := s.conn.Read(p[:min(int64(len(p)), s.left)])
	s.left -= int64(n)
	s.err = err
	return n, err
}

func newReader(conn io.Reader) *reader {
	r := &reader{source: limitedSource{conn: conn, left: math.MaxInt64}}
	r.Reader = bufio.NewReaderSize(&r.source, readBufferSize)
	return r
}

// readHeader runs parse, which may read up to MaxHeaderBytes. It never returns io.EOF,
// since a message that lacks its header or trailer is not whole.
func (r *reader) readHeader(parse func() error) error {
	r.source.left = MaxHeaderBytes - int64(r.Buffered())
	err := parse()
	r.source.left = math.MaxInt64
	if err != nil && r.source.err != nil {
		err = r.source.err
	}
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// A chunkedBody reads a body in chunks, and then its trailers. That of net/http takes
// only trailers that fit the read buffer, which a gRPC status with details may not.
type chunkedBody struct {
	from    *reader
	chunks  io.Reader
	trailer *http.Header // gets the trailers before Read returns io.EOF
	// drop, if set, picks the trailers to leave out.
	drop func(name string, values []string) bool
	err  error // what Read returns once the chunks have ended
}

func newChunkedBody(from *reader, trailer *http.Header) *chunkedBody {
	return &chunkedBody{from: from, chunks: httputil.NewChunkedReader(from.Reader), trailer: trailer}
}

func (b *chunkedBody) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.chunks.Read(p)
	if err != io.EOF {
		return n, err
	}
	if n > 0 {
		return n, nil // these bytes must not wait for the trailers
	}
	b.err = b.from.readHeader(b.readTrailer)
	if b.err == nil {
		b.err = io.EOF
	}
	return 0, b.err
}

func (b *chunkedBody) readTrailer() error {
	fields, err := textproto.NewReader(b.from.Reader).ReadMIMEHeader()
	if err != nil || len(fields) == 0 {
		return err
	}
	if b.drop != nil {
		maps.DeleteFunc(fields, b.drop)
	}
	if *b.trailer == nil {
		*b.trailer = http.Header{}
	}
	maps.Copy(*b.trailer, fields)
	return nil
}

// An upgradedConn is a stream that HTTP has finished with. It reads the bytes that were
// buffered first.
type upgradedConn struct {
	Conn
	buffered *reader
}

func (c upgradedConn) Read(p []byte) (int, error) { return c.buffered.Read(p) }
