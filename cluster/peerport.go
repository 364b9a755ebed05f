package cluster

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/internal/names"
)

// A connection to the peer port is TLS, then one request and one reply, each
// Length(2) JSON. After that it is closed, or carries Raft or a client's stream.
const (
	kindStatus = "status"
	kindJoin   = "join"
	kindRaft   = "raft"
	kindRelay  = "relay"

	// greetTimeout bounds the handshake and the request.
	greetTimeout = 3 * time.Second
)

type request struct {
	Kind    string        `json:"kind"`
	Cluster string        `json:"cluster,omitempty"`
	From    raft.ServerID `json:"from"`
	Boot    string        `json:"boot"`
	// To is the member that the caller means to reach. Without it, any will do.
	To raft.ServerID `json:"to,omitempty"`

	Address string `json:"address,omitempty"` // join: the caller's. relay: the client's.
	Vote    bool   `json:"vote,omitempty"`    // join: the caller has caught up
}

type reply struct {
	Refusal string  `json:"refusal,omitempty"`
	Status  *status `json:"status,omitempty"`
}

// A peerRefusal is another node's reason for turning a request down.
type peerRefusal string

func (r peerRefusal) Error() string { return string(r) }

func writeMessage(w io.Writer, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	if len(body) > 0xffff {
		return fmt.Errorf("a peer message of %d bytes is too long", len(body))
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(body))), body...))
	return err
}

func readMessage(r io.Reader, message any) error {
	var length [2]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return err
	}
	body := make([]byte, binary.BigEndian.Uint16(length[:]))
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	return json.Unmarshal(body, message)
}

// A peerConn closes without TLS's farewell, which can wait on a frozen peer.
type peerConn struct{ *tls.Conn }

func (c peerConn) Close() error { return c.NetConn().Close() }

// dial opens a connection and makes its request.
func (n *Node) dial(ctx context.Context, address string, req request) (_ net.Conn, _ reply, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()

	raw, err := n.cfg.tuning.dial(ctx, "tcp", address)
	if err != nil {
		return nil, reply{}, err
	}
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	conn := peerConn{tls.Client(raw, n.keys.clientTLS())}
	req.Cluster, req.From, req.Boot = n.clusterID(), n.id, n.boot
	var rep reply
	if err = writeMessage(conn, req); err == nil {
		err = readMessage(conn, &rep)
	}
	op, _ := errors.AsType[*net.OpError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case !stop():
		err = ctx.Err()
	case notTLS, op != nil && op.Op == "remote error":
		err = errWrongKey
	case err == nil && rep.Refusal != "":
		err = peerRefusal(rep.Refusal)
	case err == nil:
		n.addresses.seenAt(raw.LocalAddr())
		return conn, rep, nil
	}
	raw.Close()
	return nil, reply{}, err
}

func (n *Node) dialMember(ctx context.Context, member raft.Server, req request) (net.Conn, reply, error) {
	req.To = member.ID
	return n.dial(ctx, n.addresses.of(member), req)
}

func (n *Node) servePeers() {
	config := n.keys.serverTLS()
	var strangers lobby
	strangers.admitAll(n.ctx, n.listener, func(raw net.Conn) {
		n.workers.Go(func() {
			stop := context.AfterFunc(n.ctx, func() { raw.Close() })
			defer stop()
			conn := peerConn{tls.Server(raw, config)}
			_ = conn.SetDeadline(time.Now().Add(greetTimeout))
			var req request
			err := readMessage(conn, &req)
			strangers.leave(raw)
			if err == nil {
				_ = conn.SetDeadline(time.Time{})
				err = n.serve(conn, req)
			}
			if err != nil {
				n.log.Debug("refused a connection to the peer port", "from", raw.RemoteAddr().String(), "error", err)
				conn.Close()
			}
		})
	})
}

// serve answers a request. Unless it fails, it closes conn or hands it on.
func (n *Node) serve(conn net.Conn, req request) error {
	var rep reply
	err := n.vet(req)
	if err == nil {
		n.met(req, conn.LocalAddr())
		switch req.Kind {
		case kindRaft:
		case kindStatus:
			rep.Status = n.status()
		case kindJoin:
			err = n.admit(req)
		case kindRelay:
			err = n.awaitLeading()
		default:
			err = fmt.Errorf("it does not know the request %.40q", req.Kind)
		}
	}
	if err != nil {
		return errors.Join(err, writeMessage(conn, reply{Refusal: err.Error()}))
	}
	if err := writeMessage(conn, rep); err != nil {
		return err
	}
	switch req.Kind {
	case kindRaft:
		n.transport.stream.deliver(conn, req.From)
	case kindRelay:
		go n.cfg.Relayed(conn, req.Address, nameOf(req.From))
	default:
		conn.Close()
	}
	return nil
}

// vet checks that a request has reached the member and cluster that it is for.
func (n *Node) vet(req request) error {
	name, id := splitID(req.From)
	if names.CheckApp(name) != nil || !datadir.IsID(id) || req.Cluster != "" && !datadir.IsID(req.Cluster) {
		return errors.New("the caller's identity is malformed")
	}
	if req.To != "" && req.To != n.id {
		return fmt.Errorf("it is member %s, not %.90s", n.id, req.To)
	}
	// Only a cluster that has this disk's id among its members can name it.
	if req.Kind == kindRaft && req.To == n.id && req.Cluster != "" && n.clusterID() == "" {
		if err := n.enter(req.Cluster); err != nil {
			return err
		}
	}
	own := n.clusterID()
	sharedOnly := req.Kind == kindRaft || req.Kind == kindRelay
	if sharedOnly && req.Cluster == "" {
		return errors.New("the caller is in no cluster")
	}
	if own != req.Cluster && own != "" && req.Cluster != "" || sharedOnly && (own != req.Cluster || req.To == "") {
		return fmt.Errorf("it belongs to another cluster (%s, not %s)", own, req.Cluster)
	}
	return nil
}

// met notes a caller. One that has just started is worth a survey at once.
func (n *Node) met(req request, local net.Addr) {
	if req.From == n.id {
		return
	}
	n.addresses.seenAt(local)
	if req.Cluster != "" && req.Cluster == n.clusterID() {
		n.startGossip()
	}
	if n.addresses.rebooted(req.From, req.Boot) {
		n.surveyNow.raise()
	}
}
