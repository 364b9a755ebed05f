package cli

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/cmd/soe/internal/units"
)

// This file has the types of flag that pflag lacks. Each refuses a bad value as it is set, so
// that the error names the flag, the variable or the line that it came from.

// A size is a number of bytes, written like 4MiB.
type size int

func (s *size) Type() string   { return "size" }
func (s *size) String() string { return units.FormatSize(int64(*s)) }

func (s *size) Set(text string) error {
	n, err := units.ParseSize(text, min(1<<40, math.MaxInt))
	if err == nil {
		*s = size(n)
	}
	return err
}

// A durationValue is a duration that is not negative, and may be written in days.
type durationValue time.Duration

func durationVar(flags *pflag.FlagSet, p *time.Duration, name string, value time.Duration, usage string) {
	*p = value
	flags.Var((*durationValue)(p), name, usage)
}

func (v *durationValue) Type() string { return "duration" }

func (v *durationValue) Set(text string) error {
	d, err := units.ParseDuration(text)
	if err == nil {
		*v = durationValue(d)
	}
	return err
}

func (v *durationValue) String() string {
	if *v == 0 {
		return "0"
	}
	return time.Duration(*v).String()
}

// A countValue is a whole number within bounds.
type countValue struct {
	p         *int
	low, high int
}

// countVar declares a flag for a whole number from low to high. Its default, value, may
// lie outside that range to mean "not set".
func countVar(flags *pflag.FlagSet, p *int, name string, value, low, high int, usage string) {
	*p = value
	flags.Var(countValue{p, low, high}, name, usage)
}

func (c countValue) Type() string   { return "number" }
func (c countValue) String() string { return strconv.Itoa(*c.p) }

func (c countValue) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < c.low || n > c.high {
		return fmt.Errorf("use a whole number from %d to %d", c.low, c.high)
	}
	*c.p = n
	return nil
}

// A choiceValue is one of a few words.
type choiceValue struct {
	p     *string
	words []string
}

// choiceVar declares a flag, for cmd and the commands below it, whose default
// is the first word.
func choiceVar(cmd *cobra.Command, p *string, name, short, usage string, words ...string) {
	*p = words[0]
	cmd.PersistentFlags().VarP(choiceValue{p, words}, name, short, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // It fails only for an unknown flag.
}

func (c choiceValue) Type() string   { return strings.Join(c.words, "|") }
func (c choiceValue) String() string { return *c.p }

func (c choiceValue) Set(text string) error {
	text = strings.ToLower(text)
	if !slices.Contains(c.words, text) {
		return fmt.Errorf("use one of %s", strings.Join(c.words, ", "))
	}
	*c.p = text
	return nil
}

// A listValue takes words that are separated by commas or spaces, or given one flag at a
// time. Its first use replaces the default.
type listValue struct {
	p     *[]string
	given bool // The default has been replaced.
}

func listVar(flags *pflag.FlagSet, p *[]string, name string, value []string, usage string) {
	*p = value
	flags.Var(&listValue{p: p}, name, usage)
}

func (l *listValue) Type() string          { return "list" }
func (l *listValue) String() string        { return strings.Join(*l.p, ",") }
func (l *listValue) GetSlice() []string    { return *l.p }
func (l *listValue) Set(text string) error { return l.Append(text) }

func (l *listValue) Append(text string) error {
	if !l.given {
		*l.p, l.given = []string{}, true
	}
	*l.p = append(*l.p, strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })...)
	return nil
}

func (l *listValue) Replace(words []string) error {
	*l.p, l.given = words, true
	return nil
}

// A mayCallValue is a listValue of permissions. White space separates entries as in any list,
// so it refuses "shop- *", where a stray space would make the star an entry of its own.
type mayCallValue struct{ listValue }

var starAfterSpace = regexp.MustCompile(`[^,\s]\s+\*(,|\s|$)`)

func mayCallVar(flags *pflag.FlagSet, p *[]string, name, usage string) {
	flags.Var(&mayCallValue{listValue{p: p}}, name, usage)
}

func (v *mayCallValue) Set(text string) error {
	if starAfterSpace.MatchString(text) {
		return errors.New("the space makes * an entry of its own, which would allow every call; remove it, or write a comma")
	}
	return v.listValue.Set(text)
}
