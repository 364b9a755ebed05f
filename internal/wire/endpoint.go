package wire

import "time"

// FeatureEndpoints says that a leader or a client knows FlagNamed and the rest of this file.
const FeatureEndpoints = "endpoints"

// The control requests of endpoints and their callers.
const (
	OpRenew    int16 = -20
	OpPresence int16 = -22
	OpWatch    int16 = -24
)

// An EndpointLogin is the part of a Login that gives the client a name within its app.
type EndpointLogin struct {
	Endpoint string `json:"endpoint,omitempty"`
	// Certificate is the public part of an endpoint's key. Without it, the app's key signs.
	Certificate string `json:"certificate,omitempty"`
	// Several lets the session stand beside others of its name. A Certificate overrides it.
	Several bool `json:"several,omitempty"`
	// CallOnly asks for a session that only makes calls under the name. It does not put
	// the endpoint online, and it neither replaces another session nor is replaced.
	CallOnly bool `json:"call_only,omitempty"`
}

// Renew gives an endpoint's session a new key.
type Renew struct {
	Certificate string `json:"certificate"`
	// Signature is made with the new key as for a Login. Its nonce is the session's id in 8 bytes.
	Signature []byte `json:"signature"`
}

// A KeyRotation is the body of the router's NOTICE with the ServiceId OpRenew. It says
// that the endpoints' keys which AppKey has signed stop working in WithinMS.
type KeyRotation struct {
	AppKey   []byte `json:"app_key"`
	WithinMS int64  `json:"within_ms"`
}

// A Presence is what others may know of an endpoint.
type Presence struct {
	Name   string `json:"name"`
	Online bool   `json:"online"`
	// Since is when it came online or, if it is offline, when it was last seen. It is
	// zero for a name that the cluster does not know.
	Since time.Time `json:"since,omitzero"`
	// Revision is the app's revision that its last change began.
	Revision uint64 `json:"revision,omitempty"`
}

// A PresenceQuery asks for a page of an app's endpoints in order of name, or for those in Names.
type PresenceQuery struct {
	App   string   `json:"app"`
	Names []string `json:"names,omitempty"`
	// A page has the names that follow After and start with Prefix.
	After      string `json:"after,omitempty"`
	Prefix     string `json:"prefix,omitempty"`
	OnlineOnly bool   `json:"online_only,omitempty"`
	Limit      int    `json:"limit,omitempty"`
}

// A PresencePage answers a PresenceQuery.
type PresencePage struct {
	Endpoints []Presence `json:"endpoints"`
	// Revision is the app's at the time of the answer. A Watch can go on from it.
	Revision uint64 `json:"revision"`
	// After is set if another page follows, and is what to ask for it with.
	After string `json:"after,omitempty"`
}

// A Watch asks for the changes of an app's endpoints that follow the revision After.
// If there is none, the router waits up to WaitMS for one.
type Watch struct {
	App    string `json:"app"`
	After  uint64 `json:"after"`
	WaitMS int    `json:"wait_ms,omitempty"`
}

// PresenceChanges answers a Watch.
type PresenceChanges struct {
	// Changes are in order of revision, and leave none out.
	Changes []Presence `json:"changes"`
}
