package httpstream

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/excerpt"
)

// A body of a stated length up to smallBody travels with the opening of its stream, which
// saves a round trip, if it can be read within smallBodyWait.
const (
	smallBody     = 16 << 10
	smallBodyWait = 5 * time.Millisecond
)

// ErrInvalidRequest is wrapped by the error for a request that cannot be sent.
var ErrInvalidRequest = errors.New("invalid HTTP request")

// A request is the sending of one http.Request.
type request struct {
	*http.Request
	out    encoder
	length int64 // of the body; -1 if it is sent in chunks
	// content is what is left to send of the body, or nil.
	content   io.Reader
	closeBody func() // may be called more than once, and during a Read
}

func newRequest(req *http.Request) *request {
	r := &request{Request: req, closeBody: func() {}}
	if req.Body == nil || req.Body == http.NoBody {
		return r
	}
	r.content, r.length = req.Body, req.ContentLength
	r.closeBody = sync.OnceFunc(func() { _ = req.Body.Close() })
	if r.length <= 0 || len(req.Trailer) > 0 {
		r.length = -1
	}
	return r
}

// encodeHeader encodes all that comes before the body.
func (r *request) encodeHeader() error {
	if r.URL == nil {
		return fmt.Errorf("%w: it has no URL", ErrInvalidRequest)
	}
	method, target, host := cmp.Or(r.Method, http.MethodGet), r.URL.RequestURI(), cmp.Or(r.Host, r.URL.Host)
	if !isToken(method) {
		return fmt.Errorf("%w: %s is not a method", ErrInvalidRequest, excerpt.Quote(method))
	}
	if strings.ContainsFunc(target+host, func(c rune) bool { return c <= ' ' || c == 0x7f }) {
		return fmt.Errorf("%w: its URL or Host has a space or a control character", ErrInvalidRequest)
	}
	e := &r.out
	e.Grow(512)
	e.WriteString(method + " " + target + " HTTP/1.1\r\n")
	e.writeField("Host", host)
	e.writeFields(r.Header, r.excludedHeaders())
	if r.URL.Scheme == "https" && r.Header["X-Forwarded-Proto"] == nil {
		e.writeField("X-Forwarded-Proto", "https")
	}
	if r.length < 0 && len(r.Trailer) > 0 {
		e.writeFields(http.Header{"Trailer": {strings.Join(slices.Sorted(maps.Keys(r.Trailer)), ", ")}}, nil)
	}
	if r.length != 0 || method == http.MethodPost || method == http.MethodPut || method == http.MethodPatch {
		e.writeLength(r.length)
	}
	e.endLine()
	return nil
}

// excludedHeaders returns the names in the request's Header that are not sent.
func (r *request) excludedHeaders() map[string]bool {
	// The body is sent without waiting for 100 Continue, and as in net/http an empty
	// User-Agent means none.
	exclude := map[string]bool{
		"Content-Length": true, "Transfer-Encoding": true, "Trailer": true, "Host": true, "Expect": true,
		"User-Agent": r.Header.Get("User-Agent") == "",
	}
	for name := range r.Header {
		if isReserved(name) {
			exclude[name] = true
		}
	}
	return exclude
}

// encodeSmallBody adds the body to the header, if it is small and comes soon.
func (r *request) encodeSmallBody() {
	if r.length <= 0 || r.length > smallBody {
		return
	}
	ahead := readAhead(r.content, r.length)
	timer := time.NewTimer(smallBodyWait)
	defer timer.Stop()
	select {
	case <-ahead.arrived:
	case <-timer.C:
	}
	r.content = ahead
	if !ahead.has(r.length) {
		return
	}
	r.out.writeBody(ahead.data)
	r.content = nil
	r.closeBody()
}

// sendBody sends what is left of the body. It returns an error only if the body is at
// fault. A provider that stops reading may still answer, so a failed write is none.
func (r *request) sendBody(conn io.Writer) error {
	defer r.closeBody()
	buf := make([]byte, 4<<10)
	for sent := int64(0); ; {
		n, err := r.content.Read(buf)
		sent += int64(n)
		ended := err == io.EOF
		if err != nil && !ended {
			return fmt.Errorf("reading the request's body: %w", err)
		}
		if r.length >= 0 && (sent > r.length || ended && sent < r.length) {
			return fmt.Errorf("the request's body does not have the %d bytes of its ContentLength", r.length)
		}
		r.out.writeBody(buf[:n])
		if ended {
			r.out.endBody(r.Trailer)
		}
		if _, err := r.out.WriteTo(conn); err != nil || ended {
			return nil
		}
		if n == len(buf) && n < maxChunk {
			buf = make([]byte, maxChunk)
		}
	}
}

// An aheadReader is a reader whose first Read was started in the background.
type aheadReader struct {
	rest io.Reader
	// data and err are the results of that Read, and are set before arrived is closed.
	arrived chan struct{}
	data    []byte
	err     error
}

// readAhead starts to read a body that should have length bytes. Closing the body ends that.
func readAhead(body io.Reader, length int64) *aheadReader {
	a := &aheadReader{rest: body, arrived: make(chan struct{})}
	go func() {
		defer close(a.arrived)
		buf := make([]byte, length+1)
		n, err := body.Read(buf)
		if int64(n) == length && err == nil {
			// Many readers report their end only at the next Read.
			var extra int
			extra, err = body.Read(buf[n:])
			n += extra
		}
		a.data, a.err = buf[:n], err
	}()
	return a
}

// has reports whether the body is known by now to have ended after exactly length bytes.
func (a *aheadReader) has(length int64) bool {
	select {
	case <-a.arrived:
		return a.err == io.EOF && int64(len(a.data)) == length //nolint:errorlint // only io.EOF itself is a clean end
	default:
		return false
	}
}

func (a *aheadReader) Read(p []byte) (int, error) {
	<-a.arrived
	switch {
	case len(a.data) > 0:
		n := copy(p, a.data)
		a.data = a.data[n:]
		return n, nil
	case a.err != nil:
		return 0, a.err
	}
	return a.rest.Read(p)
}
