package router

import (
	"errors"
	"time"

	"github.com/soe-router/soe/internal/fields"
)

func (k *ticket) encode() []byte {
	plan, key := k.Heartbeats, k.Key
	data := fields.AppendNumbers(make([]byte, 0, 96), // most fit
		uint64(k.Version), k.Session, k.Order[0], k.Order[1], uint64(k.Window), uint64(k.Features), uint64(k.MaxPayload),
		uint64(plan.Interval), uint64(key.Expires), fields.Flags(plan.Paced, plan.MayIdle, plan.Instance, key.List, key.MayCall != nil))
	data = fields.AppendTexts(data, k.Address, string(key.AppKey))
	return fields.AppendTexts(fields.AppendNumbers(data, uint64(len(key.MayCall))), key.MayCall...)
}

// decode undoes encode, and ignores any further fields. The ticket then refers to data.
func (k *ticket) decode(data []byte) error {
	r, plan, key := fields.Reader{Rest: data}, &k.Heartbeats, new(credential)
	k.Version, k.Session, k.Order = int(r.Number()), r.Number(), loginOrder{r.Number(), r.Number()}
	k.Window, k.Features, k.MaxPayload = int(r.Number()), uint32(r.Number()), int(r.Number())
	plan.Interval, key.Expires = time.Duration(r.Number()), int64(r.Number())
	var narrowed bool // an empty MayCall allows nothing, whereas none allows all
	r.Flags(&plan.Paced, &plan.MayIdle, &plan.Instance, &key.List, &narrowed)
	k.Address, key.AppKey, k.Key = string(r.Bytes()), r.Bytes(), key
	if narrowed {
		key.MayCall = []string{}
	}
	for range r.Count() {
		key.MayCall = append(key.MayCall, string(r.Bytes()))
	}
	if r.Failed {
		return errors.New("the ticket is cut short")
	}
	return nil
}
