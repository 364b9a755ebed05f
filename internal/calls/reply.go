package calls

import (
	"fmt"
	"slices"

	"github.com/soe-router/soe/internal/wire"
)

// A reply is a provider's answer that is not yet output.
type reply struct {
	request wire.Header
	id      wire.CallID
	result  result
	retried bool // whether the call was resent
}

func (p *Provider) queueReply(r reply) {
	r.result.buffer.retain()
	p.replies = append(p.replies, r)
}

func (p *Provider) hasOutput() bool { return len(p.replies)+len(p.probeAnswers) > 0 }

// output appends the answers to probes, and then replies until dst has limit bytes.
func (p *Provider) output(dst []byte, limit int) []byte {
	dst = append(dst, p.probeAnswers...)
	p.probeAnswers = nil
	n := 0
	for ; n < len(p.replies) && len(dst) < limit; n++ {
		dst = p.appendReply(dst, &p.replies[n])
		p.replies[n].result.buffer.release()
	}
	p.replies = slices.Delete(p.replies, 0, n)
	return dst
}

// appendReply appends a reply's frame. An answer that is over the limit of the
// current connection becomes an error.
func (p *Provider) appendReply(dst []byte, r *reply) []byte {
	kind, payload, failure := wire.KindResponse, r.result.payload, r.result.failure
	if len(payload) > p.maxPayload {
		failure = &wire.Error{
			Code:     wire.CodeTooLarge,
			Message:  fmt.Sprintf("the answer has %d bytes; the cluster's limit is %d", len(payload), p.maxPayload),
			MaybeRan: true,
		}
	}
	if failure != nil {
		// An earlier copy of a resent call may have gone to another instance.
		e := *failure
		e.MaybeRan = e.MaybeRan || r.retried
		kind, payload = wire.KindError, e.JSON()
		if len(payload) > p.maxPayload && e.HTTP != nil {
			// The router would answer too_large, and the code matters more than the body.
			e.HTTP = &wire.HTTPError{Status: e.HTTP.Status, RetryAfter: e.HTTP.RetryAfter}
			payload = e.JSON()
		}
	}
	var headers wire.Headers
	if r.result.takesOffer {
		headers = offerTaken
	}
	return wire.AppendCall(dst, r.request.Reply(kind), &wire.Envelope{
		Stamp: wire.Stamp{Caller: r.id.Caller, Slot: r.id.Slot}, Headers: headers, Payload: payload,
	})
}
