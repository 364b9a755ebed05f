package verify

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/soe-router/soe/client"
)

const (
	streamService = "stream"
	// streamHeader carries a stream's callID to its provider, in streamHeaderFormat.
	streamHeader, streamHeaderFormat = "id", "%d %d"
	// firstStreamer is added to a streamer's index to give the caller of its callIDs. It is
	// above the number of any caller of calls.
	firstStreamer = 1 << 24
	// readSize is the most that either end reads at once.
	readSize = 16 << 10
	// errDamaged is the code for a stream whose bytes are not those that were written.
	errDamaged client.Code = "damaged"
)

func (id callID) isStream() bool { return id.caller >= firstStreamer }

// IsStream reports whether a payload that [Services] has recorded stands for a stream,
// and not for a call.
func IsStream(payload []byte) bool {
	id, _ := parsePayload(payload)
	return id.isStream()
}

// A direction is one half of a stream.
type direction byte

const (
	toProvider direction = iota
	toCaller
)

// A sequence is the bytes of one direction of one stream. They are pseudo-random and
// derived from the ID, so a byte that is lost, repeated, moved or from elsewhere does not
// fit. One end fills its writes from a sequence, and the other checks its reads against a copy.
type sequence struct {
	random  *rand.ChaCha8
	offset  uint64 // how many bytes have been taken
	scratch []byte // for check
}

func newSequence(id callID, d direction) *sequence {
	seed := [32]byte{idSize: byte(d)}
	binary.BigEndian.PutUint32(seed[:], id.caller)
	binary.BigEndian.PutUint64(seed[4:], id.number)
	return &sequence{random: rand.NewChaCha8(seed)}
}

// fill overwrites p with the next bytes, and returns it.
func (s *sequence) fill(p []byte) []byte {
	_, _ = s.random.Read(p) // It never fails.
	s.offset += uint64(len(p))
	return p
}

// check returns an errDamaged unless p is the next bytes. reader names the end that read them.
func (s *sequence) check(reader string, p []byte) error {
	start := s.offset
	s.scratch = s.fill(append(s.scratch[:0], p...))
	for i, want := range s.scratch {
		if p[i] != want {
			return client.Errorf(errDamaged, "byte %d that the %s read was not written there", start+uint64(i), reader)
		}
	}
	return nil
}

// streamHandler returns a handler that calls record with the payload of the stream's ID,
// and then answers the stream.
func streamHandler(record func(payload []byte)) client.StreamHandler {
	return func(_ context.Context, s *client.Stream) error {
		var id callID
		if _, err := fmt.Sscanf(s.Request().Header(streamHeader), streamHeaderFormat, &id.caller, &id.number); err != nil {
			return client.Errorf(errDamaged, "the provider got no ID in the header: %v", err)
		}
		record(id.payload())
		return answerStream(id, s)
	}
}

// answerStream checks each byte that it reads, and writes one of the other direction for
// it. So the caller alone can tell that both directions arrived whole, and the provider
// may be in another process.
func answerStream(id callID, s io.ReadWriter) error {
	in, out, buffer := newSequence(id, toProvider), newSequence(id, toCaller), make([]byte, readSize)
	for {
		n, err := s.Read(buffer)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = in.check("provider", buffer[:n])
		}
		if err == nil {
			_, err = s.Write(out.fill(buffer[:n]))
		}
		if err != nil {
			return err
		}
	}
}
