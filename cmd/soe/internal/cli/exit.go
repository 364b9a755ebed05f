package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/spelling"
	"github.com/soe-router/soe/internal/excerpt"
)

// The exit codes. Scripts rely on them.
const (
	exitDone      = 0
	exitFailed    = 1
	exitUsage     = 2
	exitNoCluster = 3
	exitNotFound  = 4
	exitDeadline  = 5
	exitRefused   = 6
	exitReplaced  = 7
)

// exitCodes gives the exit code for an error code. Any other error exits with
// exitFailed.
var exitCodes = map[client.Code]int{
	client.ErrBadRequest:     exitUsage,
	client.ErrUnavailable:    exitNoCluster,
	client.ErrNotFound:       exitNotFound,
	client.ErrNoService:      exitNotFound,
	client.ErrOffline:        exitNotFound,
	client.ErrDeadline:       exitDeadline,
	client.ErrBadCredentials: exitRefused,
	client.ErrNotAuthorized:  exitRefused,
	client.ErrBanned:         exitRefused,
	client.ErrRevoked:        exitRefused,
	client.ErrKeyExpired:     exitRefused,
	client.ErrReplaced:       exitReplaced,
}

// errUnheard fails a command without a message, because the program that ran it has
// stopped it or has gone.
var errUnheard = errors.New("nobody is listening")

// A usageError is a mistake in the command line, the settings or a file that they name.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// A hintError is an error with a suggestion of what to try next.
type hintError struct {
	error
	hint string
}

func (e hintError) Unwrap() error { return e.error }

// hints map an error code to a suggestion of what to try next.
type hints map[client.Code]string

// add returns err with the hint for its code. It leaves err alone if that is nil, has no
// hint in h, or has a hint already.
func (h hints) add(err error) error {
	e, coded := errors.AsType[*client.Error](err)
	if _, hinted := errors.AsType[hintError](err); hinted || !coded || h[e.Code] == "" {
		return err
	}
	return hintError{err, h[e.Code]}
}

// generalHints apply to every command that has no more specific hint.
var generalHints = hints{
	client.ErrUnavailable: `"soe status" shows which nodes are up. A leader needs more than half of the voters.`,
	client.ErrDeadline:    "Allow more time with --timeout.",
	client.ErrBanned:      `"soe ban list" shows the bans, and "soe ban remove" lifts one.`,
	client.ErrRevoked:     `The app was removed or its key replaced. "soe audit" shows which.`,
	client.ErrKeyExpired:  `"soe endpoint key" makes a new key. A running command takes it from --key-file before the old one expires.`,
	client.ErrReplaced:    `Another client has logged in under this name. A key made with "soe endpoint key --several" allows both.`,
	client.ErrTooLarge:    "Send less, or raise --max-payload on the servers.",
	client.ErrUnsupported: `Compare "soe version" with the versions in "soe status".`,
}

// report prints err and returns the exit code for it.
func (c *cli) report(cmd *cobra.Command, err error) int {
	if errors.Is(err, errUnheard) {
		return exitFailed
	}
	code, hint := exitFailed, ""
	if e, ok := errors.AsType[*client.Error](err); ok && exitCodes[e.Code] != 0 {
		code = exitCodes[e.Code]
	} else if errors.Is(err, context.DeadlineExceeded) {
		code = exitDeadline
	}
	if e, ok := errors.AsType[hintError](generalHints.add(err)); ok {
		hint = e.hint
	}
	if _, usage := errors.AsType[usageError](err); usage || !c.accepted {
		code = exitUsage
		if hint == "" {
			hint = fmt.Sprintf(`See "%s --help".`, cmd.CommandPath())
		}
	}
	if errors.Is(err, context.Canceled) && cmd.Context().Err() != nil {
		code, hint, err = exitFailed, "", fmt.Errorf("interrupted: %w", err)
	}
	// Later lines are indented, so that a provider's error message cannot pose as one of
	// ours.
	message := escape(strings.TrimSpace(shortened(err)), "\n\t")
	fmt.Fprintf(c.Stderr, "soe: %s\n", strings.NewReplacer("\n\n", "\n     ", "\n", "\n     ").Replace(message))
	if e, ok := errors.AsType[*client.Error](err); ok && e.CallID != "" {
		c.notef(`"soe calls --id %s" explains the call.`, e.CallID)
	}
	if hint != "" {
		c.notef("%s", shortened(errors.New(hint)))
	}
	return code
}

// maxErrorText is above the longest error that a provider can send.
const maxErrorText = 10 << 10

// shortened returns the text of err, without its middle if it is very long. Any setting
// can be a megabyte of a file, and errors of the system and of libraries repeat it.
func shortened(err error) string {
	if len(err.Error()) > maxErrorText {
		return excerpt.Message(err)
	}
	return err.Error()
}

// flagError rewrites pflag's errors, so that they say what would be accepted.
func flagError(cmd *cobra.Command, err error) error {
	if e, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return badValue(e.GetFlag(), "--"+e.GetFlag().Name, e.GetValue(), e.Unwrap())
	}
	e, ok := errors.AsType[*pflag.NotExistError](err)
	switch {
	case !ok:
		return err
	case e.GetSpecifiedShortnames() != "":
		return fmt.Errorf("unknown flag -%s; a long flag takes two dashes, and an argument that starts with a dash goes after --", e.GetSpecifiedName())
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !f.Hidden {
			names = append(names, f.Name)
		}
	})
	return fmt.Errorf("unknown flag --%s; the nearest is --%s", excerpt.Text(e.GetSpecifiedName()), spelling.Nearest(e.GetSpecifiedName(), names))
}
