package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/soe-router/soe/internal/textfile"
)

// maxBody is the highest --max-payload. It keeps an endless input out of memory.
const maxBody = 64 << 20

// maxAnswer is the longest answer to a prompt that is read.
const maxAnswer = 4096

// stdin returns standard input as a reader that fails when ctx ends, so that a
// signal stops a command that waits for it. A read of the real thing cannot be
// interrupted, and is left to end with the process.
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

func yesFlag(flags *pflag.FlagSet) *bool {
	return flags.BoolP("yes", "y", false, "do not ask whether to go on")
}

// confirm asks a person at a terminal whether to go on. It takes a script at its word.
func (c *cli) confirm(ctx context.Context, yes bool, question string) error {
	if yes || !isTerminal(c.Stdin) {
		return nil
	}
	fmt.Fprintf(c.Stderr, "%s [y/N] ", escape(question, "\n"))
	in := c.stdin(ctx)
	defer in.Close()
	// A terminal sends no byte order mark, so its answer needs no decoding. No answer means no.
	line, _ := textfile.NewLineReader(in, maxAnswer).Next()
	if answer := strings.ToLower(strings.TrimSpace(string(line))); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// insist is confirm for what can lose data: a script must pass --yes.
func (c *cli) insist(ctx context.Context, yes bool, warning string) error {
	if !yes && !isTerminal(c.Stdin) {
		return hintError{usagef("%s", warning), "Pass --yes to go on."}
	}
	return c.confirm(ctx, yes, "Warning: "+warning+".\nGo on?")
}
