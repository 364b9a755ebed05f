package metrics

import (
	"cmp"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/soe-router/soe/router"
)

// mailboxes writes the metrics of the maxApps fullest mailboxes, and the leader's alerts.
func (s scrape) mailboxes(mailboxes []router.MailboxStats, alerts []router.Alert) {
	slices.SortStableFunc(mailboxes, func(a, b router.MailboxStats) int { return cmp.Compare(b.Waiting+b.Parked, a.Waiting+a.Parked) })
	byApp := func(value func(router.MailboxStats) uint64) map[string]uint64 {
		values := make(map[string]uint64)
		for _, m := range mailboxes[:min(len(mailboxes), maxApps)] {
			values[m.App] = value(m)
		}
		return values
	}
	s.gauges("mailbox_waiting", "Messages that wait in the app's mailbox.", "app", byApp(func(m router.MailboxStats) uint64 { return uint64(m.Waiting) }))
	s.gauges("mailbox_parked", "Messages that are parked there.", "app", byApp(func(m router.MailboxStats) uint64 { return uint64(m.Parked) }))
	s.gauges("mailbox_held_keys", "Keys that those hold back.", "app", byApp(func(m router.MailboxStats) uint64 { return uint64(m.HeldKeys) }))
	s.gauges("mailbox_bytes", "The size of the waiting and the parked messages.", "app", byApp(func(m router.MailboxStats) uint64 { return uint64(m.Bytes) }))
	s.gauges("mailbox_oldest_seconds", "How long the first waiting message has waited.", "app", byApp(func(m router.MailboxStats) uint64 {
		if m.Oldest.IsZero() {
			return 0
		}
		return uint64(max(time.Since(m.Oldest), 0) / time.Second)
	}))
	s.counters("mailbox_posted_total", "Messages stored.", "app", byApp(func(m router.MailboxStats) uint64 { return m.Posted }))
	s.counters("mailbox_delivered_total", "Messages that a handler has finished.", "app", byApp(func(m router.MailboxStats) uint64 { return m.Delivered }))
	s.counters("mailbox_failures_total", "Attempts that failed.", "app", byApp(func(m router.MailboxStats) uint64 { return m.Failures }))
	s.counters("mailbox_refused_total", "Posts that found the mailbox full.", "app", byApp(func(m router.MailboxStats) uint64 { return m.Refused }))

	alert := describe("alert", "1 while the alert is raised.", "app", "kind")
	for _, a := range alerts[:min(len(alerts), maxApps)] {
		s.out <- prometheus.MustNewConstMetric(alert, prometheus.GaugeValue, 1, a.App, a.Kind)
	}
}
