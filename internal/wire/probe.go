package wire

import (
	"encoding/binary"
	"strconv"
	"strings"
)

// A CallID names one call across connections and leaders. The body of a PROBE
// and of its answer is a list of them.
//
//	Caller(8) Slot(2) MessageId(4)
type CallID struct {
	Caller    uint64 // the calling session
	MessageID uint32
	Slot      uint16
}

// String returns the id that users see: "CALLER-MESSAGEID" in decimal. A caller counts its
// MessageIds up over all slots, so the slot is not needed. It is empty for the zero CallID.
func (id CallID) String() string {
	if id.Caller == 0 {
		return ""
	}
	text := append(strconv.AppendUint(make([]byte, 0, 32), id.Caller, 10), '-')
	return string(strconv.AppendUint(text, uint64(id.MessageID), 10))
}

// IsCallID reports whether a text has the form that CallID.String gives.
func IsCallID(text string) bool {
	caller, messageID, _ := strings.Cut(text, "-")
	_, callerErr := strconv.ParseUint(caller, 10, 64)
	_, messageErr := strconv.ParseUint(messageID, 10, 32)
	return callerErr == nil && messageErr == nil
}

const (
	callIDSize = 14
	// MaxProbe is the most calls that one PROBE asks about.
	MaxProbe = 4096
)

// AppendCallID appends one entry of a PROBE body.
func AppendCallID(dst []byte, id CallID) []byte {
	dst = binary.BigEndian.AppendUint64(dst, id.Caller)
	dst = binary.BigEndian.AppendUint16(dst, id.Slot)
	return binary.BigEndian.AppendUint32(dst, id.MessageID)
}

// ParseProbe parses the body of a PROBE or of its answer.
func ParseProbe(body []byte) ([]CallID, error) {
	if len(body)%callIDSize != 0 || len(body) > MaxProbe*callIDSize {
		return nil, malformed("a probe of %d bytes is not up to %d entries of %d", len(body), MaxProbe, callIDSize)
	}
	ids := make([]CallID, 0, len(body)/callIDSize)
	for ; len(body) > 0; body = body[callIDSize:] {
		ids = append(ids, CallID{
			Caller:    binary.BigEndian.Uint64(body),
			Slot:      binary.BigEndian.Uint16(body[8:]),
			MessageID: binary.BigEndian.Uint32(body[10:]),
		})
	}
	return ids, nil
}
