package cli

import (
	"context"
	"io"
	"os"
	"strings"
)

// maxBody is the highest value that --max-payload can have. It keeps an endless input
// from filling memory.
const maxBody = 64 << 20

// stdin returns standard input as a reader that fails when ctx ends, so that a signal
// stops a command that is waiting for input. The read of the real standard input cannot
// be interrupted, so its goroutine ends with the process.
func (c *cli) stdin(ctx context.Context) io.ReadCloser {
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		_, err := io.Copy(w, c.Stdin)
		w.CloseWithError(err)
	}()
	return r
}

// open opens a file that the user named, or standard input for "-".
func (c *cli) open(ctx context.Context, path string) (io.ReadCloser, error) {
	if path == "-" {
		return c.stdin(ctx), nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, usagef("%s is a folder, not a file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, usageError{err}
	}
	return f, nil
}

// openBody opens a BODY, @FILE or - argument.
func (c *cli) openBody(ctx context.Context, arg string) (io.ReadCloser, error) {
	if path, isFile := strings.CutPrefix(arg, "@"); isFile || arg == "-" {
		return c.open(ctx, path)
	}
	return io.NopCloser(strings.NewReader(arg)), nil
}

// readBody returns the exact bytes of a BODY, @FILE or - argument.
func (c *cli) readBody(ctx context.Context, arg string) ([]byte, error) {
	r, err := c.openBody(ctx, arg)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	body, err := io.ReadAll(io.LimitReader(r, maxBody+1))
	if len(body) > maxBody {
		return nil, usagef("the body has more than the limit of %d bytes", maxBody)
	}
	return body, err
}

// optional returns args[i], or fallback if there are not that many.
func optional(args []string, i int, fallback string) string {
	if i < len(args) {
		return args[i]
	}
	return fallback
}
