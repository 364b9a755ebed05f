package fsm

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/fields"
)

// A crowd makes thousands of logins a second, which every node decodes and keeps in its
// log. So the body of a group is not JSON, but fields: the Term, the time At, the number
// of commands, and then for each one of these tags and its own fields.
const (
	tagLogin = iota + 1
	tagLogout
	tagLeave
)

func encodeGroup(c Command) ([]byte, error) {
	if len(c.Group) > MaxGroup {
		return nil, refuse(CodeLimit, "the group has %d commands; the limit is %d", len(c.Group), MaxGroup)
	}
	data := fields.AppendNumbers([]byte{FormatVersion, kindGroup}, c.Term, encodeTime(c.At), uint64(len(c.Group)))
	for _, member := range c.Group {
		switch {
		case member.Login != nil:
			data = appendLogin(fields.AppendNumbers(data, tagLogin), member.Login)
		case member.EndSessions != nil && member.EndSessions.Reason == ReasonLogout:
			ids := member.EndSessions.IDs
			data = fields.AppendNumbers(fields.AppendNumbers(data, tagLogout, uint64(len(ids))), ids...)
		case member.Leave != nil:
			leave := member.Leave
			data = fields.AppendNumbers(data, tagLeave, leave.ID, uint64(leave.Before), uint64(len(leave.Unconfirmed)))
			data = fields.AppendNumbers(data, leave.Unconfirmed...)
		default:
			return nil, refuse(CodeBadRequest, "only logins and logouts can be in a group")
		}
	}
	return data, checkSize(len(data))
}

func appendLogin(data []byte, c *Login) []byte {
	s := &c.Session
	data = fields.AppendNumbers(data, c.Evict, uint64(c.MaxSessions), s.ID, uint64(s.AppID), uint64(s.Sn),
		uint64(s.Heartbeat), uint64(s.Grace), encodeTime(s.Started), fields.Flags(s.Several, s.CallOnly, s.Standby))
	data = fields.AppendTexts(data, s.Endpoint, s.Token, s.Name, s.SDK, s.Address)
	data = fields.AppendNumbers(data, uint64(len(s.Services)))
	for _, offer := range s.Services {
		data = fields.AppendNumbers(fields.AppendTexts(data, offer.Name), uint64(offer.ID), fields.Flags(offer.Idempotent))
	}
	data = fields.AppendNumbers(data, uint64(s.SlowStart), uint64(len(s.Labels)))
	for _, name := range slices.Sorted(maps.Keys(s.Labels)) {
		data = fields.AppendTexts(data, name, s.Labels[name])
	}
	return data
}

func decodeGroup(body []byte) (Command, error) {
	r := &fields.Reader{Rest: body}
	c := Command{Term: r.Number(), At: decodeTime(r.Number())}
	count := r.Count()
	c.Group = make([]Command, min(count, MaxGroup))
	for i := range c.Group {
		switch r.Number() {
		case tagLogin:
			c.Group[i].Login = readLogin(r)
		case tagLogout:
			c.Group[i].EndSessions = &EndSessions{IDs: readIDs(r), Reason: ReasonLogout}
		case tagLeave:
			c.Group[i].Leave = &Leave{ID: r.Number(), Before: uint32(r.Number()), Unconfirmed: readIDs(r)}
		default:
			r.Failed = true
		}
	}
	if r.Failed || len(r.Rest) > 0 || count > MaxGroup {
		return Command{}, fmt.Errorf("command is %w: it is not a group of logins and logouts", ErrDamaged)
	}
	return c, nil
}

func readLogin(r *fields.Reader) *Login {
	// A snapshot could not hold a text that is not UTF-8.
	text := func() string { return strings.ToValidUTF8(string(r.Bytes()), "\ufffd") }
	c := &Login{Evict: r.Number(), MaxSessions: int(r.Number())}
	s := &c.Session
	s.ID, s.AppID, s.Sn = r.Number(), uint16(r.Number()), uint8(r.Number())
	s.Heartbeat, s.Grace, s.Started = time.Duration(r.Number()), time.Duration(r.Number()), decodeTime(r.Number())
	r.Flags(&s.Several, &s.CallOnly, &s.Standby)
	s.Endpoint, s.Token, s.Name, s.SDK, s.Address = text(), text(), text(), text(), text()
	for range r.Count() {
		offer := Offer{Name: text(), ID: int16(r.Number())}
		r.Flags(&offer.Idempotent)
		s.Services = append(s.Services, offer)
	}
	s.SlowStart = time.Duration(r.Number())
	for range r.Count() {
		if s.Labels == nil {
			s.Labels = map[string]string{}
		}
		name := text()
		s.Labels[name] = text()
	}
	return c
}

func readIDs(r *fields.Reader) (ids []uint64) {
	for range r.Count() {
		ids = append(ids, r.Number())
	}
	return ids
}

// encodeTime gives Unix nanoseconds, or 0 for the zero time.
func encodeTime(t time.Time) uint64 {
	if t.IsZero() {
		return 0
	}
	return uint64(t.UnixNano())
}

func decodeTime(n uint64) time.Time {
	if n == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(n)).UTC()
}
