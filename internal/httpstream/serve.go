package httpstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/excerpt"
)

// headerTimeout bounds the wait for a request's header, which mostly comes with the
// opening. It is long so that a failover does not count.
const headerTimeout = time.Minute

var errAborted = errors.New("the HTTP handler aborted its response")

// An Identity is what the router has verified of a stream.
type Identity struct {
	// Caller and Instance are the calling app, or NAME@APP, and its instance. Service is what it called.
	Caller   string
	Instance int
	Service  string
	// CallID is the id of the call that opened the stream.
	CallID string
}

// Serve answers the one request on a stream. The caller must then close the stream, with
// the error if there is one. A panic of the handler is passed on, except http.ErrAbortHandler.
func Serve(ctx context.Context, conn Conn, id Identity, handler http.Handler) error {
	from := newReader(conn)
	req, status, err := readRequest(conn, from)
	if err != nil {
		return refuse(conn, status, err)
	}
	// Without a server in the context, httputil.ReverseProxy ends a cut body as if it were whole.
	ctx, cancel := context.WithCancel(context.WithValue(ctx, http.ServerContextKey, &http.Server{Handler: handler}))
	defer cancel()
	req = req.WithContext(ctx)
	identify(req, id)
	attachBody(req, conn, from)

	w := newResponseWriter(conn, from, req)
	if strings.EqualFold(req.Header.Get("Expect"), "100-continue") {
		req.Header.Del("Expect")
		w.WriteHeader(http.StatusContinue)
	}
	err = run(handler, w, req)
	cancel()
	if form := req.MultipartForm; form != nil {
		_ = form.RemoveAll() // as net/http does, or uploads would fill the temporary folder
	}
	if err != nil {
		return err
	}
	return w.finish()
}

func run(handler http.Handler, w http.ResponseWriter, req *http.Request) (err error) {
	defer func() {
		switch cause := recover(); cause {
		case nil:
		case http.ErrAbortHandler:
			err = errAborted
		default:
			panic(cause)
		}
	}()
	handler.ServeHTTP(w, req)
	return nil
}

// readRequest reads and checks a request's header. With an error, it returns the status to refuse with.
func readRequest(conn Conn, from *reader) (req *http.Request, status int, err error) {
	_ = conn.SetReadDeadline(time.Now().Add(headerTimeout)) // the read reports a closed stream
	err = from.readHeader(func() (err error) {
		req, err = http.ReadRequest(from.Reader)
		return err
	})
	_ = conn.SetReadDeadline(time.Time{})
	switch {
	case errors.Is(err, errHeaderTooLarge):
		return nil, http.StatusRequestHeaderFieldsTooLarge, err
	case err != nil:
		return nil, http.StatusBadRequest, fmt.Errorf("this service takes HTTP: %s", excerpt.Text(err.Error()))
	case req.Proto != "HTTP/1.1":
		return nil, http.StatusHTTPVersionNotSupported, errors.New("this service takes HTTP/1.1 on its streams; use soe forward with --http")
	case req.Method == http.MethodConnect:
		return nil, http.StatusNotImplemented, errors.New("CONNECT is not passed on, since only the provider chooses an address")
	case req.URL.Opaque != "":
		return nil, http.StatusBadRequest, errors.New("the request's target is not a path")
	}
	for name := range req.Header {
		if !isToken(name) {
			return nil, http.StatusBadRequest, fmt.Errorf("%s is not a header's name", excerpt.Quote(name))
		}
	}
	if IsGRPC(req.Header) {
		// gRPC's handlers insist on HTTP/2, and a stream gives them all that they need of it.
		req.Proto, req.ProtoMajor, req.ProtoMinor = "HTTP/2.0", 2, 0
	}
	return req, 0, nil
}

// refuse answers a request that no handler sees.
func refuse(conn Conn, status int, why error) error {
	w := newResponseWriter(conn, nil, &http.Request{})
	http.Error(w, why.Error(), status)
	return w.finish()
}

// identify sets the headers that name the caller, and removes every means to forge them.
func identify(req *http.Request, id Identity) {
	h := req.Header
	maps.DeleteFunc(h, isForged)
	maps.DeleteFunc(req.Trailer, isForged)
	// A proxy removes the headers that Connection lists. And after an upgrade to another
	// version of HTTP, such as h2c, the caller could send requests that nobody checks.
	if h["Connection"] != nil && IsWebSocket(h) {
		h.Set("Connection", "Upgrade")
	} else {
		delete(h, "Connection")
		delete(h, "Upgrade")
		delete(h, "Http2-Settings")
	}
	h["Soe-Caller"] = []string{id.Caller}
	h["Soe-Caller-Instance"] = []string{strconv.Itoa(id.Instance)}
	h["Soe-Service"] = []string{id.Service}
	h["Soe-Call-Id"] = []string{id.CallID}
	req.RemoteAddr = id.Caller
}

func isForged(name string, _ []string) bool { return isReserved(name) || !isToken(name) }

// attachBody replaces the Body that net/http made, whose Close reads it to the end.
func attachBody(req *http.Request, conn Conn, from *reader) {
	switch {
	case req.Body == http.NoBody:
	case len(req.TransferEncoding) > 0:
		chunks := newChunkedBody(from, &req.Trailer)
		chunks.drop = isForged
		req.Body = &requestBody{conn: conn, content: chunks}
	default:
		req.Body = &requestBody{conn: conn, content: req.Body}
	}
}

// A requestBody is the Body that a handler gets. As in HTTP/2, its Close ends a Read that
// is waiting, which gRPC and the transports of net/http rely on.
type requestBody struct {
	conn    Conn
	content io.Reader
	reading atomic.Bool
	closed  atomic.Bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.reading.Store(true)
	defer b.reading.Store(false)
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.content.Read(p)
	if err != nil && b.closed.Load() {
		err = http.ErrBodyReadAfterClose
	}
	return n, err
}

func (b *requestBody) Close() error {
	b.closed.Store(true)
	if b.reading.Load() {
		_ = b.conn.SetReadDeadline(time.Now()) // it fails only if the stream is closed, which also ends the Read
	}
	return nil
}
