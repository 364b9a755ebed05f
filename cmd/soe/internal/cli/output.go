package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// clockTime is the layout of the time beside something that has just happened.
const clockTime = "15:04:05.000"

// print writes v as JSON if that was asked for, and otherwise what fill puts in
// a table.
func (c *cli) print(v any, fill func(*table)) error {
	if c.wantsJSON() {
		enc := json.NewEncoder(c.Stdout)
		enc.SetEscapeHTML(false)
		enc.SetIndent("", "  ")
		return enc.Encode(v)
	}
	t := &table{tabwriter.NewWriter(c.Stdout, 0, 0, 2, ' ', 0)}
	fill(t)
	return t.w.Flush()
}

// printDone reports a change that has no table to show: as v in JSON, or else in words.
func (c *cli) printDone(v any, format string, args ...any) error {
	return c.print(v, func(*table) { c.notef(format, args...) })
}

// printLine writes one item of a stream: v as a line of JSON, or else the text.
func (c *cli) printLine(v any, text string) error {
	if c.wantsJSON() {
		enc := json.NewEncoder(c.Stdout)
		enc.SetEscapeHTML(false)
		return enc.Encode(v)
	}
	_, err := fmt.Fprintln(c.Stdout, escape(text, ""))
	return err
}

func (c *cli) wantsJSON() bool { return c.output == "json" }

// notef writes one line to standard error, for anything that is not the command's data.
func (c *cli) notef(format string, args ...any) {
	fmt.Fprintln(c.Stderr, escape(fmt.Sprintf(format, args...), ""))
}

// progress returns a function that rewrites one line of a terminal, and one that erases
// it. If standard error is not a terminal, they do nothing.
func (c *cli) progress() (show func(format string, args ...any), erase func()) {
	if !isTerminal(c.Stderr) {
		return func(string, ...any) {}, func() {}
	}
	const clearLine = "\r\x1b[K"
	return func(format string, args ...any) { fmt.Fprint(c.Stderr, clearLine+fmt.Sprintf(format, args...)) },
		func() { fmt.Fprint(c.Stderr, clearLine) }
}

// A table aligns its columns. An empty row ends one alignment and starts another.
type table struct{ w *tabwriter.Writer }

// row adds a row. It escapes control characters in the cells, and shows an empty cell as
// "-".
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = escape(cellText(cell), "")
		if texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(t.w, strings.Join(texts, "\t"))
}

// cellText formats a value for a table.
func cellText(cell any) string {
	switch v := cell.(type) {
	case bool:
		if v {
			return "yes"
		}
		return "no"
	case []string:
		return strings.Join(v, ",")
	case time.Time:
		if v.IsZero() {
			return ""
		}
		return v.Local().Format(time.RFC3339)
	case time.Duration:
		return roundDuration(v).String()
	}
	return fmt.Sprint(cell)
}

// roundDuration rounds d to three significant digits, but never to more than a second or
// less than a microsecond.
func roundDuration(d time.Duration) time.Duration {
	unit := time.Microsecond
	for d >= 1000*unit && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit)
}

// escape spells out what could move a terminal's cursor, reorder a line or break
// a table, except for the characters in keep.
func escape(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		unsafe := unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
		if r == utf8.RuneError && n == 1 || unsafe && !strings.ContainsRune(keep, r) {
			quoted := strconv.QuoteToASCII(s[:n])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:n])
		}
		s = s[n:]
	}
	return b.String()
}

// writePayload writes the exact bytes to a file or a pipe. A terminal gets them
// as text that ends its line.
func writePayload(w io.Writer, payload []byte) error {
	if isTerminal(w) && len(payload) > 0 {
		payload = bytes.ReplaceAll(payload, []byte("\r\n"), []byte("\n"))
		payload = []byte(escape(strings.TrimSuffix(string(payload), "\n"), "\n\t") + "\n")
	}
	_, err := w.Write(payload)
	return err
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
