package adminapi

// This file is copied into the public package client/admin, comments included.

import "time"

// A CallRecord describes a call that has ended. It has no part of a payload, and of the
// headers only the trace id.
type CallRecord struct {
	// ID is the one that the call's error and its handler have. It is empty for a call
	// that a client of the first release failed at its look-up.
	ID string `json:"id"`
	// Time is when it ended, and Node the leader that saw it end.
	Time time.Time `json:"time"`
	Node string    `json:"node"`
	// Kind is "call", "broadcast", "stream" for the opening of one, "post" for the storing
	// of a message, or "delivery" for one attempt to deliver it.
	Kind string `json:"kind"`
	// Caller is an app, or an endpoint as NAME@APP. For a delivery it is the poster.
	Caller         string `json:"caller"`
	CallerInstance uint8  `json:"caller_instance,omitempty"`
	// App, Endpoint and Service are what was called. Endpoint is "*" for all of them.
	App      string `json:"app"`
	Endpoint string `json:"endpoint,omitempty"`
	Service  string `json:"service"`
	// Instance and Session are those that had the call at its end, if any did. The
	// session of an endpoint has no Instance.
	Instance uint8  `json:"instance,omitempty"`
	Session  uint64 `json:"session,omitempty"`
	// Outcome is "ok" or the code of the error.
	Outcome string `json:"outcome"`
	// FailedBy is "router", "provider" or "caller", and is empty unless the call failed.
	FailedBy string `json:"failed_by,omitempty"`
	// Reason explains a failure. A provider's message is left out, since it may quote the payload.
	Reason string `json:"reason,omitempty"`
	// RequestBytes and AnswerBytes are the sizes of the two payloads.
	RequestBytes int `json:"request_bytes"`
	AnswerBytes  int `json:"answer_bytes"`
	// QueueMicros is how long it waited for an instance, or a post for its commit. For a
	// delivery it is the time since the post.
	QueueMicros int64 `json:"queue_us"`
	// HandlerMicros is how long the instance had it, with the way there and back.
	HandlerMicros int64 `json:"handler_us"`
	// Slow says that the two together reached the node's threshold. For a delivery only the
	// second counts.
	Slow bool `json:"slow"`
	// Resent says that it was sent more than once, as after a failover.
	Resent bool `json:"resent"`
	// TraceID is that in its W3C traceparent header.
	TraceID string `json:"trace_id,omitempty"`
	// MessageID and Attempt are set for a delivery.
	MessageID uint64 `json:"message_id,omitempty"`
	Attempt   int    `json:"attempt,omitempty"`
}

// A CallFilter selects the calls that match all of its fields that are set.
type CallFilter struct {
	// App is the app that was called, and Caller the one that called. Either may be an
	// endpoint, as NAME@APP.
	App    string `json:"app,omitempty"`
	Caller string `json:"caller,omitempty"`
	// Service and Instance are within the app that was called.
	Service  string `json:"service,omitempty"`
	Instance int    `json:"instance,omitempty"`
	Failed   bool   `json:"failed,omitempty"`
	// Outcome is "ok", an error's code, or "provider" for any error of a provider.
	Outcome string `json:"outcome,omitempty"`
	// Slow selects the calls that the leader has marked so. MinMicros selects those
	// that took at least so long, by the same measure.
	Slow      bool   `json:"slow,omitempty"`
	MinMicros int64  `json:"min_us,omitempty"`
	ID        string `json:"id,omitempty"`
	// Trace is a trace id, or a whole traceparent header.
	Trace string `json:"trace,omitempty"`
}

// A CallPage is a part of the leader's call log.
type CallPage struct {
	// Calls are in the order in which they ended.
	Calls []CallRecord `json:"calls"`
	// Leader is the node that has answered, and SlowMicros its threshold for slow calls.
	Leader     string `json:"leader"`
	SlowMicros int64  `json:"slow_us"`
	// Omitted counts the matching calls that are left out: in a list those before the
	// first, and for a follower those that came faster than it read.
	Omitted uint64 `json:"omitted,omitempty"`
}
