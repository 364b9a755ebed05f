package simulation

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/streams"
	"github.com/soe-router/soe/internal/wire"
)

// The windows are tiny, so that a few hundred bytes take many segments and grants.
const initialWindow, maxWindow = 16, 64

// codeAborted is the error with which an end gives its stream up.
const codeAborted = "aborted"

// An ending is what an end does when it has written its bytes.
type ending int

const (
	halfClose   ending = iota // CloseWrite, read to the end, and Close
	closeAtOnce               // Close, whatever is unread
	abort                     // Close with an error
	linger                    // stay idle until the faults are over, and then as halfClose
	answer                    // read to the end, and only then Close; for providers alone
)

// A streamEnd is the program at one end of a stream. It is the stream's Watcher.
type streamEnd struct {
	*streams.Stream
	open    *call
	owner   *client
	peer    *streamEnd // nil until a provider has accepted
	session uint64     // the owner's, once the end is in use

	data        []byte // all that it will write
	wrote, read int
	ending      ending
	readsFrom   time.Duration // it reads nothing before then

	started, waking          bool
	finished, closed, sawEOF bool // finished says that it has ended its bytes cleanly
}

func (e *streamEnd) String() string { return fmt.Sprintf("%v at %v", e.open, e.owner) }

func (e *streamEnd) Readable() { e.wake(0) }
func (e *streamEnd) Writable() { e.wake(0) }
func (e *streamEnd) Ended()    { e.wake(0) }

// newEnd draws what an end will do. Its bytes begin with prefix.
func (c *client) newEnd(k *call, prefix string, endings ...ending) *streamEnd {
	w := c.w
	e := &streamEnd{open: k, owner: c, data: []byte(prefix), ending: pick(w, endings...)}
	for range pick(w, 0, 5, 40, 200) {
		e.data = append(e.data, 'a'+byte(w.IntN(26)))
	}
	if w.chance(0.2) {
		e.readsFrom = w.now + w.upTo(w.Span)
	}
	w.ends = append(w.ends, e)
	return e
}

// openStream makes a call the OPEN of a stream, whose first bytes are the call's name.
func (c *client) openStream(k *call) {
	e := c.newEnd(k, k.name+" ", halfClose, halfClose, closeAtOnce, abort, linger)
	e.wrote = len(k.name) + 1
	e.finished = e.wrote == len(e.data) && e.ending == halfClose
	e.Stream, k.Payload, _ = c.Streams.Open(k.App, k.Service, e.data[:e.wrote], e.finished, e)
	k.Stream, k.end = e.Stream, e
}

// acceptStream makes the provider's end, and the answer of the run.
func (c *client) acceptStream(k *call, t *calls.Task, r *run) {
	e := c.newEnd(k, "", halfClose, answer, answer, closeAtOnce, abort, linger)
	e.Stream, r.answer, _ = c.AcceptStream(t, e)
	e.peer, k.end.peer, r.stream = k.end, e, e
	e.start()
}

// opened takes the result of an OPEN.
func (e *streamEnd) opened() {
	if e.open.Err == nil {
		e.start()
	} else {
		e.closed = true
	}
}

func (e *streamEnd) start() {
	e.started, e.session = true, e.owner.id
	e.wake(0)
}

// wake has the end take a step after at least d.
func (e *streamEnd) wake(d time.Duration) {
	if w := e.owner.w; e.started && !e.waking {
		e.waking = true
		w.after(d+w.spread(w.Latency), func() {
			e.waking = false
			if !e.closed && !e.owner.dead {
				e.step()
				e.owner.work()
			}
		})
	}
}

// step reads and writes a little. It wakes itself only while it makes progress or waits
// for a time, so a notice that the table fails to give shows as a hang.
func (e *streamEnd) step() {
	w := e.owner.w
	progress := e.readSome()
	if rest := e.data[e.wrote:]; len(rest) > 0 {
		n := e.Write(rest[:min(len(rest), 1+w.IntN(2*maxWindow))])
		e.wrote += n
		progress = progress || n > 0
	}
	if _, held := e.owner.Streams.Usage(); held > 2*w.StreamBudget {
		w.violate(overrun, "the streams of %v hold %d bytes beyond their initial windows", e.owner, held)
	}
	resting := w.now < e.readsFrom || e.ending == linger && !w.faultsOver
	switch {
	case e.Err() != nil && !progress && w.now >= e.readsFrom:
		w.checkStreamError(e)
		e.close(nil)
	case e.Err() != nil || e.wrote < len(e.data):
	case e.ending == abort:
		e.close(&wire.Error{Code: codeAborted})
	case e.ending == closeAtOnce, e.sawEOF && !resting:
		e.close(nil)
	case e.ending != answer && !resting:
		e.finished = true
		e.CloseWrite()
	}
	if progress {
		e.wake(0)
	} else if resting {
		e.wake(20 * ms)
	}
}

// readSome reads a few bytes or the end, checks them, and reports whether there were any.
func (e *streamEnd) readSome() bool {
	w := e.owner.w
	if w.now < e.readsFrom || e.sawEOF {
		return false
	}
	got := make([]byte, 1+w.IntN(2*maxWindow))
	got = got[:e.Read(w.now, got)]
	if len(got) > 0 && !bytes.HasPrefix(e.peer.data[e.read:e.peer.wrote], got) {
		w.violate(corrupt, "stream %v read %q at offset %d of %q", e, got, e.read, e.peer.data)
		e.close(nil)
	}
	e.read += len(got)
	e.sawEOF = e.EOF()
	if e.sawEOF && (!e.peer.finished || e.read != e.peer.wrote) {
		w.violate(corrupt, "stream %v read a clean end after %d of %d bytes; finished: %v", e, e.read, e.peer.wrote, e.peer.finished)
	} else if e.sawEOF {
		w.reach("a stream was read to its end")
	}
	return len(got) > 0 || e.sawEOF
}

func (e *streamEnd) close(reason *wire.Error) {
	e.owner.w.log(e.owner, "CLOSES %v after writing %d and reading %d: %v; it had ended with: %v", e.open, e.wrote, e.read, reason, e.Err())
	e.finished = e.finished || reason == nil && e.Err() == nil
	e.closed = true
	e.Close(reason)
}

// checkStreamError checks that the schedule has a cause for the end of a stream, whose
// bytes have all been read.
func (w *world) checkStreamError(e *streamEnd) {
	code, peer := e.Err().Code, e.peer
	w.reach("a stream ended: " + code)
	lost := func(e *streamEnd) bool {
		return !slices.ContainsFunc(slices.Collect(w.state.Snapshot().Sessions()), func(s *fsm.Session) bool { return s.ID == e.session })
	}
	// The caller may have given the OPEN up, or the other end been reset before this one.
	peerGone := e.open.Err != nil || e.unwanted() || peer.Err() != nil && (w.mayBeForbidden(e.open) || lost(e) || lost(peer))
	expected := false
	switch code {
	case wire.CodeReset:
		expected = peerGone || peer.closed && e.sawEOF
	case codeAborted:
		expected = peer.closed && e.read == peer.wrote
	case wire.CodeCanceled, wire.CodeDeadline, wire.CodeOverloaded, wire.CodeNotFound, wire.CodeNoService, wire.CodeUnsupported:
		// A caller cancels the stream of one run when another has answered without a stream.
		expected = e.open.Err != nil || e.open.interrupted || code == wire.CodeCanceled && e.unwanted()
	case wire.CodeOutcomeUnknown:
		// A caller that shuts down does not wait for a stream that it does not want: one whose
		// OPEN it has given up, or the large answer of another run than the one that it took.
		sessionLost := !w.RoutersOnly && (lost(e) || lost(peer))
		unwanted := e.open.Err != nil || e.unwanted()
		expected = sessionLost || unwanted && e.open.caller.leaving || e.open.Err != nil && !w.RoutersOnly
	case wire.CodeNotAuthorized:
		expected = w.mayBeForbidden(e.open)
	}
	if !expected {
		w.violate(failed, "stream %v, which has read %d of %d bytes: %v", e, e.read, peer.wrote, e.Err())
	}
}

// streamsDone reports whether every end in a living process has been closed.
func (w *world) streamsDone() bool {
	return !slices.ContainsFunc(w.ends, func(e *streamEnd) bool { return !e.closed && !e.owner.dead })
}

// checkStreams checks that no stream is left when the schedule is over.
func (w *world) checkStreams() {
	for _, e := range w.ends {
		if !e.closed && !e.owner.dead {
			w.violate(hang, "stream %v never ended; it wrote %d of %d bytes and read %d", e, e.wrote, len(e.data), e.read)
		}
	}
	for _, c := range w.clients {
		if count, held := c.Streams.Usage(); !c.dead && count+held != 0 {
			w.violate(leak, "%v still counts %d streams and %d bytes", c, count, held)
		}
	}
}

// forbid takes every permission from the callers' app, for good.
func (w *world) forbid() {
	if w.Streams == 0 {
		return
	}
	w.forbidden = true
	spec := fsm.AppSpec{Name: fmt.Sprint("app", callerApp), MayCall: []string{"nothing"}}
	w.leader().commit(fsm.Command{PutApps: &fsm.PutApps{Apps: []fsm.AppSpec{spec}}}, func(fsm.Result, error) {})
}

// checkStreamFrame checks an OPEN or a segment as the leader sends it.
func (l *leader) checkStreamFrame(c *conn, f wire.Frame) {
	w, h := l.w, f.Header()
	if c.client.noStreams {
		w.violate(malformed, "%v has no streams, and was sent %v", c, frameText(f))
	}
	if h.Kind != wire.KindStream {
		return
	}
	segment, _ := f.Segment()
	l.checkScope(h, &segment)
	switch {
	case segment.Op == wire.SegmentReplay:
		w.reach("the router asked for a replay")
	case segment.Op == wire.SegmentReset:
	case (h.FromID == callerApp || h.ToID == callerApp) && !l.scheduler.Policy(callerApp).Covers(fmt.Sprint("app", firstTarget)):
		w.violate(forbidden, "%v passed on %v after the permission was lost", l, frameText(f))
	case c.Unsent() >= w.Limits.StreamBytes:
		w.violate(overrun, "%v added a segment to the full output of %v", l, c)
	case len(segment.Data) > 0 && l.term > 1:
		w.reach("a later leader passed bytes of a stream on")
	}
	if c.Unsent()+maxPayload >= w.Limits.StreamBytes {
		w.reach("segments filled an output")
	}
}

func segmentText(f wire.Frame) string {
	s, _ := f.Segment()
	op := [...]string{"", "DATA", "CLOSE", "RESET", "REPLAY"}[s.Op]
	return fmt.Sprintf("%s %d>%d/%d fromProvider=%v offset=%d received=%d limit=%d fin=%v ask=%v %s",
		op, s.ID.Caller, s.ID.Provider, s.ID.Number, s.FromProvider, s.Offset, s.Received, s.Limit, s.Fin, s.Ask, s.Data)
}
