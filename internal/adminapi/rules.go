package adminapi

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// This file has the rules for a Split and for MailboxLimits. The leader enforces them, and
// tools check their input against them early.

// NoSplit is the text of the Split that removes an app's.
const NoSplit = "none"

var percentSyntax = regexp.MustCompile(`^[0-9]{1,9}(\.[0-9]{1,9})?%?$`)

// ParseSplit parses "version=2:5", which gives 5% to that label, or NoSplit.
func ParseSplit(text string) (Split, error) {
	if strings.EqualFold(text, NoSplit) {
		return Split{}, nil
	}
	label, percent, _ := strings.Cut(text, ":")
	percent = strings.TrimSpace(percent)
	if !percentSyntax.MatchString(percent) || !strings.Contains(label, "=") {
		return Split{}, fmt.Errorf("%s is not LABEL=VALUE:PERCENT, such as version=2:5, or %q", excerpt.Quote(text), NoSplit)
	}
	s := Split{Label: label}
	s.Percent, _ = strconv.ParseFloat(strings.TrimSuffix(percent, "%"), 64) // it has the syntax
	return s, s.Check()
}

// Text is the inverse of ParseSplit. It takes nil for no split.
func (s *Split) Text() string {
	if s == nil || s.Label == "" {
		return NoSplit
	}
	return s.Label + ":" + strconv.FormatFloat(s.Percent, 'f', -1, 64)
}

// Check says why s is neither a split nor the zero value.
func (s *Split) Check() error {
	name, value, found := strings.Cut(s.Label, "=")
	switch hundredths := 100 * s.Percent; {
	case *s == Split{}:
		return nil
	case !found:
		return fmt.Errorf("the split's label %s is not NAME=VALUE, such as version=2", excerpt.Quote(s.Label))
	case math.IsNaN(s.Percent) || s.Percent < 0 || s.Percent > 100:
		return fmt.Errorf("the split's percent, %v, is not between 0 and 100", s.Percent)
	case math.Abs(hundredths-math.Round(hundredths)) > 1e-9:
		return fmt.Errorf("the split's percent, %v, has more than two decimal places", s.Percent)
	}
	return names.CheckLabel(name, value)
}

// The largest values of MailboxLimits.
const (
	MaxMailboxMessages = 1 << 40
	MaxMailboxBytes    = 1 << 50
	MaxMailboxAge      = 100 * 365 * 24 * time.Hour
	MaxMailboxWait     = time.Hour // the handler's timeout, and the backoff
	MaxAttempts        = 100
)

// Check says which of the limits is out of range. It takes nil for no change.
func (l *MailboxLimits) Check() error {
	if l == nil {
		return nil
	}
	for _, f := range []struct {
		name       string
		value, max int64
	}{
		{"max_messages", l.MaxMessages, MaxMailboxMessages},
		{"max_bytes", l.MaxBytes, MaxMailboxBytes},
		{"max_age_ms", l.MaxAgeMS, MaxMailboxAge.Milliseconds()},
		{"timeout_ms", l.TimeoutMS, MaxMailboxWait.Milliseconds()},
		{"backoff_ms", l.BackoffMS, MaxMailboxWait.Milliseconds()},
		{"attempts", int64(l.Attempts), MaxAttempts},
	} {
		if f.value < 0 || f.value > f.max {
			return fmt.Errorf("%s, %d, is not between 1 and %d", f.name, f.value, f.max)
		}
	}
	return nil
}

// UsedShare returns the share that so many messages and bytes use of whichever limit is nearer.
func (l MailboxLimits) UsedShare(messages, bytes int64) float64 {
	return max(float64(messages)/float64(l.MaxMessages), float64(bytes)/float64(l.MaxBytes))
}

// The methods NeededFeature name what a leader must have in order to understand a request,
// or return "". A leader of the first release would ignore the fields that it does not know.
// A leader with wire.FeatureSteering has wire.FeatureVersions too.

// NeededFeature is that of the limits in the request.
func (p PutMailboxLimits) NeededFeature() string {
	if p.Attempts != 0 || p.HoldKey != nil {
		return wire.FeatureSteering
	}
	return p.Condition.NeededFeature()
}

// NeededFeature is that of the settings in the request.
func (p PutApp) NeededFeature() string {
	if p.Split != nil || p.Mailbox != nil || p.EndpointMailbox != nil || names.CountAppPatterns(p.MayCall) > 0 {
		return wire.FeatureSteering
	}
	return p.Condition.NeededFeature()
}

// NeededFeature is that of any app in the request.
func (p PutApps) NeededFeature() (feature string) {
	for _, app := range p.Apps {
		feature = cmp.Or(feature, PutApp{App: app}.NeededFeature())
	}
	return feature
}
