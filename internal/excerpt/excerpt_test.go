package excerpt

import (
	"errors"
	"strings"
	"testing"
)

func TestQuoteGivesTheStartAndTheLengthOfALongInput(t *testing.T) {
	for input, want := range map[string]string{
		"":                          `""`,
		"a\nb":                      `"a\nb"`,
		strings.Repeat("a", 128):    `"` + strings.Repeat("a", 128) + `"`,
		strings.Repeat("a", 7<<20):  `"` + strings.Repeat("a", 128) + `"... (7340032 bytes)`,
		strings.Repeat("€", 100):    `"` + strings.Repeat("€", 42) + `"... (300 bytes)`,
		strings.Repeat("\x80", 200): `"` + strings.Repeat(`\x80`, 128) + `"... (200 bytes)`,
	} {
		if got := Quote(input); got != want {
			t.Errorf("got %.600s, want %s", got, want)
		}
	}
}

func TestMessageKeepsBothEndsOfALongError(t *testing.T) {
	for text, want := range map[string]string{
		"unexpected end": "unexpected end",
		"the number " + strings.Repeat("1", 7<<20) + " is no int": "the number " + strings.Repeat("1", 117) + "..." + strings.Repeat("1", 118) + " is no int",
		strings.Repeat("€", 200):                                  strings.Repeat("€", 42) + "..." + strings.Repeat("€", 43),
	} {
		if got := Message(errors.New(text)); got != want {
			t.Errorf("got %.600s, want %s", got, want)
		}
	}
}

func TestShortenKeepsTheEndAndMarksTheCut(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("a", 40): strings.Repeat("a", 40),
		"not \xff UTF-8":        "not ? UTF-8",
		"Traceback:" + strings.Repeat("-", 1<<20) + "KeyError: the recipient": "Traceback: [...] KeyError: the recipient",
		strings.Repeat("€", 14): "€€€ [...] €€€€€€€",
	} {
		if got := Shorten(text, 40); got != want {
			t.Errorf("got %.100q, want %q", got, want)
		}
	}
}
