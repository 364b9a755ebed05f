package wire

import (
	"encoding/json"
	"fmt"
)

// The ServiceIds of control frames. The answer to request n has n-1.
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
// or empty if v is nil. It panics if v cannot be encoded, as no type of this
// package fails to.
func AppendControl(dst []byte, kind Kind, op int16, id uint32, v any) []byte {
	var body []byte
	if v != nil {
		var err error
		if body, err = json.Marshal(v); err != nil {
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

// Hello is the leader's first frame.
type Hello struct {
	Version int      `json:"version"`
	Cluster string   `json:"cluster"`
	Node    string   `json:"node"`
	Term    uint64   `json:"term"`
	Nonce   []byte   `json:"nonce"`
	Leader  string   `json:"leader"`
	Via     string   `json:"via,omitempty"`
	Nodes   []string `json:"nodes"`
}

// Login starts or resumes a session.
type Login struct {
	Version   int     `json:"version"`
	App       string  `json:"app"`
	Signature []byte  `json:"signature"`
	Token     string  `json:"token"`
	Resume    bool    `json:"resume"`
	Services  []Offer `json:"services,omitempty"`
	// Window is not replicated, so a resume states the current one.
	Window      *int   `json:"window,omitempty"`
	Sn          int    `json:"sn,omitempty"`
	Name        string `json:"name,omitempty"`
	SDK         string `json:"sdk,omitempty"`
	HeartbeatMS int    `json:"heartbeat_ms,omitempty"`
	GraceMS     int    `json:"grace_ms,omitempty"`
	Events      bool   `json:"events,omitempty"`
}

// The bounds of a window.
const (
	DefaultWindow = 256
	MaxWindow     = 65535
)

// An Offer is a service that a client provides.
type Offer struct {
	Name       string `json:"name"`
	ID         int16  `json:"id,omitempty"`
	Idempotent bool   `json:"idempotent,omitempty"`
}

// Welcome answers a Login.
type Welcome struct {
	Session     uint64    `json:"session"`
	AppID       uint16    `json:"app_id"`
	Sn          uint8     `json:"sn"`
	Epoch       uint32    `json:"epoch"`
	Slots       int       `json:"slots"`
	Bytes       int       `json:"bytes"`
	MaxPayload  int       `json:"max_payload"`
	HeartbeatMS int       `json:"heartbeat_ms"`
	Services    []Service `json:"services"`
}

// Reload asks for the ids behind names.
type Reload struct {
	// Apps is nil, along with the other lists, for all that the client may call.
	Apps []string `json:"apps,omitempty"`
	// Services are "app/service" names that get ids if they have none. Their
	// apps are listed in the answer.
	Services []string `json:"services,omitempty"`
	// Check are "app/service" names that are only held against may_call.
	Check []string `json:"check,omitempty"`
	// Callers are the ids of apps that have called this client. It learns the
	// names of those that may.
	Callers []uint16 `json:"callers,omitempty"`
}

// Routes answers a Reload.
type Routes struct {
	Apps []Route `json:"apps"`
	// Denied has the names, of apps or of "app/service", that may_call does not cover.
	Denied  []string `json:"denied"`
	Callers []Caller `json:"callers,omitempty"`
}

// A Route is how to call one app.
type Route struct {
	Name      string    `json:"name"`
	ID        uint16    `json:"id"`
	Services  []Service `json:"services"`
	Instances []int     `json:"instances"`
}

// A Caller is the name behind a request's FromId.
type Caller struct {
	Name string `json:"name"`
	ID   uint16 `json:"id"`
}

// HeartbeatReply answers a HEARTBEAT.
type HeartbeatReply struct {
	Epoch uint32 `json:"epoch"`
}

// Window changes how many calls an instance takes at once.
type Window struct {
	Window int `json:"window"`
}

// GoAway says why the router is closing, or that it has no leader.
type GoAway struct {
	Code    string   `json:"code"`
	Message string   `json:"message"`
	Members []Member `json:"members,omitempty"`
	// Leader is where the leader is, if a busy follower knows that and would
	// rather not relay. A client that cannot go there sends RelayRequest.
	Leader string `json:"leader,omitempty"`
}

// RelayRequest returns the frame that asks a follower to relay without delay.
func RelayRequest() Frame { return AppendControl(nil, KindNotice, OpHello, 0, nil) }
