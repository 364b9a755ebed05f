// Package contentcoding undoes the Content-Encoding of an HTTP body, for the gateway
// and for "soe provide --http". Payloads and answers have no coding of their own, so
// a handler or a caller would take compressed bytes for the content.
package contentcoding

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/soe-router/soe/internal/excerpt"
)

// Supported lists the codings that NewReader decodes, as Accept-Encoding does.
const Supported = "gzip, deflate"

// ErrUnsupported is the error for any other coding, and for more than one.
var ErrUnsupported = errors.New("only one of gzip and deflate is supported")

// NewReader returns the content of a body that came with the header. It may be
// far longer than the body, so the caller must limit how much it reads.
func NewReader(header http.Header, body io.Reader) (io.Reader, error) {
	coding, err := codingOf(header)
	if err != nil || coding == "" {
		return body, err
	}
	// Some programs name a coding even when they send no body.
	buffered := bufio.NewReader(body)
	if _, err := buffered.Peek(1); errors.Is(err, io.EOF) {
		return http.NoBody, nil
	} else if err != nil {
		return nil, err
	}
	if coding == "deflate" {
		return zlib.NewReader(buffered) // RFC 9110 gives that name to the zlib format
	}
	return gzip.NewReader(buffered)
}

// codingOf returns the one coding that the header names, or "" if it names none.
func codingOf(header http.Header) (coding string, err error) {
	list := strings.Join(header.Values("Content-Encoding"), ",")
	for item := range strings.SplitSeq(strings.ToLower(list), ",") {
		switch name := strings.TrimSpace(item); {
		case name == "" || name == "identity":
		case name == "utf-8" || name == "utf8": // a common mistake, for a body that has no coding
		case coding == "" && (name == "gzip" || name == "x-gzip" || name == "deflate"):
			coding = name
		default:
			return "", fmt.Errorf("the Content-Encoding is %s: %w", excerpt.Quote(list), ErrUnsupported)
		}
	}
	return coding, nil
}
