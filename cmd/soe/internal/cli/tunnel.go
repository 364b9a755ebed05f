package cli

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/soe-router/soe/cmd/soe/internal/tunnel"
	"github.com/soe-router/soe/internal/plural"
)

// This file has what the two ends of a tunnel, "soe provide" and "soe forward", share.

// An addressValue is the flag for an address of a tunnel.
type addressValue struct {
	p         *string
	listening bool
}

func (a addressValue) Type() string   { return "address" }
func (a addressValue) String() string { return *a.p }

func (a addressValue) Set(text string) (err error) {
	*a.p, err = tunnel.ParseAddress(text, a.listening)
	return err
}

// failureNoteInterval is the least time between two lines about the failures of one service.
// A pool of connections fails all at once, and may retry without a pause.
const failureNoteInterval = time.Second

// failureNotes returns a function that tells the user of a failed connection of the service.
// It is safe for concurrent use.
func (c *cli) failureNotes(service string) func(error) {
	var (
		mu      sync.Mutex // guards last and skipped
		last    time.Time
		skipped int
	)
	return func(err error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(last) < failureNoteInterval {
			skipped++
			return
		}
		line := fmt.Sprintf("%s: %s.", service, shortened(err))
		if e, ok := errors.AsType[hintError](err); ok {
			line += " " + e.hint
		}
		if skipped > 0 {
			line += fmt.Sprintf(" (%s not shown.)", plural.Count(skipped, "earlier failure"))
		}
		c.notef("%s", line)
		last, skipped = time.Now(), 0
	}
}
