package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/contentcoding"
)

// readBody reads and decodes a request's body, and grows the reservation as it arrives. A
// body within Limits.MaxPayload is returned as payload. Any other is returned as large,
// with only its beginning read, and must be stopped.
func (g *Gateway) readBody(w http.ResponseWriter, r *http.Request, reserved *reservation) (payload []byte, large *largeBody, err error) {
	raw := &rawBody{body: r.Body}
	decoded, err := contentcoding.NewReader(r.Header, raw)
	if err != nil {
		return nil, nil, bodyError(w, err)
	}
	content := &contentReader{decoded, raw}
	payload, err = io.ReadAll(&reservingReader{io.LimitReader(content, int64(g.limits.MaxPayload)), reserved})
	if err != nil || len(payload) < g.limits.MaxPayload {
		return payload, nil, bodyError(w, err)
	}
	// Only one byte more tells a body of exactly the limit from a larger one.
	next, err := io.ReadAll(io.LimitReader(content, 1))
	if err != nil || len(next) == 0 {
		return payload, nil, bodyError(w, err)
	}
	whole := io.MultiReader(bytes.NewReader(payload), bytes.NewReader(next), content)
	return nil, &largeBody{w: w, http1: r.ProtoMajor == 1, content: whole, raw: raw}, nil
}

// bodyError returns the answer to a request whose body has failed with err, which may be nil.
func bodyError(w http.ResponseWriter, err error) error {
	switch {
	case err == nil || errors.Is(err, client.ErrOverloaded):
		return err
	case errors.Is(err, contentcoding.ErrUnsupported):
		w.Header().Set("Accept-Encoding", contentcoding.Supported)
		return badRequest(http.StatusUnsupportedMediaType, "%v", err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return badRequest(http.StatusRequestTimeout, "the body took over %v", transferTimeout)
	}
	return client.Errorf(client.ErrBadRequest, "the body was cut short, or does not match its Content-Encoding")
}

// A rawBody is a request's body before decoding. It notes when all of it has come.
type rawBody struct {
	body  io.Reader
	ended atomic.Bool
}

func (b *rawBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if errors.Is(err, io.EOF) {
		b.ended.Store(true)
	}
	return n, err
}

// A contentReader reads a decoded body, and then whatever the decoder has left of the raw
// one. net/http notices a client that hangs up only from the end of that on.
type contentReader struct{ decoded, raw io.Reader }

func (c *contentReader) Read(p []byte) (int, error) {
	n, err := c.decoded.Read(p)
	if errors.Is(err, io.EOF) {
		if _, err := io.Copy(io.Discard, c.raw); err != nil {
			return n, err
		}
	}
	return n, err
}

// A largeBody is the body of a large call. The client reads it on a goroutine of its own,
// which must be kept from the request once the handler has returned.
type largeBody struct {
	w     http.ResponseWriter
	http1 bool
	raw   *rawBody

	// mu guards stopped and the connection's read deadline.
	mu      sync.Mutex
	stopped bool
	// reading is held during each Read, and guards content.
	reading sync.Mutex
	content io.Reader
}

// Read gives the client transferTimeout for each piece, rather than for the whole body.
func (b *largeBody) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	b.mu.Lock()
	stopped := b.stopped
	if !stopped {
		b.setDeadline(time.Now().Add(transferTimeout))
	}
	b.mu.Unlock()
	if stopped {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, errBodyCut // the cause may name addresses, and the provider gets this text
	}
	return n, err
}

var errBodyCut = errors.New("it was cut short, stalled, or does not match its Content-Encoding")

// setDeadline leaves a connection alone whose body has ended. net/http then reads from it
// to notice a hang-up, and would take a timeout for one.
func (b *largeBody) setDeadline(t time.Time) {
	if !b.raw.ended.Load() {
		_ = http.NewResponseController(b.w).SetReadDeadline(t) // it fails only if the connection has
	}
}

// stop ends the reading, and returns once no Read is under way. The response may be yet to come.
func (b *largeBody) stop() {
	b.beforeResponse()
	b.mu.Lock()
	b.stopped = true
	b.setDeadline(time.Now())
	b.mu.Unlock()
	b.reading.Lock()
	defer b.reading.Unlock()
	// net/http reads on for a while, so that a client which is still sending gets the response.
	b.setDeadline(time.Now().Add(abortTimeout))
}

// beforeResponse prepares for a response that may begin before the body has ended. The
// connection is then not used again, or the rest of the body could pass for a request.
func (b *largeBody) beforeResponse() {
	if b.http1 && !b.raw.ended.Load() {
		b.w.Header().Set("Connection", "close")
		_ = http.NewResponseController(b.w).EnableFullDuplex() // the gateway's own writers all support it
	}
}
