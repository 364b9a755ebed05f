//go:build linux

package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/protocol"
)

// A stream is one end of a stream within a driver.
type stream struct {
	c      *client
	number int
}

// open starts to open a stream to an address.
func (c *client) open(address string) *pending {
	return c.start(command{Op: "open", App: address, Service: streamService})
}

// opened waits until the opening has succeeded.
func (p *pending) opened() stream { return stream{p.c, p.succeeds().Stream} }

// accepts waits for the client's next stream, which must come from the caller.
func (c *client) accepts(caller *client) stream {
	event := c.receive(c.events["stream"], "the handler of a stream")
	c.t.require(event.Caller == caller.address && event.Service == streamService, "%s must see a stream from %s, and saw %s", c, caller.address, show(event))
	return stream{c, event.Stream}
}

// openStream returns the caller's end of a new stream, and the provider's.
func openStream(caller, provider *client) (near, far stream) {
	opening := caller.open(provider.address)
	far = provider.accepts(caller)
	return opening.opened(), far
}

func (s stream) start(cmd command) *pending {
	cmd.Stream = s.number
	return s.c.start(cmd)
}

func (s stream) do(op string)      { s.start(command{Op: op}).succeeds() }
func (s stream) close()            { s.do("close_stream") }
func (s stream) write(data string) { s.start(command{Op: "write", Data: data}).succeeds() }

func (s stream) closeWithError(code string) {
	s.start(command{Op: "close_stream", Error: &protocol.Error{Code: code, Message: "as the check asked"}}).succeeds()
}

// reads reads until it has exactly the wanted bytes.
func (s stream) reads(want string) {
	for rest := want; rest != ""; {
		got := s.start(command{Op: "read"}).succeeds()
		offset := len(want) - len(rest)
		s.c.t.require(got.Data != "", "%s read the end of a stream, when %.40q was next", s.c, rest)
		s.c.t.require(strings.HasPrefix(rest, got.Data), "%s read %.40q after %d bytes, when %.40q was next", s.c, got.Data, offset, rest)
		rest = rest[len(got.Data):]
	}
}

// readsToEnd is like reads, and then wants a clean end.
func (s stream) readsToEnd(want string) {
	s.reads(want)
	got := s.start(command{Op: "read"}).succeeds()
	s.c.t.require(got.End, "%s must read a clean end, and read %s", s.c, show(got))
}

func (s stream) readFails(code string) { s.start(command{Op: "read"}).fails(code) }

// A scriptedStream is the end that the client under test has of a stream. No segment
// passes its link in either direction, and the check plays the other end.
type scriptedStream struct {
	stream
	id wire.StreamID
}

func (t *trial) scriptedStream() scriptedStream {
	caller, provider := t.pair()
	subject, _ := underTest(t, caller, provider)
	subject.drop(isSegment)
	near, far := openStream(caller, provider)
	end, _ := underTest(t, near, far)
	// By stream rule 1, each end speaks even if it has nothing to say and has heard nothing.
	return scriptedStream{end, subject.await("a first segment", sent, isSegment).Segment.ID}
}

// inject sends a segment from the other end. The default is DATA that grants the initial window.
func (s scriptedStream) inject(segment wire.Segment) frame {
	t := s.c.t
	segment.Op = cmp.Or(segment.Op, wire.SegmentData)
	if segment.Op == wire.SegmentData || segment.Op == wire.SegmentClose {
		segment.Limit = cmp.Or(segment.Limit, wire.InitialWindow)
	}
	segment.ID, segment.FromProvider = cmp.Or(segment.ID, s.id), t.role == asCaller
	raw := wire.Frame(wire.AppendSegment(nil, &segment))
	header := raw.Header()
	header.FromID, header.ToID = s.peer().welcome().AppID, s.c.welcome().AppID
	raw.SetHeader(header)
	return s.c.inject(raw)
}

// peer returns the client whose place the check has taken.
func (s scriptedStream) peer() *client {
	return s.c.t.clients[slices.IndexFunc(s.c.t.clients, func(c *client) bool { return c != s.c })]
}

// sends waits for a segment of the client's that meets a condition, and follows a frame.
func (s scriptedStream) sends(what string, since frame, condition func(wire.Segment) bool) frame {
	return s.c.await(what, sent, isSegment, after(since), func(f frame) bool { return condition(f.Segment) })
}

func isOp(op wire.SegmentOp) func(wire.Segment) bool {
	return func(s wire.Segment) bool { return s.Op == op }
}

// endOf returns the offset that follows a segment's bytes.
func endOf(s wire.Segment) int64 {
	if s.Op != wire.SegmentData {
		return s.Offset
	}
	return s.Offset + int64(len(s.Data))
}

// dataSince returns the bytes that the client has sent since a frame, which must go on from an offset without a gap.
func (s scriptedStream) dataSince(since frame, offset int64) string {
	var data []byte
	for _, f := range s.c.frames(sent, isSegment, after(since)) {
		if f.Segment.Op == wire.SegmentData && len(f.Segment.Data) > 0 {
			s.c.t.require(f.Segment.Offset == offset+int64(len(data)), "%s must go on from the offset %d: %s", s.c, offset+int64(len(data)), f)
			data = append(data, f.Segment.Data...)
		}
	}
	return string(data)
}
