// Package protocol has the JSON lines that the conformance runner and a driver
// exchange. docs/conformance.md says what each field means.
package protocol

// MaxLine bounds a line in either direction, in bytes.
const MaxLine = 8 << 20

// The optional parts of a client.
const (
	Send      = "send"
	Posts     = "posts"
	Streams   = "streams"
	Endpoints = "endpoints"
	Steering  = "steering"
)

// Features lists all the optional parts.
var Features = []string{Send, Posts, Streams, Endpoints, Steering}

// A Command is a line from the runner. Its Op says which other fields count.
type Command struct {
	ID        int    `json:"id"`
	Op        string `json:"op"`
	Client    string `json:"client,omitempty"`
	App       string `json:"app,omitempty"`
	TimeoutMS int    `json:"timeout_ms,omitempty"`
	// Key is a credential in connect and endpoint_key, and otherwise an order key.
	Key string `json:"key,omitempty"`

	// These are for connect.
	Seeds       []string          `json:"seeds,omitempty"`
	Services    []string          `json:"services,omitempty"`
	Idempotent  []string          `json:"idempotent,omitempty"`
	Streams     []string          `json:"streams,omitempty"`
	Window      int               `json:"window,omitempty"`
	HeartbeatMS int               `json:"heartbeat_ms,omitempty"`
	GraceMS     int               `json:"grace_ms,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Standby     bool              `json:"standby,omitempty"`
	Several     bool              `json:"several,omitempty"`
	Renew       bool              `json:"renew,omitempty"`

	// These are for the commands that have a target.
	Service  string            `json:"service,omitempty"`
	Wait     bool              `json:"wait,omitempty"`
	Instance int               `json:"instance,omitempty"`
	Headers  map[string]string `json:"headers,omitempty"`
	Select   map[string]string `json:"select,omitempty"`
	Payload  string            `json:"payload,omitempty"`
	Payloads []string          `json:"payloads,omitempty"`

	// These are for the commands that refer to another command, a handler or a stream.
	Command int    `json:"command,omitempty"`
	Request int    `json:"request,omitempty"`
	Stream  int    `json:"stream,omitempty"`
	Data    string `json:"data,omitempty"`
	Error   *Error `json:"error,omitempty"`

	// These are for endpoint_key, list and watch.
	Expires  int64    `json:"expires,omitempty"`
	MayCall  []string `json:"may_call,omitzero"`
	List     bool     `json:"list,omitempty"`
	After    string   `json:"after,omitempty"`
	Limit    int      `json:"limit,omitempty"`
	Revision uint64   `json:"revision,omitempty"`
}

// A Message is a line from a driver: the reply to the command with its ID, or else an Event.
type Message struct {
	ID     int    `json:"id,omitempty"`
	Event  string `json:"event,omitempty"`
	Client string `json:"client,omitempty"`
	Error  *Error `json:"error,omitempty"`

	// Name is the driver's in the event ready, and otherwise an endpoint's.
	Name      string   `json:"name,omitempty"`
	Transport string   `json:"transport,omitempty"`
	Features  []string `json:"features,omitempty"`

	// These describe a request, or its answer.
	Request int               `json:"request,omitempty"`
	Service string            `json:"service,omitempty"`
	Payload string            `json:"payload,omitempty"`
	Caller  string            `json:"caller,omitempty"`
	Key     string            `json:"key,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	CallID  string            `json:"call_id,omitempty"`
	Attempt int               `json:"attempt,omitempty"`

	// These describe a stream.
	Stream int    `json:"stream,omitempty"`
	Data   string `json:"data,omitempty"`
	End    bool   `json:"end,omitempty"`

	// These answer status.
	Closed bool   `json:"closed,omitempty"`
	Code   string `json:"code,omitempty"`

	// These describe endpoints, and their answers to a broadcast.
	Online    bool      `json:"online,omitempty"`
	Revision  uint64    `json:"revision,omitempty"`
	After     string    `json:"after,omitempty"`
	Endpoints []Message `json:"endpoints,omitempty"`
	Endpoint  string    `json:"endpoint,omitempty"`
	Answers   []Message `json:"answers,omitempty"`
}

// An Error is a client's error, or one that a handler is told to fail with.
type Error struct {
	Code     string `json:"code"`
	Message  string `json:"message"`
	MaybeRan bool   `json:"maybe_ran"`
}
