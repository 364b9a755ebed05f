package client

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"time"
)

// Config says where a client connects and as whom. Seeds, App and Key are required.
type Config struct {
	// Seeds are addresses of nodes, or of a proxy in front of them: "host:port",
	// or "tls://host:port". The port defaults to 7420. One that works is enough.
	//
	// Or they are all gateways: "wss://host:port" or "ws://host:port", with the
	// path "/ws" by default. The client then dials no other address, and goes
	// through the proxy in HTTPS_PROXY unless NO_PROXY names the host.
	Seeds []string
	// App is what the client logs in as: the name of an app, or "NAME@APP" for one of its
	// endpoints. It may be empty with an endpoint's key, which has the address in it.
	App string
	// Key is the app's key, or the endpoint's. White space and a byte order mark around
	// it are ignored.
	Key string

	// RenewKey returns a new key for the endpoint. It is called when about a third of the
	// key's time is left, and again until it gives another, which then replaces the old one
	// within the session. It is also called when the cluster has refused the key, and by
	// Dial if Key is empty. Without it, the client closes when its key expires.
	RenewKey func(ctx context.Context) (string, error)
	// Several lets an endpoint that logs in with its app's key stand beside other such
	// logins of its name, and not replace them. With an endpoint's key, the key decides.
	Several bool
	// CallOnly has an endpoint only make calls. It then does not count as online, and
	// neither replaces another login of its name nor is replaced.
	CallOnly bool

	// Services are what the client provides; nil for a pure consumer. Dial
	// copies them, so later changes to the Mux have no effect.
	Services *Mux
	// Window is how many calls the instance runs at once: 1 to 65535, 256 by default.
	Window int
	// Sn asks for an instance number from 1 to 255. The default is the lowest free one.
	Sn int
	// Name describes the session to operators.
	Name string

	// Labels describe an instance to its app's split and to [Select], as in {"version": "2"}.
	// A client with the label "zone" prefers the instances in that zone. There may be 16. A name
	// has up to 63 ASCII letters, digits, ".", "_", "-" and "/", and a value up to 128 of those or "+".
	Labels map[string]string
	// Standby has the instance get calls only while no other is connected and well.
	Standby bool
	// SlowStart, from 1 s to 1 h, is the time over which a new instance's share of calls and
	// its window grow from a tenth to the whole.
	SlowStart time.Duration

	// Timeout bounds a call whose context has no deadline. The default is 30 s.
	// No call lasts longer than an hour.
	Timeout time.Duration
	// HighWater is how many messages may be unanswered before Send blocks. The
	// default is 512. Send also blocks while they hold 32 MiB.
	HighWater int
	// MaxStreams is how many streams the client may have opened, and how many it
	// accepts from one app. It accepts twice as many in all. The default is 16,384.
	MaxStreams int
	// Heartbeat is how often the connection is checked, from 100 ms to 1 min.
	// The default is the cluster's, 1 s.
	Heartbeat time.Duration
	// Grace is how long the session outlives its connection, from 1 s to 1 min.
	// The default is the cluster's, 5 s.
	Grace time.Duration

	// TLS, if set, is used for every connection. When it is nil, a "tls://" seed
	// turns TLS on for all of them, with the system's roots.
	TLS *tls.Config
	// GetTLS, if set, takes the place of TLS. It is called for each new connection,
	// so a client can follow a change of its CAs or of its own certificate. It must
	// be safe for concurrent use, and must not return nil.
	GetTLS func() *tls.Config
	// Dialer opens the TCP connections, beneath any TLS, and is given host names
	// unresolved. The default remembers their IPs, so that it can reconnect without DNS.
	Dialer func(ctx context.Context, network, address string) (net.Conn, error)

	// Codec encodes the values of Invoke and Func. The default is JSON.
	Codec Codec
	// Middleware wraps every call and message that the client makes, the first outermost.
	Middleware []CallMiddleware
	// OnState is told of each change in the connection, in order and on a
	// goroutine of its own. While Reconnecting, it is told once more if a limit or
	// a certificate keeps the client out, with that error. While Connected, it is told
	// of a new leader that the node which holds its connection has reached.
	OnState func(Status)
	// OnDialError is told the same while Dial keeps trying: of a certificate that
	// either end refuses, a node that is full, or the app's rate of logins.
	OnDialError func(error)
	// Logger gets the stack of a handler that panics, and the reason why a key was not
	// renewed. The default is slog.Default().
	Logger *slog.Logger
}
