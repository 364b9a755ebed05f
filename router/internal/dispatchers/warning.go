package dispatchers

import (
	"fmt"
	"slices"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/plural"
)

// A Target is what the leader knows of an app that dispatchers post to.
type Target struct {
	Exists bool
	// Parked counts the parked messages in its mailbox, from any sender.
	Parked int64
}

// Assess adds to a report what only the leader knows: the Parked of each feed, the risks that
// follow from its target, and the Warning.
func Assess(d *adminapi.Dispatcher, lookUp func(app string) Target) {
	for i := range d.Feeds {
		feed := &d.Feeds[i]
		target := lookUp(feed.App)
		feed.Parked = target.Parked
		switch {
		case !target.Exists:
			feed.Risk = adminapi.RiskNoApp
		case hasParked(*feed) && feed.Risk == adminapi.RiskNormal:
			feed.Risk = adminapi.RiskParked
		}
	}
	switch {
	case d.Stopping && d.SourceError != "":
		d.Warning = "it could not read its source when it stopped"
	case !d.Stale && !d.Stopping:
		d.Warning = warning(d)
	}
}

// hasParked reports whether the dispatcher has posted to an app that has parked messages.
func hasParked(feed adminapi.Feed) bool { return feed.Parked > 0 && feed.Posted > 0 }

// warning words the worst trouble of a running dispatcher, or returns "". It repeats none of
// the dispatcher's own reasons, which may quote messages.
func warning(d *adminapi.Dispatcher) string {
	// A script may name an app that never existed because of one bad message. That is an invalid
	// message, and no lasting trouble.
	removed := slices.IndexFunc(d.Feeds, func(f adminapi.Feed) bool {
		return f.Risk == adminapi.RiskNoApp && (f.Posted > 0 || len(d.Feeds) == 1)
	})
	parked := slices.IndexFunc(d.Feeds, hasParked)
	switch {
	case removed >= 0:
		return fmt.Sprintf("its target %s does not exist, so messages for that app are set aside as invalid", excerpt.Quote(d.Feeds[removed].App))
	case d.SourceError != "":
		return "it cannot read its source"
	case d.Paused != "":
		return "it has paused, because its messages cannot be stored"
	case parked >= 0:
		feed := d.Feeds[parked]
		return fmt.Sprintf("its target %s has %s", excerpt.Quote(feed.App), plural.Count(feed.Parked, "parked message"))
	}
	return ""
}

// Warnings returns the text of an alert for each app that runs a dispatcher with a Warning.
// One that has stopped raises none, since nothing could clear that alert for a day.
func Warnings(assessed []adminapi.Dispatcher) map[string]string {
	warnings, counts := map[string]string{}, map[string]int{}
	for _, d := range assessed {
		if d.Warning == "" || d.Stopping {
			continue
		}
		counts[d.App]++
		if counts[d.App] == 1 {
			warnings[d.App] = fmt.Sprintf("dispatcher %s: %s", excerpt.Quote(d.Name), d.Warning)
		}
	}
	for app, n := range counts {
		if n > 1 {
			warnings[app] += fmt.Sprintf(" (the first of %d with a warning)", n)
		}
	}
	return warnings
}
