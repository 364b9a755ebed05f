package session

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// Request sends a control request, which is one to the router itself, and
// returns the body of its answer. A nil body is sent empty, and any other as
// JSON. It waits for a connection, and fails with outcome_unknown if that is
// dropped before the answer comes. If the body has a method NeededFeature, and the
// leader lacks that feature, it sends nothing and fails with unsupported.
func (s *Session) Request(ctx context.Context, op int16, body any) ([]byte, error) {
	var feature string
	if newer, ok := body.(interface{ NeededFeature() string }); ok {
		feature = newer.NeededFeature()
	}
	if body != nil {
		encoded, err := json.Marshal(body)
		if err != nil {
			return nil, s.export(errorf(wire.CodeBadRequest, "encoding the request: %w", err))
		}
		body = json.RawMessage(encoded)
	}
	timeout := s.timeout(ctx)
	s.lock()
	defer s.unlock()
	deadline := s.now + timeout
	if err := s.awaitTurn(ctx, deadline); err != nil {
		return nil, s.export(err)
	}
	if feature != "" && !slices.Contains(s.conn.Hello.Features, feature) {
		return nil, s.export(errorf(wire.CodeUnsupported, "the leader runs a release that lacks this setting; upgrade the cluster"))
	}
	answer, err := s.request(ctx, deadline, op, body)
	return answer, s.export(err)
}

// Backlog asks for the state of an app's mailbox, or of an endpoint's queue, through any failover.
func (s *Session) Backlog(ctx context.Context, address string) (mailbox adminapi.Mailbox, _ error) {
	if err := newDestination(address, "*").check(&Call{}); err != nil {
		return mailbox, s.export(err)
	}
	timeout := s.timeout(ctx)
	s.lock()
	defer s.unlock()
	err := s.query(ctx, s.now+timeout, adminapi.OpBacklog, adminapi.Name{Name: address}, &mailbox)
	return mailbox, s.export(err)
}

// query makes a control request that changes nothing, and so is safe to repeat until it
// has an answer. It decodes that into result.
func (s *Session) query(ctx context.Context, deadline time.Duration, op int16, body, result any) *codedError {
	for {
		answer, err := s.request(ctx, deadline, op, body)
		if err == nil {
			if err := json.Unmarshal(answer, result); err != nil {
				return errorf(CodeBadAnswer, "decoding the cluster's answer: %w", err)
			}
			return nil
		}
		if !err.isTransient() {
			return err
		}
		ended := s.await(ctx, min(deadline, s.now+retryDelay), nil)
		if s.now >= deadline || ctx.Err() != nil {
			ended.Message += ": " + err.Message
			return ended
		}
	}
}

// A pendingRequest is a control request that awaits its answer.
type pendingRequest struct {
	lookup  lookup // set if others may share it
	session uint64 // the id of the session that sent it

	done    chan struct{} // closed once the fields below are set
	answer  []byte
	err     *codedError
	dropped bool // err says that its connection was dropped
}

// maxPendingRequests stays under the 16 that a router takes from one connection. It
// counts those that wait for changes of presence apart.
const maxPendingRequests = 12

// request sends a control request and waits for its answer.
func (s *Session) request(ctx context.Context, deadline time.Duration, op int16, body any) ([]byte, *codedError) {
	if err := s.awaitTurn(ctx, deadline); err != nil {
		return nil, err
	}
	limit := s.conn.maxLength - wire.MinLength
	if encoded, ok := body.(json.RawMessage); ok && len(encoded) > limit {
		return nil, errorf(wire.CodeTooLarge, "the request has %d bytes; the cluster's limit is %d", len(encoded), limit)
	}
	r := s.sendRequest(op, body)
	if err := s.await(ctx, deadline, r.done); err != nil {
		err.MaybeRan = true
		return nil, err
	}
	return r.answer, r.err
}

// awaitTurn waits until a request can be sent.
func (s *Session) awaitTurn(ctx context.Context, deadline time.Duration) *codedError {
	for !s.canSendRequest() {
		if err := s.awaitChange(ctx, deadline); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) canSendRequest() bool {
	return s.tables.Attached() && len(s.conn.requests)-s.conn.watches < maxPendingRequests
}

// awaitChange waits until canSendRequest may have become true. It fails at once
// if the session is closed or refused.
func (s *Session) awaitChange(ctx context.Context, deadline time.Duration) *codedError {
	s.calledAt = s.now // a request that waits is as urgent as a call
	if s.closed || s.status.State == Refused {
		return s.refusalError()
	}
	err := s.await(ctx, deadline, s.changed.next())
	if err != nil && s.status.State == Reconnecting {
		err.Message += " while reconnecting: " + s.status.Err.Error()
	}
	return err
}

// sendRequest queues a control request on the connection, which must be logged in.
func (s *Session) sendRequest(op int16, body any) *pendingRequest {
	cn := s.conn
	if cn.requests == nil {
		cn.requests, cn.lookups = map[uint32]*pendingRequest{}, map[lookup]*pendingRequest{}
	}
	r := &pendingRequest{session: s.status.Session, done: make(chan struct{})}
	id := cn.queueRequest(op, body)
	cn.requests[id] = r
	return r
}

// handleReply takes the answer to a control request, if anyone asked for it.
func (s *Session) handleReply(cn *conn, h wire.Header, f wire.Frame) error {
	r := cn.requests[h.MessageID]
	if r == nil {
		return nil
	}
	if h.Kind == wire.KindError {
		var failure wire.Error
		if err := f.Decode(&failure); err != nil {
			return err
		}
		// A router finds that an answer is too large only after it has done the work.
		failure.MaybeRan = failure.MaybeRan || failure.Code == wire.CodeTooLarge
		r.err = fromWire(&failure)
	} else {
		r.answer = bytes.Clone(f.Body())
	}
	delete(cn.requests, h.MessageID)
	delete(cn.lookups, r.lookup)
	if r.lookup.isWatch() {
		cn.watches--
	}
	close(r.done)
	s.changed.fire()
	return nil
}
