package wire

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"testing"

	"github.com/soe-router/soe/test/conformance/vectors"
)

// A vectorHeader is a Header with the names that the shared vectors use.
type vectorHeader struct {
	FromID    uint16 `json:"from_id"`
	FromSn    uint8  `json:"from_sn"`
	ToID      uint16 `json:"to_id"`
	ToSn      uint8  `json:"to_sn"`
	Service   int16
	Kind      Kind
	Flags     Flags
	MessageID uint32 `json:"message_id"`
}

// requireVerdict ends the test unless a valid vector was read, or an invalid one refused. It returns valid.
func requireVerdict(t *testing.T, valid bool, err error) bool {
	t.Helper()
	if valid && err != nil || !valid && !errors.Is(err, ErrMalformed) {
		t.Fatalf("valid is %v, and reading it gave %v", valid, err)
	}
	return valid
}

func TestFramesMatchTheSharedVectors(t *testing.T) {
	vectors.Each(t, "frames", func(t *testing.T, v struct {
		Header      vectorHeader
		Body, Frame vectors.Hex
	}, valid bool) {
		f, err := Split(v.Frame, MaxLoginLength)
		if !requireVerdict(t, valid, err) {
			return
		}
		if f.Header() != Header(v.Header) || !bytes.Equal(f.Body(), v.Body) {
			t.Errorf("it was read as %+v, %x", f.Header(), f.Body())
		}
		if got := AppendFrame(nil, Header(v.Header), v.Body); !bytes.Equal(got, v.Frame) {
			t.Errorf("it was written as %x", got)
		}
	})
}

func TestEnvelopesMatchTheSharedVectors(t *testing.T) {
	vectors.Each(t, "envelopes", func(t *testing.T, v struct {
		Header   vectorHeader
		Envelope struct {
			Stamp
			Key, Endpoint string
			Headers       [][2]string
			Payload       vectors.Hex
		}
		Frame vectors.Hex
	}, valid bool) {
		got, err := Frame(v.Frame).Envelope()
		if !requireVerdict(t, valid, err) {
			return
		}
		e := v.Envelope
		want := Envelope{Stamp: e.Stamp, Key: []byte(e.Key), Headers: Headers{}, Payload: e.Payload}
		if e.Endpoint != "" {
			want.Endpoint = []byte(e.Endpoint)
		}
		for _, header := range e.Headers {
			want.Headers, _ = want.Headers.Add(header[0], header[1])
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("it was read as %+v", got)
		}
		if written := AppendCall(nil, Header(v.Header), &want); !bytes.Equal(written, v.Frame) || want.FrameSize() != len(v.Frame) {
			t.Errorf("it was written as %x, with the size %d", written, want.FrameSize())
		}
	})
}

func TestSegmentsMatchTheSharedVectors(t *testing.T) {
	vectors.Each(t, "segments", func(t *testing.T, v struct {
		Segment struct {
			Service                 int16
			Op                      SegmentOp
			Flags                   uint8
			Caller, Provider        uint64
			Number                  uint64 `json:",string"`
			Offset, Received, Limit int64
			Data                    vectors.Hex
		}
		Frame vectors.Hex
	}, valid bool) {
		got, err := Frame(v.Frame).Segment()
		if !requireVerdict(t, valid, err) {
			return
		}
		s := v.Segment
		want := Segment{
			ID: StreamID{s.Caller, s.Provider, s.Number, s.Service}, Op: s.Op,
			FromProvider: s.Flags&1 != 0, Fin: s.Flags&2 != 0, Ask: s.Flags&4 != 0,
			Offset: s.Offset, Received: s.Received, Limit: s.Limit, Data: s.Data,
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("it was read as %+v", got)
		}
		if written := AppendSegment(nil, &want); !bytes.Equal(written, v.Frame) {
			t.Errorf("it was written as %x", written)
		}
	})
}

func TestKeysMatchTheSharedVectors(t *testing.T) {
	vectors.Each(t, "keys", func(t *testing.T, v struct {
		Key       string
		PublicKey []byte `json:"public_key"`
	}, valid bool) {
		if got := PublicKey(TrimKey(v.Key)); bytes.Equal(got, v.PublicKey) != valid {
			t.Errorf("valid is %v, and the public key is %x", valid, got)
		}
	})
}

func TestPlacementScoresMatchTheSharedVectors(t *testing.T) {
	vectors.Each(t, "placement", func(t *testing.T, v struct {
		Endpoint, Best string
		Placement      Placement
		Scores         []float64
	}, valid bool) {
		for i, place := range v.Placement {
			if got := place.Score(v.Endpoint); math.Abs(got/v.Scores[i]-1) < 1e-9 != valid {
				t.Errorf("valid is %v, and %s has the score %v", valid, place.Node, got)
			}
		}
		if got := v.Placement.Home(v.Endpoint); valid && got.Node != v.Best {
			t.Errorf("the best node is %s", got.Node)
		}
	})
}
