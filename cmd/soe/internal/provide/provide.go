// Package provide makes handlers for people who write no Go: an echo, one that
// runs a program for each call, and one that forwards each call to an HTTP service.
package provide

import (
	"context"
	"strings"

	"github.com/soe-router/soe/client"
)

const (
	// maxAnswer stops a program or a service that writes without end.
	maxAnswer = 64 << 20
	// maxErrorDetail is how much of a failed program's standard error, or of an
	// HTTP error's body, the caller gets.
	maxErrorDetail = 1024
)

// Echo answers with the payload.
func Echo(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil }

// errorDetail formats output as the end of an error message. It returns "" if
// the output is blank.
func errorDetail(output []byte) string {
	if text := strings.TrimSpace(strings.ToValidUTF8(string(output), "")); text != "" {
		return ": " + text
	}
	return ""
}
