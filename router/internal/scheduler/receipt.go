package scheduler

import (
	"math"

	"github.com/soe-router/soe/internal/wire"
)

// A receipt shows that a caller has read every answer that was sent on its
// connection before some moment, and has resent every call that it had from an
// earlier connection. The moments are numbered, and called marks.
//
// The router asks for a receipt with an empty PROBE. A client reads in order, so the
// answer shows the first part. It may overtake the resends, though. So it counts only
// if it is not the connection's first, and nothing was resent since the one before.
// Otherwise the router asks again.
//
// That holds only for a client that has promised, with wire.FeatureReceipts, that its
// resends wait for nothing. Any other may resend at any time, so it is never asked
// and never confirms.

const (
	// receiptID is the MessageId of a PROBE that asks for a receipt. No other has it.
	receiptID = 0
	// allConfirmed is the mark of a session that has ended, and so resends nothing.
	allConfirmed = math.MaxUint64
)

// A receiptState is how far one connection is with its receipts.
type receiptState struct {
	asked uint64 // the mark that the PROBE in flight is for, or 0
	// quiet says that an answer has come, and no resend since.
	quiet bool
	// resendsOver says that a new call has come, which follows all resends
	// (failover rule 2). A CANCEL is then no longer one of them.
	resendsOver bool
}

func (r *receiptState) noteRequest(h wire.Header) {
	if h.Flags&wire.FlagRetry != 0 {
		r.quiet = false
	} else {
		r.resendsOver = true
	}
}

func (r *receiptState) noteCancel() { r.quiet = r.quiet && r.resendsOver }

// requestReceipt has the session confirm the mark, on this connection or a later
// one. It takes s.mu.
func (s *Session) requestReceipt(b Batch, mark uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wanted = max(s.wanted, mark)
	s.askForReceipt(b)
}

// askForReceipt sends a PROBE if a receipt is wanted, the client gives them, and none
// is on its way. s.mu must be held.
func (s *Session) askForReceipt(b Batch) {
	if s.conn == nil || s.noReceipts.Load() || s.receipt.asked != 0 || s.confirmed.Load() >= s.wanted {
		return
	}
	s.receipt.asked = s.wanted
	b.Send(s.conn, wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe, Kind: wire.KindRequest, MessageID: receiptID}, nil))
}

// handleReceipt takes the answer to askForReceipt. It may be an ERROR, from a client
// that knows no PROBE because it has no services. A throttled connection confirms
// nothing, since its resends were dropped.
func (s *Session) handleReceipt(b Batch, conn Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &s.receipt
	if s.conn != conn || r.asked == 0 || s.throttled {
		return
	}
	if r.quiet {
		s.confirm(r.asked)
	}
	r.asked, r.quiet = 0, true
	s.askForReceipt(b)
}

// confirm records a receipt for the mark. s.mu must be held.
func (s *Session) confirm(mark uint64) {
	s.confirmed.Store(mark)
	sched := s.app.scheduler
	sched.leafMu.Lock()
	defer sched.leafMu.Unlock()
	s.node.Remove()
}
