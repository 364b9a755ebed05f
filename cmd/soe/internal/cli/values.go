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
)

// The kinds of flag that pflag lacks. Each refuses a bad value as it is set, so
// the error names the flag, the variable or the line that it came from.

// A size is a number of bytes, written like 4MiB.
type size int

var (
	sizeSyntax = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?) ?([a-z]*)$`)
	sizeUnits  = map[string]float64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30,
	}
)

func (s *size) Type() string { return "size" }

func (s *size) Set(text string) error {
	if m := sizeSyntax.FindStringSubmatch(strings.ToLower(text)); m != nil {
		n, _ := strconv.ParseFloat(m[1], 64) // too large a number becomes +Inf
		if unit, ok := sizeUnits[m[2]]; ok && n*unit <= min(1<<40, math.MaxInt) && n*unit == math.Trunc(n*unit) {
			*s = size(n * unit)
			return nil
		}
	}
	return errors.New("use a size such as 512, 64KiB or 4MiB, up to 1024GiB")
}

func (s *size) String() string {
	n, unit := int(*s), ""
	for _, next := range []string{"KiB", "MiB", "GiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, next
	}
	return strconv.Itoa(n) + unit
}

// A span is a duration that is not negative, and may be written in days.
type span time.Duration

func spanVar(flags *pflag.FlagSet, p *time.Duration, name string, value time.Duration, usage string) {
	*p = value
	flags.Var((*span)(p), name, usage)
}

func (s *span) Type() string { return "duration" }

func (s *span) Set(text string) error {
	if n, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(n, 10, 16); err == nil {
			text = fmt.Sprintf("%dh", 24*days)
		}
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return errors.New("use a duration such as 500ms, 10s, 2h or 7d")
	}
	*s = span(d)
	return nil
}

func (s *span) String() string {
	if *s == 0 {
		return "0"
	}
	return time.Duration(*s).String()
}

// A count is a whole number within bounds.
type count struct {
	p         *int
	low, high int
}

func countVar(flags *pflag.FlagSet, p *int, name string, value, low, high int, usage string) {
	*p = value
	flags.Var(count{p, low, high}, name, usage)
}

func (c count) Type() string   { return "number" }
func (c count) String() string { return strconv.Itoa(*c.p) }

func (c count) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < c.low || n > c.high {
		return fmt.Errorf("use a whole number from %d to %d", c.low, c.high)
	}
	*c.p = n
	return nil
}

// A choice is one of a few words.
type choice struct {
	p     *string
	words []string
}

// choiceVar declares a flag, for cmd and the commands below it, whose default
// is the first word.
func choiceVar(cmd *cobra.Command, p *string, name, short, usage string, words ...string) {
	*p = words[0]
	cmd.PersistentFlags().VarP(choice{p, words}, name, short, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

func (c choice) Type() string   { return strings.Join(c.words, "|") }
func (c choice) String() string { return *c.p }

func (c choice) Set(text string) error {
	if text = strings.ToLower(text); !slices.Contains(c.words, text) {
		return fmt.Errorf("use one of %s", strings.Join(c.words, ", "))
	}
	*c.p = text
	return nil
}

// A list takes words that are separated by commas or space, or given one flag
// at a time. The first use replaces the default.
type list struct {
	p     *[]string
	given bool
}

func listVar(flags *pflag.FlagSet, p *[]string, name string, value []string, usage string) {
	*p = value
	flags.Var(&list{p: p}, name, usage)
}

func (l *list) Type() string          { return "list" }
func (l *list) String() string        { return strings.Join(*l.p, ",") }
func (l *list) GetSlice() []string    { return *l.p }
func (l *list) Set(text string) error { return l.Append(text) }

func (l *list) Append(text string) error {
	if !l.given {
		*l.p, l.given = []string{}, true
	}
	*l.p = append(*l.p, strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })...)
	return nil
}

func (l *list) Replace(words []string) error {
	*l.p, l.given = words, true
	return nil
}
