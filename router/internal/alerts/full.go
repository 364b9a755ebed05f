package alerts

import (
	"fmt"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/plural"
)

// A mailbox can refuse posts without being at its limit: a message is larger than the bytes that
// are left, or all mailboxes together are full. So a refusal raises the alert too. It is also
// the only sign of an endpoint's full queue, since a review cannot read those of a whole fleet.

const (
	// The alert lasts for refusalMemory after a refusal, and while fullClear of a limit is used.
	refusalMemory = 10 * time.Second
	fullClear     = 0.9
	// maxRefusing is the number of addresses from which no further endpoint's refusals are noted.
	maxRefusing = 100
)

// refusals describes the posts that a mailbox or a queue has refused since it became full.
type refusals struct {
	count uint64
	last  time.Time
}

func (r refusals) recent(now time.Time) bool { return now.Sub(r.last) < refusalMemory }

// AtLimit reports whether a mailbox or an endpoint's queue has no room for any message.
func AtLimit(box mailbox.Summary) bool { return usedShare(box) >= 1 }

func usedShare(box mailbox.Summary) float64 {
	return adminapi.MailboxLimits{MaxMessages: box.Limits.Messages, MaxBytes: box.Limits.Bytes}.UsedShare(box.Messages, box.Bytes)
}

// NoteRefusal counts a post for which an app's mailbox, or the queue of NAME@APP, had no room.
func (m *Monitor) NoteRefusal(address string, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, known := m.refusing[address]
	if endpoint, _ := names.SplitAddress(address); endpoint != "" && !known && len(m.refusing) >= maxRefusing {
		return
	}
	if m.refusing == nil {
		m.refusing = map[string]refusals{}
	}
	m.refusing[address] = refusals{r.count + 1, now}
}

// Refusals counts the posts that an app or NAME@APP has refused since it became full.
func (m *Monitor) Refusals(address string) uint64 { return m.refusalsOf(address).count }

func (m *Monitor) refusalsOf(address string) refusals {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.refusing[address]
}

// RefusingEndpoints returns each NAME@APP whose queue the next review needs to see.
func (m *Monitor) RefusingEndpoints() (addresses []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for address := range m.refusing {
		if endpoint, _ := names.SplitAddress(address); endpoint != "" {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// judgeFull reports whether an address is full, and words its alert if so.
func (m *Monitor) judgeFull(now time.Time, address string, box mailbox.Summary, wasFull bool) (message string, full bool) {
	refused := m.refusalsOf(address)
	if !AtLimit(box) && !refused.recent(now) && (!wasFull || usedShare(box) < fullClear) {
		return "", false
	}
	message = fmt.Sprintf("its mailbox has %d of %s and is at %d%% of its size limit",
		box.Messages, plural.Count(box.Limits.Messages, "message"), 100*box.Bytes/max(box.Limits.Bytes, 1))
	if refused.count > 0 {
		// A sender may try the same message many times, and each attempt counts.
		message += ", and has refused " + plural.Count(int64(refused.count), "attempt") + " to post"
	}
	return message, true
}
