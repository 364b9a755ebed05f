//go:build linux

package main

import (
	"context"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/protocol"
)

var streamChecks = needing(protocol.Streams, []check{
	{name: "stream-1/both-speak", roles: both, run: func(t *trial) { t.scriptedStream() }},
	{name: "stream-1/overtaken-answer", roles: callers, run: segmentsMayOvertakeTheAnswer},
	{name: "stream-1/accepted-once", roles: both, run: resentOpenIsAcceptedOnce},
	{name: "stream-2/duplicates", roles: both, run: repeatedBytesAreSkipped},
	{name: "stream-2/gap", roles: both, run: nothingCountsBeyondAGap},
	{name: "stream-3/replay", roles: both, run: unacknowledgedBytesAreReplayed},
	{name: "stream-3/idle-replay", roles: both, run: idleStreamSpeaksOnANewConnection},
	{name: "stream-3/leader-notice", roles: both, run: leaderNoticeStartsAReplay},
	{name: "stream-3/lost-bytes", roles: both, run: everyByteArrivesAfterACut},
	{name: "stream-4/limit", roles: both, run: senderStaysWithinTheLimit},
	{name: "stream-4/slow-reader", roles: both, run: unreadStreamHoldsUpNothing},
	{name: "stream-4/beyond-limit", roles: both, run: bytesBeyondTheLimitEndTheStream},
	{name: "stream-4/after-fin", roles: both, run: bytesAfterFinEndTheStream},
	{name: "stream-4/false-receipt", roles: both, run: falseReceiptEndsTheStream},
	{name: "stream-5/half-close", roles: both, run: halfCloseKeepsTheReply},
	{name: "stream-5/error-after-bytes", roles: both, run: errorFollowsTheBytes},
	{name: "stream-5/close-without-fin", roles: both, run: onlyFinIsACleanEnd},
	{name: "stream-5/close-is-kept", roles: both, run: closeIsRepeatedUntilReset},
	{name: "stream-6/reset", roles: both, run: unknownStreamGetsReset},
	{name: "stream-7/own-session", roles: both, run: streamEndsWithItsOwnSession},
	{name: "stream-7/other-session", roles: both, run: streamEndsWithTheOtherSession},
	{name: "stream-8/permission", roles: both, run: streamEndsWithItsPermission},
	{name: "stream/leaving", roles: providers, run: shutdownWaitsForStreams},
})

// needing marks checks as needing a feature.
func needing(feature string, checks []check) []check {
	for i := range checks {
		checks[i].needs = feature
	}
	return checks
}

// realStream returns the two ends of a stream, that of the client under test first.
func (t *trial) realStream() (subject, peer stream) {
	near, far := openStream(t.pair())
	return underTest(t, near, far)
}

func segmentsMayOvertakeTheAnswer(t *trial) {
	caller, provider := t.pair()
	stop := caller.drop(isAnswer)
	opening := caller.open(provider.address)
	// A wrong RESET must not end the stream before the provider has written.
	caller.drop(sent, isSegment)
	provider.accepts(caller).write("early")
	answer := caller.await("the answer to OPEN", isAnswer)
	caller.await("the provider's bytes", received, isSegment, func(f frame) bool { return len(f.Segment.Data) > 0 })
	caller.sync()
	stop()
	caller.inject(answer.Raw)
	caller.sync()
	caller.never("took the stream for an unknown one", isSegment, func(f frame) bool { return f.Segment.Op == wire.SegmentReset })
	opening.opened().reads("early")
}

func resentOpenIsAcceptedOnce(t *trial) {
	caller, provider := t.pair()
	subject, _ := underTest(t, caller, provider)
	stop := subject.drop(func(f frame) bool { return isAnswer(f) || isSegment(f) })
	opening := caller.open(provider.address)
	far := provider.accepts(caller)
	subject.await("the answer to OPEN", isAnswer)
	subject.link.Block()
	stop()
	subject.unblock()
	opening.opened().write("hello")
	far.reads("hello")
}

func repeatedBytesAreSkipped(t *trial) {
	s := t.scriptedStream()
	s.inject(wire.Segment{Data: []byte("abc")})
	s.inject(wire.Segment{Data: []byte("abc")})
	s.inject(wire.Segment{Offset: 1, Data: []byte("bcde")})
	s.inject(wire.Segment{Data: []byte("a")})
	s.reads("abcde")
	s.inject(wire.Segment{Offset: 5, Data: []byte("f"), Fin: true})
	s.inject(wire.Segment{Offset: 5, Data: []byte("f"), Fin: true})
	s.readsToEnd("f")
}

func nothingCountsBeyondAGap(t *trial) {
	s := t.scriptedStream()
	s.inject(wire.Segment{Data: []byte("ab")})
	s.inject(wire.Segment{Offset: 4, Data: []byte("ef"), Fin: true})
	s.inject(wire.Segment{Op: wire.SegmentClose, Offset: 6, Fin: true})
	s.reads("ab")
	s.inject(wire.Segment{Offset: 2, Data: []byte("cdef"), Fin: true})
	s.readsToEnd("cdef")
}

// replays has the client write bytes and FIN, acknowledges the first three, and wants the rest after each event.
func replays(s scriptedStream, events ...func() frame) {
	hasFin := func(segment wire.Segment) bool { return segment.Fin }
	s.write("abcdef")
	s.do("close_write")
	s.sends("FIN", frame{}, hasFin)
	s.inject(wire.Segment{Received: 3})
	s.c.sync()
	for _, event := range events {
		since := event()
		if s.c.t.unsupported {
			return
		}
		s.sends("the replay, with FIN", since, hasFin)
		got := s.dataSince(since, 3)
		s.c.t.require(got == "def", `%s must replay "def", and sent %q`, s.c, got)
	}
}

func unacknowledgedBytesAreReplayed(t *trial) {
	s := t.scriptedStream()
	replays(s, func() frame { return s.inject(wire.Segment{Op: wire.SegmentReplay}) }, s.c.reconnect)
}

func leaderNoticeStartsAReplay(t *trial) {
	s := t.scriptedStream()
	replays(s, func() frame {
		since := s.c.now()
		s.c.changeLeader()
		return since
	})
}

func idleStreamSpeaksOnANewConnection(t *trial) {
	s := t.scriptedStream()
	s.sends("an empty DATA", s.c.reconnect(), isOp(wire.SegmentData))
}

// everyByteArrivesAfterACut sends several windows of bytes each way, and loses the first.
func everyByteArrivesAfterACut(t *trial) {
	subject, peer := t.realStream()
	data := letters(3 * wire.InitialWindow)
	stop := subject.c.drop(isSegment)
	writes := []*pending{subject.start(command{Op: "write", Data: data}), peer.start(command{Op: "write", Data: data})}
	for _, direction := range []match{sent, received} {
		subject.c.await("the first bytes", direction, isSegment, func(f frame) bool { return len(f.Segment.Data) > 0 })
	}
	subject.c.link.Block()
	stop()
	subject.c.unblock()
	peer.reads(data)
	subject.reads(data)
	for _, write := range writes {
		write.succeeds()
	}
}

func senderStaysWithinTheLimit(t *trial) {
	const size = wire.InitialWindow + 2000
	s, data := t.scriptedStream(), letters(size)
	write := s.start(command{Op: "write", Data: data})
	for _, limit := range []int64{wire.InitialWindow, wire.InitialWindow + 1000} {
		last := s.sends("the bytes up to the Limit", frame{}, func(segment wire.Segment) bool { return endOf(segment) >= limit })
		// The answer to ASK follows any bytes that the client was about to send.
		s.sends("the answer to ASK", s.inject(wire.Segment{Received: endOf(last.Segment), Ask: true}), isOp(wire.SegmentData))
		s.c.never("sent bytes beyond the Limit", isSegment, func(f frame) bool { return endOf(f.Segment) > limit })
		s.inject(wire.Segment{Received: limit, Limit: limit + 1000})
	}
	write.succeeds()
	s.sends("the last bytes", frame{}, func(segment wire.Segment) bool { return endOf(segment) == size })
	t.require(s.dataSince(frame{}, 0) == data, "%s sent other bytes than were written", s.c)
}

// fill sends bytes until the client, whose program does not read, grants no more. It returns them.
func (s scriptedStream) fill() string {
	const mostGranted = 16 << 20
	data, last := "", s.sends("a first segment", frame{}, isOp(wire.SegmentData))
	for len(data) < int(last.Segment.Limit) {
		s.c.t.require(last.Segment.Limit <= mostGranted, "%s grants over 16 MiB to a stream that is not read: %s", s.c, last)
		offset := len(data)
		for data = letters(int(last.Segment.Limit)); offset < len(data); offset += wire.MaxSegment {
			s.inject(wire.Segment{Offset: int64(offset), Data: []byte(data[offset:min(offset+wire.MaxSegment, len(data))])})
		}
		last = s.sends("Received for all that was granted", last, func(segment wire.Segment) bool { return segment.Received == int64(len(data)) })
	}
	return data
}

func unreadStreamHoldsUpNothing(t *trial) {
	s := t.scriptedStream()
	data := s.fill()
	roundTrip(underTest(t, s.c, s.peer()))
	s.reads(data)
	s.sends("a higher Limit", frame{}, func(segment wire.Segment) bool { return segment.Limit > int64(len(data)) })
	var limit int64
	for _, f := range s.c.frames(sent, isSegment) {
		t.require(f.Segment.Limit >= limit, "%s lowered its Limit: %s", s.c, f)
		limit = f.Segment.Limit
	}
}

// breaksProtocol injects a segment that must get RESET.
func (s scriptedStream) breaksProtocol(segment wire.Segment) {
	s.sends("RESET", s.inject(segment), isOp(wire.SegmentReset))
	s.start(command{Op: "write", Data: "more"}).fails(wire.CodeProtocol)
}

func bytesBeyondTheLimitEndTheStream(t *trial) {
	s := t.scriptedStream()
	s.breaksProtocol(wire.Segment{Offset: int64(len(s.fill())), Data: []byte("x")})
}

func bytesAfterFinEndTheStream(t *trial) {
	s := t.scriptedStream()
	s.inject(wire.Segment{Data: []byte("ab"), Fin: true})
	s.breaksProtocol(wire.Segment{Offset: 2, Data: []byte("c")})
}

func falseReceiptEndsTheStream(t *trial) {
	t.scriptedStream().breaksProtocol(wire.Segment{Received: 1})
}

func halfCloseKeepsTheReply(t *trial) {
	near, far := openStream(t.pair())
	near.write("question")
	near.do("close_write")
	far.readsToEnd("question")
	far.write("reply")
	far.close()
	// The caller has had CLOSE before its program reads.
	near.c.await("RESET in answer to CLOSE", sent, isSegment, func(f frame) bool { return f.Segment.Op == wire.SegmentReset })
	near.readsToEnd("reply")
}

func errorFollowsTheBytes(t *trial) {
	caller, provider := t.pair()
	for _, callerCloses := range []bool{true, false} {
		closing, reading := openStream(caller, provider)
		if !callerCloses {
			closing, reading = reading, closing
		}
		closing.write("partial")
		closing.closeWithError("out_of_stock")
		reading.reads("partial")
		reading.readFails("out_of_stock")
	}
}

func onlyFinIsACleanEnd(t *trial) {
	s := t.scriptedStream()
	s.inject(wire.Segment{Data: []byte("partial")})
	s.sends("RESET in answer to CLOSE", s.inject(wire.Segment{Op: wire.SegmentClose, Offset: 7}), isOp(wire.SegmentReset))
	s.reads("partial")
	s.readFails(wire.CodeReset)
}

func closeIsRepeatedUntilReset(t *trial) {
	s := t.scriptedStream()
	s.write("last")
	s.close()
	isCleanClose := func(segment wire.Segment) bool {
		return segment.Op == wire.SegmentClose && segment.Fin && segment.Offset == 4
	}
	s.sends("CLOSE with FIN", frame{}, isCleanClose)
	welcome := s.c.reconnect()
	s.sends("CLOSE again", welcome, isCleanClose)
	t.require(s.dataSince(welcome, 0) == "last", "%s must replay its bytes before its CLOSE", s.c)
	s.inject(wire.Segment{Op: wire.SegmentReset})
	s.sends("RESET for a stream that has ended", s.inject(wire.Segment{}), isOp(wire.SegmentReset))
}

func unknownStreamGetsReset(t *trial) {
	s := t.scriptedStream()
	unknown, alsoUnknown := s.id, s.id
	unknown.Number += 1000
	alsoUnknown.Number += 2000
	s.inject(wire.Segment{Op: wire.SegmentReset})
	s.inject(wire.Segment{Op: wire.SegmentReset, ID: alsoUnknown})
	s.readFails(wire.CodeReset)
	s.sends("RESET for an unknown stream", s.inject(wire.Segment{ID: unknown}), func(segment wire.Segment) bool {
		return segment.Op == wire.SegmentReset && segment.ID == unknown && segment.FromProvider == (t.role == asProvider)
	})
	s.c.never("answered a RESET", isSegment, func(f frame) bool { return f.Segment.Op == wire.SegmentReset && f.Segment.ID != unknown })
}

func streamEndsWithItsOwnSession(t *trial) {
	s := t.scriptedStream()
	reading := s.start(command{Op: "read"})
	s.c.endSession(true)
	reading.fails(wire.CodeOutcomeUnknown)
}

func streamEndsWithTheOtherSession(t *trial) {
	subject, peer := t.realStream()
	peer.write("partial")
	subject.reads("partial")
	peer.c.endSession(true)
	subject.readFails(wire.CodeOutcomeUnknown)
}

func streamEndsWithItsPermission(t *trial) {
	subject, _ := t.realStream()
	t.administer(func(ctx context.Context, a *admin.Client) error {
		_, err := a.UpdateApp(ctx, admin.App{Name: t.callerApp, MayCall: []string{}})
		return err
	})
	subject.readFails(wire.CodeNotAuthorized)
}

func shutdownWaitsForStreams(t *trial) {
	far, near := t.realStream()
	leaving := far.c.shutdown()
	far.c.await("the answer to WINDOW 0", control(wire.OpWindow-1))
	near.write("still open")
	far.reads("still open")
	// The handler ends while its last bytes have yet to arrive.
	stop := far.c.drop(isSegment)
	far.write("last")
	far.close()
	far.c.await("CLOSE", sent, isSegment, func(f frame) bool { return f.Segment.Op == wire.SegmentClose })
	far.c.sync()
	far.c.never("logged out before its stream had ended", isLogout)
	stop()
	far.c.reconnect()
	near.readsToEnd("last")
	leaving.succeeds()
}
