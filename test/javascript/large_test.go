//go:build linux

package javascript

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/soe-router/soe/client"
)

func echoLarge(_ context.Context, _ *client.Request, body io.Reader, answer io.Writer) error {
	_, err := io.Copy(answer, body)
	return err
}

// handleLargeChecks adds the services that client/js/test/peer/large_checks.js uses.
func handleLargeChecks(mux *client.Mux, self *atomic.Pointer[client.Client]) {
	mux.HandleReader("twice", func(_ context.Context, _ *client.Request, body io.Reader, answer io.Writer) error {
		all, err := io.ReadAll(body)
		if err != nil {
			return err
		}
		_, err = answer.Write(bytes.Repeat(all, 2))
		return err
	})
	// "check-twice" calls the JavaScript peer's "twice" with text of a size.
	mux.Handle("check-twice", client.Func(func(ctx context.Context, size int) (string, error) {
		var text []byte
		for len(text) < size {
			text = fmt.Appendf(text, "%d ", len(text))
		}
		answer, err := self.Load().CallReader(ctx, "js", "twice", bytes.NewReader(text[:size]))
		if err != nil {
			return "", err
		}
		defer answer.Close()
		var count atomic.Int64
		if err := checkBytes(answer, bytes.NewReader(bytes.Repeat(text[:size], 2)), &count); err != nil {
			return "", err
		}
		if count.Load() != 2*int64(size) {
			return "", fmt.Errorf("the answer has %d bytes", count.Load())
		}
		return "ok", nil
	}))
}
