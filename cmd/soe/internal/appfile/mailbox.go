package appfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/units"
	"github.com/soe-router/soe/cmd/soe/internal/yamlfile"
	"github.com/soe-router/soe/internal/adminapi"
)

// An exportedMailbox has the settings of a mailbox, under the names of the flags of "soe mailbox set".
type exportedMailbox struct {
	Attempts       int    `json:"attempts,omitempty" yaml:"attempts,omitempty"`
	HoldKey        *bool  `json:"hold_key,omitempty" yaml:"hold_key,omitempty"`
	Backoff        string `json:"backoff,omitempty" yaml:"backoff,omitempty"`
	HandlerTimeout string `json:"handler_timeout,omitempty" yaml:"handler_timeout,omitempty"`
	MaxAge         string `json:"max_age,omitempty" yaml:"max_age,omitempty"`
	MaxMessages    int64  `json:"max_messages,omitempty" yaml:"max_messages,omitempty"`
	MaxBytes       string `json:"max_bytes,omitempty" yaml:"max_bytes,omitempty"`
}

// mailboxFieldNames are the keys that a mailbox may have in a file.
var mailboxFieldNames = []string{"attempts", "hold_key", "backoff", "handler_timeout", "max_age", "max_messages", "max_bytes"}

func exportMailbox(l *admin.MailboxLimits) *exportedMailbox {
	if l == nil {
		return nil
	}
	duration := func(ms int64) string {
		if ms == 0 {
			return ""
		}
		return (time.Duration(ms) * time.Millisecond).String()
	}
	m := &exportedMailbox{
		Attempts: l.Attempts, HoldKey: l.HoldKey, MaxMessages: l.MaxMessages,
		Backoff: duration(l.BackoffMS), HandlerTimeout: duration(l.TimeoutMS), MaxAge: duration(l.MaxAgeMS),
	}
	if l.MaxBytes != 0 {
		m.MaxBytes = units.FormatSize(l.MaxBytes)
	}
	return m
}

// parseMailbox reads the settings of a mailbox. It returns nil if there are none.
func parseMailbox(block yamlfile.Value) (*admin.MailboxLimits, error) {
	fields, err := block.Fields(mailboxFieldNames)
	if err != nil || len(fields) == 0 {
		return nil, err
	}
	limits := new(admin.MailboxLimits)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		text, err := fields[name].Text(name)
		if err != nil {
			return nil, err
		}
		if err := setLimit(limits, name, text); err != nil {
			return nil, fields[name].Errorf("%s: %w", name, err)
		}
	}
	return limits, nil
}

func setLimit(l *admin.MailboxLimits, name, text string) (err error) {
	switch name {
	case "attempts":
		var n int64
		n, err = parseCount(text, adminapi.MaxAttempts)
		l.Attempts = int(n)
	case "hold_key":
		hold, known := map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}[strings.ToLower(text)]
		l.HoldKey = &hold
		if !known {
			err = errors.New("use true or false")
		}
	case "backoff":
		l.BackoffMS, err = parseMilliseconds(text, adminapi.MaxMailboxWait)
	case "handler_timeout":
		l.TimeoutMS, err = parseMilliseconds(text, adminapi.MaxMailboxWait)
	case "max_age":
		l.MaxAgeMS, err = parseMilliseconds(text, adminapi.MaxMailboxAge)
	case "max_messages":
		l.MaxMessages, err = parseCount(text, adminapi.MaxMailboxMessages)
	case "max_bytes":
		l.MaxBytes, err = units.ParseSize(text, adminapi.MaxMailboxBytes)
		if err == nil && l.MaxBytes == 0 {
			err = errors.New("it must be above 0")
		}
	}
	return err
}

func parseCount(text string, limit int64) (int64, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil || n < 1 || n > limit {
		return 0, fmt.Errorf("use a whole number from 1 to %d", limit)
	}
	return n, nil
}

func parseMilliseconds(text string, limit time.Duration) (int64, error) {
	d, err := units.ParseDuration(text)
	if err == nil && (d < time.Millisecond || d > limit) {
		err = fmt.Errorf("it must be from 1ms to %.0fh", limit.Hours())
	}
	return d.Milliseconds(), err
}

// limitsDiffer reports whether any limit that l sets has another value in old. Both may be nil.
func limitsDiffer(old, l *admin.MailboxLimits) bool {
	if old == nil || l == nil {
		return l != nil
	}
	differs := func(was, n int64) bool { return cmp.Or(n, was) != was }
	return differs(old.MaxMessages, l.MaxMessages) || differs(old.MaxBytes, l.MaxBytes) || differs(old.MaxAgeMS, l.MaxAgeMS) ||
		differs(old.TimeoutMS, l.TimeoutMS) || differs(old.BackoffMS, l.BackoffMS) || differs(int64(old.Attempts), int64(l.Attempts)) ||
		l.HoldKey != nil && (old.HoldKey == nil || *old.HoldKey != *l.HoldKey)
}
