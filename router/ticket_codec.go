package router

import (
	"encoding/binary"
	"errors"
	"time"
)

// An encoded ticket is its fields in a fixed order. A number is a uvarint, and a text is
// its length and its bytes. A reader ignores what follows the fields that it knows.

// The bits of an encoded ticket's flags.
const (
	flagPaced = 1 << iota
	flagMayIdle
	flagInstance
	flagList
	flagNarrowed // the key has a MayCall, which may be empty
)

func (k *ticket) encode() []byte {
	flag := func(bit uint64, set bool) uint64 {
		if set {
			return bit
		}
		return 0
	}
	plan, key := k.Heartbeats, k.Key
	flags := flag(flagPaced, plan.Paced) | flag(flagMayIdle, plan.MayIdle) | flag(flagInstance, plan.Instance) |
		flag(flagList, key.List) | flag(flagNarrowed, key.MayCall != nil)
	data := make([]byte, 0, 96) // most fit
	for _, n := range []uint64{
		uint64(k.Version), k.Session, k.Order[0], k.Order[1], uint64(k.Window), uint64(k.Features), flags,
		uint64(plan.Interval), uint64(k.MaxPayload), uint64(key.Expires), uint64(len(key.MayCall)),
	} {
		data = binary.AppendUvarint(data, n)
	}
	for _, text := range append([]string{k.Address, string(key.AppKey)}, key.MayCall...) {
		data = append(binary.AppendUvarint(data, uint64(len(text))), text...)
	}
	return data
}

// decode undoes encode. The ticket then refers to data.
func (k *ticket) decode(data []byte) error {
	r := ticketReader{rest: data}
	k.Version, k.Session, k.Order = int(r.number()), r.number(), loginOrder{r.number(), r.number()}
	k.Window, k.Features = int(r.number()), uint32(r.number())
	flags := r.number()
	plan := &k.Heartbeats
	plan.Interval, k.MaxPayload = time.Duration(r.number()), int(r.number())
	plan.Paced, plan.MayIdle, plan.Instance = flags&flagPaced != 0, flags&flagMayIdle != 0, flags&flagInstance != 0
	k.Key = &credential{Expires: int64(r.number()), List: flags&flagList != 0}
	entries := r.number()
	k.Address, k.Key.AppKey = string(r.text()), r.text()
	if flags&flagNarrowed != 0 {
		k.Key.MayCall = []string{}
		for ; entries > 0 && !r.failed; entries-- {
			k.Key.MayCall = append(k.Key.MayCall, string(r.text()))
		}
	}
	if r.failed {
		return errors.New("the ticket is cut short")
	}
	return nil
}

// A ticketReader takes fields from the front of an encoded ticket.
type ticketReader struct {
	rest   []byte
	failed bool // a field was missing
}

func (r *ticketReader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.failed = true
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *ticketReader) text() []byte {
	length := r.number()
	if length > uint64(len(r.rest)) {
		r.failed = true
		return nil
	}
	text := r.rest[:length]
	r.rest = r.rest[length:]
	return text
}
