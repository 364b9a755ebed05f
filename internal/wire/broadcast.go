package wire

import (
	"encoding/binary"
	"math"
)

// EveryLogin as the ToSn of a request with FlagNamed makes it a broadcast: to every
// session of that endpoint, or of all the app's endpoints if the name is "*".
const EveryLogin = math.MaxUint8

// A BroadcastResult is one session's part of the answer to a broadcast. The payload
// of that answer is a row of them.
//
//	Kind(1) NameLen(1) Name BodyLen(4) Body
type BroadcastResult struct {
	// Kind is KindResponse or KindError, and Body the payload of such an answer.
	Kind Kind
	// Endpoint is empty in the last results, which are errors that count those not listed:
	// CodeDeadline for the endpoints that were not reached, and CodeTooLarge for lack of room.
	Endpoint []byte
	Body     []byte
}

// Size returns the bytes that Append adds.
func (r BroadcastResult) Size() int { return 6 + len(r.Endpoint) + len(r.Body) }

// Append appends the result to the payload of an answer.
func (r BroadcastResult) Append(dst []byte) []byte {
	dst = append(append(dst, byte(r.Kind), byte(len(r.Endpoint))), r.Endpoint...)
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(r.Body))), r.Body...)
}

// ParseBroadcastResults parses the payload of a broadcast's answer. The results point into it.
func ParseBroadcastResults(payload []byte) (results []BroadcastResult, err error) {
	for len(payload) > 0 {
		if len(payload) < 6 || len(payload) < 6+int(payload[1]) {
			return nil, malformed("a result of a broadcast is cut short")
		}
		nameEnd := 2 + int(payload[1])
		size, rest := binary.BigEndian.Uint32(payload[nameEnd:]), payload[nameEnd+4:]
		kind := Kind(payload[0])
		if uint64(size) > uint64(len(rest)) || kind != KindResponse && kind != KindError {
			return nil, malformed("a result of a broadcast is cut short, or is neither an answer nor an error")
		}
		results = append(results, BroadcastResult{Kind: kind, Endpoint: payload[2:nameEnd:nameEnd], Body: rest[:size:size]})
		payload = rest[size:]
	}
	return results, nil
}
