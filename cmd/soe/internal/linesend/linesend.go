// Package linesend implements "soe send --lines". It sends each line that is not
// blank as a message, at the pace of the receiver, and accounts for every line.
//
// A [Sender] sends one-way messages to a provider, and a [Poster] stores them in a mailbox.
package linesend

import (
	"bytes"
	"iter"
)

// Input is the lines to send.
type Input struct {
	// Lines yields each line, and stops after an error.
	Lines iter.Seq2[[]byte, error]
	// Progress, if set, is called now and then with the number of lines dealt with so far.
	Progress func(lines int)
}

// Totals say what became of the lines that were read.
type Totals struct {
	Sent   int `json:"sent"`
	Failed int `json:"failed"`
	// Unconfirmed counts the messages that had no answer when sending stopped.
	Unconfirmed int `json:"unconfirmed"`
	// Skipped counts the blank lines.
	Skipped int `json:"skipped"`
}

func isBlank(line []byte) bool { return len(bytes.TrimSpace(line)) == 0 }
