package httpstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync/atomic"
)

// maxInformational bounds the 1xx responses before the final one.
const maxInformational = 16

// ErrInvalidResponse is wrapped by the error for bytes that are not an HTTP response.
var ErrInvalidResponse = errors.New("the provider did not answer in HTTP")

var errBodyClosed = fmt.Errorf("the response's body was closed: %w", context.Canceled)

// An OpenFunc opens a stream and writes its first bytes.
type OpenFunc func(ctx context.Context, first []byte) (Conn, error)

// RoundTrip sends a request on a stream of its own, as an http.RoundTripper does. It
// returns once the response's header has come, while the request's body may still be sent.
func RoundTrip(req *http.Request, open OpenFunc) (*http.Response, error) {
	ctx, r := req.Context(), newRequest(req)
	if err := r.encodeHeader(); err != nil {
		r.closeBody()
		return nil, err
	}
	r.encodeSmallBody()
	conn, err := open(ctx, r.out.Bytes())
	if err != nil {
		r.closeBody()
		return nil, err
	}
	r.out.Reset()

	x := &exchange{conn: conn, request: r}
	x.stopWatching = context.AfterFunc(ctx, func() { x.abort(cancelReason(ctx)) })
	if r.content != nil {
		go func() {
			if err := r.sendBody(conn); err != nil {
				x.abort(err)
			}
		}()
	}
	response, err := x.readResponse()
	if err != nil {
		return nil, x.end(err)
	}
	return response, nil
}

// cancelReason returns why ctx has ended. It never returns io.EOF, which an errgroup may give
// as the cause, since that would make a cut body look whole.
func cancelReason(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, io.EOF) {
		return cause
	}
	return ctx.Err()
}

// An exchange is a request whose stream is open. It is also its response's Body.
type exchange struct {
	conn         Conn
	request      *request
	stopWatching func() bool // stops the request's context from aborting it
	content      io.Reader   // the response's body
	// outcome is why it has ended, which is io.EOF if the response was whole. It is set once.
	outcome atomic.Pointer[error]
}

// abort closes the stream and the request's body, unless the exchange has ended.
func (x *exchange) abort(why error) {
	first := x.outcome.CompareAndSwap(nil, &why)
	if !first {
		return
	}
	if why == io.EOF { //nolint:errorlint // only io.EOF itself is a clean end
		_ = x.conn.Close()
	} else {
		_ = x.conn.CloseWithError(why)
	}
	if x.request.content != nil {
		// The Close of some bodies waits for a Read that is under way.
		go x.request.closeBody()
	}
}

// end is abort for the reader of the response, and returns the first reason that was given.
func (x *exchange) end(why error) error {
	x.stopWatching()
	x.abort(why)
	return *x.outcome.Load()
}

// readResponse reads up to the final response's body.
func (x *exchange) readResponse() (*http.Response, error) {
	from := newReader(x.conn)
	for range maxInformational + 1 {
		var response *http.Response
		err := from.readHeader(func() (err error) {
			response, err = http.ReadResponse(from.Reader, x.request.Request) //nolint:bodyclose // its Close would read it to the end
			return err
		})
		switch {
		case err != nil && errors.Is(err, from.source.err):
			return nil, err
		case err != nil:
			return nil, fmt.Errorf("%w: %w", ErrInvalidResponse, err)
		case response.StatusCode < 100:
			return nil, fmt.Errorf("%w: the status is %d", ErrInvalidResponse, response.StatusCode)
		case response.StatusCode == http.StatusSwitchingProtocols && x.request.Header.Get("Upgrade") == "":
			// A proxy would hand the provider its client's connection, with the requests that follow.
			return nil, fmt.Errorf("%w: it switched protocols without being asked", ErrInvalidResponse)
		case response.StatusCode == http.StatusSwitchingProtocols:
			x.stopWatching() // as in net/http, the connection now outlives the request
			response.Body = upgradedConn{x.conn, from}
			return response, nil
		case response.StatusCode >= http.StatusOK:
			x.attachBody(response, from)
			return response, nil
		}
		if err := x.reportInformational(response); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%w: it sent over %d informational responses", ErrInvalidResponse, maxInformational)
}

// reportInformational passes a 1xx response to the request's trace, as net/http does.
func (x *exchange) reportInformational(response *http.Response) error {
	trace := httptrace.ContextClientTrace(x.request.Context())
	if trace == nil || trace.Got1xxResponse == nil {
		return nil
	}
	return trace.Got1xxResponse(response.StatusCode, textproto.MIMEHeader(response.Header))
}

// attachBody makes the response's Body end the exchange.
func (x *exchange) attachBody(response *http.Response, from *reader) {
	switch {
	case response.Body == http.NoBody:
		_ = x.end(io.EOF)
		return
	case len(response.TransferEncoding) > 0:
		x.content = newChunkedBody(from, &response.Trailer)
	default:
		x.content = response.Body
	}
	response.Body = x
}

// Read returns io.EOF only after a whole body.
func (x *exchange) Read(p []byte) (int, error) {
	if outcome := x.outcome.Load(); outcome != nil {
		return 0, *outcome
	}
	n, err := x.content.Read(p)
	if err != nil {
		err = x.end(err)
	}
	return n, err
}

// Close cancels the request, unless the whole response has been read.
func (x *exchange) Close() error {
	_ = x.end(errBodyClosed)
	return nil
}
