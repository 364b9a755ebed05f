package verify

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/soe-router/soe/client"
)

const (
	service = "run"
	idSize  = 12
)

// A callID identifies a call or a stream by its caller and by the number that the caller gave it,
// from 1.
type callID struct {
	caller uint32
	number uint64
}

// hash scrambles the ID, so that the rare sizes and delays are spread evenly over
// callers and time.
func (id callID) hash() uint64 {
	x := (id.number + uint64(id.caller)<<40) * 0x9e3779b97f4a7c15
	return (x ^ x>>32) * 0xd6e8feb86659fd93 >> 32
}

// payload is derived from the ID alone, so that any receiver can detect a damaged one. A
// few payloads are large enough for a fault to cut them in two.
func (id callID) payload() []byte {
	hash := id.hash()
	size := idSize + int(hash%200)
	if hash>>8%512 == 0 {
		size = 48 << 10
	}
	p := make([]byte, size)
	binary.BigEndian.PutUint32(p, id.caller)
	binary.BigEndian.PutUint64(p[4:], id.number)
	for i := idSize; i < size; i++ {
		p[i] = byte(hash) + byte(i)
	}
	return p
}

// parsePayload returns the ID in p, and whether p is exactly that ID's payload.
func parsePayload(p []byte) (id callID, intact bool) {
	if len(p) < idSize {
		return id, false
	}
	id = callID{binary.BigEndian.Uint32(p), binary.BigEndian.Uint64(p[4:])}
	return id, bytes.Equal(p, id.payload())
}

// answerTo returns the correct answer, which is the payload reversed.
func answerTo(payload []byte) []byte {
	answer := slices.Clone(payload)
	slices.Reverse(answer)
	return answer
}

// Services returns a provider's services. Each call and each stream is passed to record
// before it is answered.
func Services(idempotent bool, record func(payload []byte)) *client.Mux {
	var options []client.ServiceOption
	if idempotent {
		options = append(options, client.Idempotent())
	}
	mux := client.NewMux()
	mux.Handle(service, func(_ context.Context, req *client.Request) ([]byte, error) {
		record(req.Payload)
		// A few calls last long enough to be running still when they are resent.
		if id, _ := parsePayload(req.Payload); id.hash()>>17%4096 == 0 {
			time.Sleep(200 * time.Millisecond)
		}
		return answerTo(req.Payload), nil
	}, options...)
	mux.HandleStream(streamService, streamHandler(record))
	return mux
}
