package adminapi

import (
	"time"
)

// The ServiceIds of the requests about mailboxes, with their bodies and answers.
const (
	OpBacklog       int16 = -16 // Name, Mailbox; for any app that may call the named one
	OpGetMailboxes  int16 = -76 // PageQuery, MailboxPage
	OpPeek          int16 = -78 // MessageQuery, MessagePage
	OpRetry         int16 = -80 // BulkStep, BulkResult
	OpPurge         int16 = -82 // BulkStep, BulkResult
	OpMailboxLimits int16 = -84 // PutMailboxLimits, Mailbox
)

// EventAlert is the ServiceId of the notice that carries an Alert.
const EventAlert int16 = 1004

// The kinds of Alert.
const (
	AlertBacklog   = "mailbox_backlog"
	AlertQueueFull = "queue_full"
)

// An Alert says that an app does not keep up, or does again.
type Alert struct {
	App     string    `json:"app"`
	Kind    string    `json:"kind"`
	Raised  bool      `json:"raised"` // false once it is over
	Since   time.Time `json:"since"`
	Message string    `json:"message"`
}

// MailboxLimits are one app's settings. In a change, zero keeps the present value.
type MailboxLimits struct {
	// MaxMessages and MaxBytes cover waiting and parked messages together.
	MaxMessages int64 `json:"max_messages,omitempty"`
	MaxBytes    int64 `json:"max_bytes,omitempty"`
	// MaxAgeMS is how long a message waits before it is parked.
	MaxAgeMS int64 `json:"max_age_ms,omitempty"`
	// TimeoutMS is how long a handler has for one attempt.
	TimeoutMS int64 `json:"timeout_ms,omitempty"`
	// BackoffMS is the wait before the second attempt. That before the third is five times as long.
	BackoffMS int64 `json:"backoff_ms,omitempty"`
}

// PutMailboxLimits changes an app's settings.
type PutMailboxLimits struct {
	App string `json:"app"`
	MailboxLimits
}

// A Mailbox describes the messages that were posted to one app.
type Mailbox struct {
	App string `json:"app"`
	// Waiting includes the messages that a handler has just now.
	Waiting int64 `json:"waiting"`
	Parked  int64 `json:"parked"`
	Bytes   int64 `json:"bytes"`
	// Oldest is since when the first of the waiting messages has waited.
	Oldest time.Time `json:"oldest,omitzero"`
	// Online says that an instance of the app is connected.
	Online bool `json:"online"`
	// These count from the app's creation, across leaders.
	Posted    uint64 `json:"posted"`
	Delivered uint64 `json:"delivered"`
	Failures  uint64 `json:"failures"`
	Refused   uint64 `json:"refused"`

	Limits MailboxLimits `json:"limits"`
	// Services has those with waiting messages.
	Services []ServiceBacklog `json:"services,omitempty"`
}

// A ServiceBacklog counts the messages that wait for one service.
type ServiceBacklog struct {
	Name    string `json:"name"`
	Waiting int64  `json:"waiting"`
}

// A MailboxPage has the mailboxes that were ever used or set up, in order of
// name. The first page also has the alerts that are raised.
type MailboxPage struct {
	Mailboxes []Mailbox `json:"mailboxes"`
	Alerts    []Alert   `json:"alerts,omitempty"`
	More      bool      `json:"more"`
}

// A Selection picks messages of one app.
type Selection struct {
	App string `json:"app"`
	// Parked picks the parked messages, and not the waiting ones.
	Parked bool `json:"parked,omitempty"`
	// Service and IDs, if set, narrow the choice.
	Service string   `json:"service,omitempty"`
	IDs     []uint64 `json:"ids,omitempty"`
}

// MessageQuery reads messages without changing them.
type MessageQuery struct {
	Selection
	// Cursor is the last page's, or empty to start.
	Cursor string `json:"cursor,omitempty"`
	Limit  int    `json:"limit,omitempty"`
	// MaxPayload, if not 0, cuts each payload to so many bytes.
	MaxPayload int `json:"max_payload,omitempty"`
}

// A MessagePage is one step of a MessageQuery. It may be empty and still have a Cursor.
type MessagePage struct {
	Messages []Message `json:"messages"`
	// Cursor is empty at the end.
	Cursor string `json:"cursor,omitempty"`
}

// A Message is one that is in a mailbox.
type Message struct {
	ID      uint64    `json:"id"`
	Service string    `json:"service"`
	From    string    `json:"from"`
	Posted  time.Time `json:"posted"`
	// Failures counts the attempts that have failed. Reason says why it was parked.
	Failures int               `json:"failures"`
	Parked   time.Time         `json:"parked,omitzero"`
	Reason   string            `json:"reason,omitempty"`
	Key      string            `json:"key,omitempty"`
	Headers  map[string]string `json:"headers,omitempty"`
	// Size is that of the whole payload.
	Size    int    `json:"size"`
	Payload []byte `json:"payload"`
}

// BulkStep is one step of a retry or a purge.
type BulkStep struct {
	Selection
	// Cursor is the last step's, or empty to start.
	Cursor string `json:"cursor,omitempty"`
}

// BulkResult answers a BulkStep.
type BulkResult struct {
	Count int `json:"count"`
	// Cursor is empty at the end.
	Cursor string `json:"cursor,omitempty"`
}
