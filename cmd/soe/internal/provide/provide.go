// Package provide makes handlers for people who write no Go: an echo, one that
// runs a program for each call, and one that forwards each call to an HTTP service.
package provide

import (
	"context"
	"io"
	"strings"

	"github.com/soe-router/soe/client"
)

// maxErrorDetail is how much of a failed program's standard error, or of an HTTP error's
// body, is in the message that the caller gets.
const maxErrorDetail = 1024

// Echo answers with the payload.
func Echo(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil }

// EchoReader answers with the body, of any size.
func EchoReader(_ context.Context, _ *client.Request, body io.Reader, answer io.Writer) error {
	_, err := io.Copy(answer, body)
	return err
}

// errorDetail formats output as the end of an error message. It returns "" if
// the output is blank.
func errorDetail(output string) string {
	if text := strings.TrimSpace(strings.ToValidUTF8(output, "")); text != "" {
		return ": " + text
	}
	return ""
}
