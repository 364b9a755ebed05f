// Package excerpt shortens a user's input for an error, a log line or an event,
// none of which may grow with the input.
package excerpt

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// maxQuoted bytes hold any valid name of an app or a service.
	maxQuoted = 128
	// keptAtEachEnd is how many bytes Text keeps of each end of a long text.
	keptAtEachEnd = 128
)

// Quote returns the input in quotes, as %q does. Of a long one it gives the start,
// followed by the length of the whole.
func Quote(input string) string {
	if len(input) <= maxQuoted {
		return strconv.Quote(input)
	}
	return fmt.Sprintf("%q... (%d bytes)", input[:runeStart(input, maxQuoted)], len(input))
}

// Message returns the text of a library's error, which may repeat any amount of the
// input. It leaves out the middle of a long one, since such a text names the cause
// before or after the input.
func Message(err error) string { return Text(err.Error()) }

// Text leaves out the middle of a long text. It is for one that is quoted already, or
// will be, as a value in a log line is.
func Text(text string) string {
	if len(text) <= 3*keptAtEachEnd {
		return text
	}
	return text[:runeStart(text, keptAtEachEnd)] + "..." + text[runeStart(text, len(text)-keptAtEachEnd):]
}

// CutMark stands for the part of an error that was left out.
const CutMark = " [...] "

// Shorten returns an error's text as valid UTF-8 of at most limit bytes, which must be well
// above the length of CutMark. Of a longer text it keeps the start and, three times as much,
// the end, since that is where a traceback names its error. It copies only what it keeps.
func Shorten[T string | []byte](text T, limit int) string {
	if len(text) <= limit {
		return strings.ToValidUTF8(string(text), "?")
	}
	head := limit / 4
	tail := limit - head - len(CutMark)
	return strings.ToValidUTF8(string(text[:head]), "") + CutMark + strings.ToValidUTF8(string(text[len(text)-tail:]), "")
}

// runeStart returns the start of the character that has the byte at i, so that a
// cut there leaves valid text valid.
func runeStart(text string, i int) int {
	for start := i; start > i-utf8.UTFMax; start-- {
		if utf8.RuneStart(text[start]) {
			return start
		}
	}
	return i
}
