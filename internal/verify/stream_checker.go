package verify

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/client"
)

// A streamerHistory tracks one streamer, which has one stream at a time. Its streams are
// numbered from 1.
type streamerHistory struct {
	idle     bool   // it rests for too long to be waited for
	begun    uint64 // the highest number given out
	accepted uint64 // the highest number that a provider has accepted
	provider uint8  // the provider that accepted it
	steps    uint64 // counts its finished exchanges and its ended streams
	// waitingSince is when it began to wait for an opening or for bytes, or zero if it does not wait.
	waitingSince time.Time
}

// addStreamer returns the caller of a new streamer's IDs.
func (c *Checker) addStreamer(idle bool) uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streamers = append(c.streamers, streamerHistory{idle: idle})
	return firstStreamer + uint32(len(c.streamers)-1)
}

// streamer returns the history for a stream's ID. The caller holds c.mu.
func (c *Checker) streamer(id callID) *streamerHistory { return &c.streamers[id.caller-firstStreamer] }

// beginStream numbers a streamer's next stream.
func (c *Checker) beginStream(streamer uint32) callID {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.streamer(callID{caller: streamer})
	h.begun++
	return callID{streamer, h.begun}
}

// accepted records that a provider has accepted a stream. The caller holds c.mu.
func (c *Checker) accepted(provider uint8, id callID) {
	if int(id.caller-firstStreamer) >= len(c.streamers) || id.number == 0 || id.number > c.streamer(id).begun {
		c.addFinding(Finding{Kind: Wrong, Stream: true, Detail: fmt.Sprintf("provider %d got a stream that no caller opened", provider)}, 1)
		return
	}
	// A lower number may be the late opening of a stream that has been reported as lost.
	switch h := c.streamer(id); {
	case id.number == h.accepted:
		c.streamFinding(Finding{Kind: Repeated}, id, "was accepted by provider %d, and again by provider %d", h.provider, provider)
	case id.number > h.accepted:
		h.accepted, h.provider = id.number, provider
	}
}

// beginWait records that a stream's caller waits for its opening or for bytes.
func (c *Checker) beginWait(id callID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streamer(id).waitingSince = time.Now()
}

// endWait records that the wait has ended well, with the answer to n bytes.
func (c *Checker) endWait(id callID, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.streamer(id)
	stall := time.Since(h.waitingSince)
	h.waitingSince = time.Time{}
	c.lap.Stall, c.report.LongestStall = max(c.lap.Stall, stall), max(c.report.LongestStall, stall)
	c.report.StreamBytes += 2 * uint64(n) // The provider has checked as many.
}

// exchanged records that the whole answer to a write has been checked.
func (c *Checker) exchanged(id callID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streamer(id).steps++
}

// streamEnded records the outcome of a stream.
func (c *Checker) streamEnded(id callID, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.streamer(id)
	h.steps++
	h.waitingSince = time.Time{}
	switch {
	case errors.Is(err, client.ErrUnsupported):
		c.report.UnsupportedStreams++
	case errors.Is(err, errDamaged):
		c.streamFinding(Finding{Kind: Wrong}, id, "was %v", err)
	case err != nil:
		c.report.LostStreams++
		c.streamFinding(Finding{Kind: Lost, Code: codeOf(err)}, id, "failed: %v", err)
	case h.accepted != id.number:
		c.streamFinding(Finding{Kind: Wrong}, id, "succeeded, but no provider accepted it")
	default:
		c.report.Streams++
	}
}

// streamFinding completes f and adds it. The caller holds c.mu.
func (c *Checker) streamFinding(f Finding, id callID, format string, args ...any) {
	f.Stream, f.Detail = true, id.String()+" "+fmt.Sprintf(format, args...)
	if h := c.streamer(id); h.accepted == id.number {
		f.Provider = int(h.provider)
	}
	c.addFinding(f, 1)
}

// presentStall returns the longest wait that has not ended. The caller holds c.mu.
func (c *Checker) presentStall() (stall time.Duration) {
	for _, h := range c.streamers {
		if !h.waitingSince.IsZero() {
			stall = max(stall, time.Since(h.waitingSince))
		}
	}
	return stall
}

// streamCheckpoint returns a function that reports whether each busy streamer has finished
// a step that it began after the checkpoint.
func (c *Checker) streamCheckpoint() (passed func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := slices.Clone(c.streamers)
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		for i, h := range before {
			// The step that was under way at the checkpoint does not count.
			if !h.idle && c.streamers[i].steps < h.steps+2 {
				return false
			}
		}
		return true
	}
}
