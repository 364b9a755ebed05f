package wire

import (
	"encoding/json"
	"fmt"
	"slices"
)

// The ServiceIds of control frames. The answer to request n has the id n-1.
const (
	OpHello     int16 = -1
	OpLogin     int16 = -2
	OpLogout    int16 = -4
	OpReload    int16 = -6
	OpHeartbeat int16 = -8
	OpWindow    int16 = -10
	OpProbe     int16 = -12
	OpGoAway    int16 = -14

	lastControl int16 = -100
)

// The ServiceIds of the router's own errors for a call.
const (
	ServiceNotFound      int16 = -101
	ServiceNotAuthorized int16 = -102
	ServiceFailed        int16 = -103
)

// AppendControl appends a control frame or an event whose body is v as JSON,
// or empty if v is nil. It panics if v cannot be encoded, which cannot happen
// with the types of the protocol.
func AppendControl(dst []byte, kind Kind, op int16, id uint32, v any) []byte {
	var body []byte
	if v != nil {
		var err error
		body, err = json.Marshal(v)
		if err != nil {
			panic(fmt.Sprintf("wire: encoding %T: %v", v, err))
		}
	}
	return AppendFrame(dst, Header{Service: op, Kind: kind, MessageID: id}, body)
}

// Decode parses the JSON body of a control frame into v. An empty body is {}.
func (f Frame) Decode(v any) error {
	if len(f.Body()) == 0 {
		return nil
	}
	return json.Unmarshal(f.Body(), v)
}

// Hello is the leader's first frame on a connection.
type Hello struct {
	Version int `json:"version"`
	// Cluster is the cluster's id. Terms compare only within one id.
	Cluster string `json:"cluster"`
	// Node is the leader's name, and Term its Raft term.
	Node string `json:"node"`
	Term uint64 `json:"term"`
	// Nonce is what the client signs in its Login.
	Nonce []byte `json:"nonce"`
	// Leader is the leader's own address.
	Leader string `json:"leader"`
	// Via names the follower that relays this connection, if one does.
	Via string `json:"via,omitempty"`
	// Nodes are the addresses that the client can try at a failover.
	Nodes []string `json:"nodes"`
	// Placement is what an endpoint hashes its name over, to find its node.
	Placement Placement `json:"placement,omitempty"`
	// Features names the optional parts of the protocol that the leader knows.
	Features []string `json:"features,omitempty"`
}

// Login starts or resumes a session.
type Login struct {
	Version int    `json:"version"`
	App     string `json:"app"`
	EndpointLogin
	// Signature proves that the client has the key. An endpoint signs its whole address
	// in place of App. See Sign.
	Signature []byte `json:"signature"`
	// Token is the client's secret for this session, and the same at each login to it.
	Token string `json:"token"`
	// Resume says that the session must exist already.
	Resume   bool    `json:"resume"`
	Services []Offer `json:"services,omitempty"`
	// Window is not replicated, so a resume states the current one.
	Window *int `json:"window,omitempty"`
	// Sn asks for an instance number, or is 0 for the lowest free one.
	Sn int `json:"sn,omitempty"`
	Steering
	// Name and SDK describe the client to operators.
	Name string `json:"name,omitempty"`
	SDK  string `json:"sdk,omitempty"`
	// HeartbeatMS is the interval between heartbeats, and GraceMS how long the
	// session outlives its connection. 0 asks for the cluster's default.
	HeartbeatMS int `json:"heartbeat_ms,omitempty"`
	GraceMS     int `json:"grace_ms,omitempty"`
	// Events asks for the events of package adminapi.
	Events bool `json:"events,omitempty"`
	// NoHeartbeatEvents leaves the lists of heartbeats out of those. An older router
	// ignores it, and sends them.
	NoHeartbeatEvents bool `json:"no_heartbeat_events,omitempty"`
	// Features names the optional parts of the protocol that the client keeps on this
	// connection. A router ignores those that it does not know.
	Features []string `json:"features,omitempty"`
}

// FeatureReceipts says that the client answers an empty PROBE, and that its resends
// wait for nothing. It can then confirm a provider's answers (failover rule 11).
const FeatureReceipts = "receipts"

// FeatureLargeFrames says that the client takes frames up to Welcome.MaxLength. A
// router grants it to admins, so that a small limit on payloads does not limit them.
const FeatureLargeFrames = "large_frames"

// FeatureVersions says that a leader checks what an admin's change was made against.
const FeatureVersions = "versions"

// FeatureStreams says that a leader or a client knows KindOpen and KindStream.
const FeatureStreams = "streams"

// firstJavaScriptSDK is the JavaScript client of the first release, which gives
// receipts but lists no features. So does that release's Go client, but its sdk is
// just "go", which any client written in Go might send.
const firstJavaScriptSDK = "js/0.1.0"

// HasFeature reports whether the login lists the feature.
func (l *Login) HasFeature(name string) bool { return slices.Contains(l.Features, name) }

// GivesReceipts reports whether the client is known to keep FeatureReceipts.
func (l *Login) GivesReceipts() bool {
	return l.HasFeature(FeatureReceipts) || l.SDK == firstJavaScriptSDK
}

// The default and the limit of a window, which is how many calls an instance takes at once.
const (
	DefaultWindow = 256
	MaxWindow     = 65535
)

// An Offer is a service that a client provides.
type Offer struct {
	Name string `json:"name"`
	// ID asks for a particular id, or is 0 to let the router choose.
	ID int16 `json:"id,omitempty"`
	// Idempotent allows the router to have a call run more than once.
	Idempotent bool `json:"idempotent,omitempty"`
}

// Welcome answers a Login.
type Welcome struct {
	Session uint64 `json:"session"`
	AppID   uint16 `json:"app_id"`
	// Sn is the instance number, or 0 for a client that provides nothing.
	Sn uint8 `json:"sn"`
	// Epoch is the current epoch. See Stamp.
	Epoch uint32 `json:"epoch"`
	// Slots and Bytes are the caller's credit: how many calls, and how many bytes
	// of payload, it may have in flight.
	Slots      int `json:"slots"`
	Bytes      int `json:"bytes"`
	MaxPayload int `json:"max_payload"`
	// MaxLength bounds the Length of frames in both directions, if FeatureLargeFrames
	// was granted. Otherwise it is 0, and the bound is MaxPayload plus MaxOverhead.
	MaxLength int `json:"max_length,omitempty"`
	// HeartbeatMS is the interval that the client must keep.
	HeartbeatMS int `json:"heartbeat_ms"`
	// Services gives the ids of the services that the client offered.
	Services []Service `json:"services"`
	Pacing
}

// Reload asks for the ids behind names.
type Reload struct {
	// Apps are the apps to describe. If all the lists are nil, the answer has
	// every app that the client may call.
	Apps []string `json:"apps,omitempty"`
	// Services are "app/service" names that get ids if they have none. Their
	// apps are listed in the answer.
	Services []string `json:"services,omitempty"`
	// Check are "app/service" names that are only checked against may_call.
	Check []string `json:"check,omitempty"`
	// Callers are the ids of apps that have called this client. The answer
	// names those that are still allowed to.
	Callers []uint16 `json:"callers,omitempty"`
	// Limit, if it is not 0 and all the lists are nil, asks for a page of at most so
	// many apps, whose names follow After.
	Limit int    `json:"limit,omitempty"`
	After string `json:"after,omitempty"`
	// ReportsUnsent says that the client sends OpUnsent for each call that the answer fails.
	// Otherwise the router counts one such call by itself.
	ReportsUnsent bool `json:"reports_unsent,omitempty"`
}

// Routes answers a Reload.
type Routes struct {
	Apps []Route `json:"apps"`
	// Denied has the names, of apps or of "app/service", that may_call does not cover.
	Denied  []string `json:"denied"`
	Callers []Caller `json:"callers,omitempty"`
	// Epoch is the current epoch. A new app starts with a departure in the epoch of its
	// creation, so a failover would put a call with an older one in doubt (failover rule 5).
	Epoch uint32 `json:"epoch,omitempty"`
	// More says that another page follows.
	More bool `json:"more,omitempty"`
}

// A Route is how to call one app.
type Route struct {
	Name     string    `json:"name"`
	ID       uint16    `json:"id"`
	Services []Service `json:"services"`
	// Instances are the numbers of the app's instances.
	Instances []int `json:"instances"`
	// Partial says that not all services fit the frame. Those that the request named
	// are never left out.
	Partial bool `json:"partial,omitempty"`
}

// A Caller is the name behind a request's FromId.
type Caller struct {
	Name string `json:"name"`
	ID   uint16 `json:"id"`
}

// HeartbeatReply answers a HEARTBEAT, and keeps an idle caller's epoch current.
type HeartbeatReply struct {
	Epoch uint32 `json:"epoch"`
	Pacing
}

// Window changes how many calls an instance takes at once.
type Window struct {
	Window int `json:"window"`
}

// Logout ends a session.
type Logout struct {
	// WaitMS is how long a provider with a window of 0 stays for its callers to
	// confirm its answers. 0 asks for the router's default.
	WaitMS int `json:"wait_ms,omitempty"`
}

// GoAway says why the router is closing, or that it has no leader.
type GoAway struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// Members is the node's view of the cluster, with CodeNoLeader.
	Members []Member `json:"members,omitempty"`
	// Leader is where the leader is, if a busy follower knows that and would
	// rather not relay. A client that cannot go there sends RelayRequest.
	Leader string `json:"leader,omitempty"`
	// Placement is set with CodeMoved if the node evens out the load. The endpoint
	// should resume at once, at another node.
	Placement Placement `json:"placement,omitempty"`
}

// RelayRequest returns the frame that asks a follower to relay without delay.
func RelayRequest() Frame { return AppendControl(nil, KindNotice, OpHello, 0, nil) }
