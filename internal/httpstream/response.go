package httpstream

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// maxPending is how much of a body is held back until a Flush. A handler that writes no
// more than that is answered in one write, with a Content-Length.
const maxPending = 4 << 10

var errFinished = errors.New("the HTTP handler has returned")

// A responseWriter is the http.ResponseWriter on a stream. It follows that of net/http,
// and has all the methods of an http.ResponseController.
type responseWriter struct {
	conn   Conn
	from   *reader
	req    *http.Request
	header http.Header

	// These are set by WriteHeader, after which only the header's trailers count.
	status   int
	length   int64    // from Content-Length, or -1
	trailers []string // the names that the Trailer header announces
	sniff    bool     // whether Content-Type is to be guessed from the body

	out        encoder // what has been encoded and not sent
	headerDone bool    // whether the header has been encoded to its end
	pending    []byte  // the bytes of the body that have not been encoded
	written    int64
	// err is why nothing more can be written.
	err error
	// hijacked is nil until Hijack, and is closed when the handler closes the connection.
	hijacked chan struct{}
}

func newResponseWriter(conn Conn, from *reader, req *http.Request) *responseWriter {
	return &responseWriter{conn: conn, from: from, req: req, header: http.Header{}, length: -1}
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) {
	if w.status != 0 || w.err != nil {
		return
	}
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %v", status))
	}
	w.out.Grow(512)
	w.out.WriteString("HTTP/1.1 " + strconv.Itoa(status) + " " + http.StatusText(status) + "\r\n")
	w.out.writeFields(w.header, framingHeaders)
	if status < http.StatusOK && status != http.StatusSwitchingProtocols {
		w.out.endLine()
		w.send()
		return
	}
	w.status = status
	if length, err := strconv.ParseUint(w.header.Get("Content-Length"), 10, 63); err == nil {
		w.length = int64(length)
	}
	for _, line := range w.header["Trailer"] {
		for name := range strings.SplitSeq(line, ",") {
			w.trailers = append(w.trailers, http.CanonicalHeaderKey(strings.TrimSpace(name)))
		}
	}
	_, typed := w.header["Content-Type"]
	w.sniff = !typed && w.header.Get("Content-Encoding") == ""
	if _, dated := w.header["Date"]; !dated {
		w.out.writeField("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	if status != http.StatusSwitchingProtocols {
		w.out.writeField("Connection", "close") // for a caller that takes the stream for a connection
	}
}

func (w *responseWriter) statusAllowsBody() bool {
	return w.status >= http.StatusOK && w.status != http.StatusNoContent && w.status != http.StatusNotModified
}

func (w *responseWriter) sendsBody() bool {
	return w.statusAllowsBody() && w.req.Method != http.MethodHead
}

func (w *responseWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	switch {
	case w.err != nil:
		return 0, w.err
	case len(p) == 0:
		return 0, nil
	case !w.statusAllowsBody():
		return 0, http.ErrBodyNotAllowed
	case w.length >= 0 && w.written+int64(len(p)) > w.length:
		return 0, http.ErrContentLength
	}
	w.written += int64(len(p))
	if len(w.pending)+len(p) <= maxPending {
		w.pending = append(w.pending, p...)
		return len(p), nil
	}
	// A short write before this one may be too little to guess a type from.
	done := 0
	if !w.headerDone {
		done = maxPending - len(w.pending)
		w.pending = append(w.pending, p[:done]...)
	}
	w.encodePending(false)
	for done < len(p) {
		piece := p[done:min(done+maxChunk, len(p))]
		w.encodeBody(piece)
		w.send()
		if w.err != nil {
			return done, w.err
		}
		done += len(piece)
	}
	return done, nil
}

// encodePending encodes the end of the header, if that is still due, and the body so far.
// whole says that no more of the body follows.
func (w *responseWriter) encodePending(whole bool) {
	if !w.headerDone {
		w.endHeader(whole)
	}
	w.encodeBody(w.pending)
	w.pending = w.pending[:0]
}

func (w *responseWriter) encodeBody(p []byte) {
	if w.sendsBody() {
		w.out.writeBody(p)
	}
}

// endHeader encodes the headers that depend on the body.
func (w *responseWriter) endHeader(whole bool) {
	w.headerDone = true
	if w.sniff && len(w.pending) > 0 {
		w.out.writeField("Content-Type", http.DetectContentType(w.pending))
	}
	length := w.length
	if length < 0 && whole && (w.sendsBody() || w.written > 0) {
		length = w.written
	}
	// Only chunks can be followed by trailers, which gRPC sends without announcing them.
	mayHaveTrailers := len(w.trailers) > 0 || len(w.trailer()) > 0 || !whole && IsGRPC(w.req.Header)
	switch {
	case w.sendsBody() && mayHaveTrailers:
		w.out.writeLength(-1)
	case w.sendsBody(), w.statusAllowsBody() && length >= 0:
		w.out.writeLength(length)
	}
	w.out.endLine()
}

// trailer returns the trailers that the handler has set so far.
func (w *responseWriter) trailer() http.Header {
	trailer := http.Header{}
	for _, name := range w.trailers {
		trailer[name] = w.header[name]
	}
	for key, values := range w.header {
		if name, ok := strings.CutPrefix(key, http.TrailerPrefix); ok {
			trailer[http.CanonicalHeaderKey(name)] = values
		}
	}
	return trailer
}

// send writes what has been encoded to the stream.
func (w *responseWriter) send() {
	if w.err == nil {
		_, w.err = w.out.WriteTo(w.conn)
	}
}

func (w *responseWriter) Flush() { _ = w.FlushError() }

func (w *responseWriter) FlushError() error {
	w.WriteHeader(http.StatusOK)
	if w.err == nil {
		w.encodePending(false)
		w.send()
	}
	return w.err
}

// finish ends the response after the handler has returned. A hijacked stream stays the
// handler's until it closes it.
func (w *responseWriter) finish() error {
	if w.hijacked != nil {
		<-w.hijacked
		return nil
	}
	w.WriteHeader(http.StatusOK)
	w.encodePending(true)
	short := w.sendsBody() && w.written < w.length
	if !short && w.out.chunked {
		w.out.endBody(w.trailer())
	}
	w.send()
	err := w.err
	w.err = errFinished
	if short {
		return fmt.Errorf("the HTTP handler wrote %d of the %d bytes of its Content-Length", w.written, w.length)
	}
	return err
}

func (w *responseWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.status != 0 {
		w.Flush()
	}
	if w.err != nil {
		return nil, nil, w.err
	}
	w.err, w.hijacked = http.ErrHijacked, make(chan struct{})
	_ = w.conn.SetDeadline(time.Time{}) // the first use reports a closed stream
	conn := hijackedConn{upgradedConn{w.conn, w.from}, sync.OnceFunc(func() { close(w.hijacked) })}
	return conn, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)), nil
}

func (w *responseWriter) SetReadDeadline(t time.Time) error  { return w.conn.SetReadDeadline(t) }
func (w *responseWriter) SetWriteDeadline(t time.Time) error { return w.conn.SetWriteDeadline(t) }

// EnableFullDuplex has nothing to do, since a handler can always read while it writes.
func (w *responseWriter) EnableFullDuplex() error { return nil }

// A hijackedConn tells Serve when it is closed.
type hijackedConn struct {
	upgradedConn
	closed func()
}

func (c hijackedConn) Close() error { return c.CloseWithError(nil) }

func (c hijackedConn) CloseWithError(err error) error {
	defer c.closed()
	return c.Conn.CloseWithError(err)
}
