package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/soe-router/soe/internal/textfile"
)

// maxAnswer is the longest answer to a prompt that is read.
const maxAnswer = 4096

// yesFlag declares --yes, which skips a confirmation.
func yesFlag(flags *pflag.FlagSet) *bool {
	return flags.BoolP("yes", "y", false, "do not ask whether to go on")
}

// confirm asks a person at a terminal whether to go on. A script is not asked.
func (c *cli) confirm(ctx context.Context, yes bool, question string) error {
	if !c.asks(yes) {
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

// asks reports whether confirm puts its question to a person.
func (c *cli) asks(yes bool) bool { return !yes && isTerminal(c.Stdin) }

// requireConfirmation is confirm for an action that can lose data, so a script must pass
// --yes.
func (c *cli) requireConfirmation(ctx context.Context, yes bool, warning string) error {
	if !yes && !isTerminal(c.Stdin) {
		return hintError{usagef("%s", warning), "Pass --yes to go on."}
	}
	return c.confirm(ctx, yes, "Warning: "+warning+".\nGo on?")
}
