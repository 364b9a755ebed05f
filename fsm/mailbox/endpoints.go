package mailbox

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// The messages that wait for an app's endpoints share one stored queue, and the parked
// ones are with the app's own. An index tells them apart. It has these keys:
//
//	Name 0x00                      the endpoint's backlog
//	Name 0x00 Service(2) Seq(8)    one of its messages, with the service Parked if it is parked
//	0x01 At(8) Seq(8)              a waiting message, by the time of its fallback
//	0x02 Name @ App                the backlog of all that an endpoint has posted to this mailbox
//	0x03 ...                       the parked messages that hold back their keys (hold.go)
//
// No name has a byte below '!'. The index follows from the records, so it is neither
// hashed nor exported, and an import builds it anew.
const (
	fallbackPrefix = "\x01"
	posterPrefix   = "\x02"
	firstName      = "!"
	// indexService takes the place of a service in the index's name in the storage.
	indexService int16 = -2
)

const (
	// MaxEndpointLimits is how many of an app's endpoints can have limits of their own.
	MaxEndpointLimits = 4096
	// LongBacklog is the number of waiting messages from which [State.LongBacklogs] has
	// an endpoint. It is part of the format.
	LongBacklog = 10_000
	// maxReleased is how many released leases an app's endpoints keep. Beyond it, the failures
	// of a message are forgotten when its endpoint leaves. It is part of the format.
	maxReleased = 8192
)

// defaultEndpointLimits are part of the format too. The other limits are the app's.
var defaultEndpointLimits = Limits{Messages: 50_000, Bytes: 64 << 20}

// endpointTables is the part of the tables that is about one app's endpoints. It does
// not grow with the number of endpoints whose messages only wait.
type endpointTables struct {
	// Count is the number of endpoints that have a waiting or a parked message. Bytes is
	// the size of all those messages, and Parked counts the parked ones.
	Count  int64 `json:"count"`
	Bytes  int64 `json:"bytes"`
	Parked int64 `json:"parked"`
	// HeldKeys is the endpoints' share of the mailbox's.
	HeldKeys int64 `json:"held_keys,omitempty"`
	// Defaults and Limits have what an admin has set for all endpoints and for
	// single ones, and 0 for the rest. Revision counts their changes.
	Defaults Limits            `json:"defaults"`
	Limits   map[string]Limits `json:"limits"`
	Revision uint64            `json:"revision"`
	// Leases has each endpoint's leases, by the number of the record.
	Leases map[string]map[uint64]Lease `json:"leases"`
	// Released counts those of them that are released.
	Released int `json:"released"`
	// Services and Fallbacks count the waiting messages by their service and their fallback.
	Services  map[int16]int64   `json:"services"`
	Fallbacks map[QueueID]int64 `json:"fallbacks"`
	// Long counts the waiting messages of the endpoints that have LongBacklog or more.
	Long map[string]int64 `json:"long"`

	index index
}

// ensureEndpoints returns the box's endpointTables, which it makes at first use.
func (b *box) ensureEndpoints() *endpointTables {
	if b.Endpoints == nil {
		b.Endpoints = &endpointTables{
			Limits: map[string]Limits{}, Leases: map[string]map[uint64]Lease{},
			Services: map[int16]int64{}, Fallbacks: map[QueueID]int64{}, Long: map[string]int64{},
		}
		b.Endpoints.init(b)
	}
	return b.Endpoints
}

func (e *endpointTables) init(b *box) {
	e.index = index{name: b.storageName(indexService), changes: newChanges()}
}

func (e *endpointTables) hasNil() bool {
	for _, leases := range e.Leases {
		if leases == nil {
			return true
		}
	}
	return e.Limits == nil || e.Leases == nil || e.Services == nil || e.Fallbacks == nil || e.Long == nil
}

// endpointLimits returns the limits that hold for an endpoint. With the empty name they
// are those of an endpoint that has none of its own.
func (b *box) endpointLimits(name string) Limits {
	limits := b.Limits
	limits.update(defaultEndpointLimits)
	if e := b.Endpoints; e != nil {
		limits.update(e.Defaults)
		limits.update(e.Limits[name])
	}
	return limits
}

// setLimits applies a command of AppendEndpoint.
func (e *endpointTables) setLimits(name string, to Limits, reset bool) {
	limits, known := e.Limits[name]
	if name == "" {
		limits = e.Defaults
	}
	if reset {
		limits = Limits{}
	}
	limits.update(to)
	e.Revision++
	switch {
	case name == "":
		e.Defaults = limits
	case limits == Limits{}:
		delete(e.Limits, name)
	case known || len(e.Limits) < MaxEndpointLimits:
		e.Limits[name] = limits
	}
}

// count updates the tables after a message has joined a queue, if sign is 1, or left it,
// if sign is -1. after is its endpoint's backlog by then.
func (e *endpointTables) count(m *Message, parked bool, sign int64, after backlog) {
	if n := after.messages(); n == 0 || n == 1 && sign == 1 {
		e.Count += sign
	}
	e.Bytes += sign * int64(m.Size())
	if parked {
		e.Parked += sign
		return
	}
	addCount(e.Services, m.Service, sign)
	if m.Fallback != 0 {
		addCount(e.Fallbacks, m.Fallback, sign)
	}
	if waiting := after.messages() - after.parked(); waiting >= LongBacklog {
		e.Long[string(m.Endpoint)] = waiting
	} else {
		delete(e.Long, string(m.Endpoint))
	}
}

// addCount changes a count in a map that has no count of 0.
func addCount[K comparable](counts map[K]int64, key K, n int64) {
	counts[key] += n
	if counts[key] == 0 {
		delete(counts, key)
	}
}

// A backlog counts the messages for or from one endpoint. In the index it is a CRC(4) and then
// varints: the bytes, and the service and the count of each queue.
type backlog struct {
	bytes  int64
	queues []serviceCount // those with messages, in order of service, so the parked one is first
}

type serviceCount struct {
	service int16
	count   int64
}

func (b backlog) messages() (n int64) {
	for _, q := range b.queues {
		n += q.count
	}
	return n
}

func (b backlog) parked() int64 {
	if len(b.queues) > 0 && b.queues[0].service == Parked {
		return b.queues[0].count
	}
	return 0
}

func (b *backlog) add(service int16, messages, bytes int64) {
	i, found := slices.BinarySearchFunc(b.queues, service, func(q serviceCount, s int16) int { return cmp.Compare(q.service, s) })
	if !found {
		b.queues = slices.Insert(b.queues, i, serviceCount{service: service})
	}
	b.bytes += bytes
	b.queues[i].count += messages
	if b.queues[i].count == 0 {
		b.queues = slices.Delete(b.queues, i, i+1)
	}
}

// marshal returns nil for a backlog without messages.
func (b backlog) marshal() []byte {
	if len(b.queues) == 0 {
		return nil
	}
	data := binary.AppendUvarint(make([]byte, 4, 16), uint64(b.bytes))
	for _, q := range b.queues {
		data = binary.AppendUvarint(binary.AppendUvarint(data, uint64(q.service)), uint64(q.count))
	}
	be.PutUint32(data, crc32.Checksum(data[4:], castagnoli))
	return data
}

func unmarshalBacklog(data []byte) (b backlog, err error) {
	if data == nil {
		return b, nil
	}
	if len(data) < 4 || be.Uint32(data) != crc32.Checksum(data[4:], castagnoli) {
		return b, damaged("an endpoint's backlog does not match its checksum")
	}
	data = data[4:]
	next := func() int64 {
		n, size := binary.Uvarint(data)
		data = data[min(max(size, 1), len(data)):]
		return int64(n)
	}
	b.bytes = next()
	for len(data) > 0 {
		b.queues = append(b.queues, serviceCount{int16(next()), next()})
	}
	return b, nil
}

func backlogKey(name string) string { return name + "\x00" }

// queuePrefix starts the keys of an endpoint's messages for one service, or Parked.
func queuePrefix(name string, service int16) string {
	return backlogKey(name) + string(be.AppendUint16(nil, uint16(service)))
}

func keyWithSeq(prefix string, seq uint64) string { return prefix + string(be.AppendUint64(nil, seq)) }

// seqOfKey undoes keyWithSeq.
func seqOfKey(key string) uint64 { return be.Uint64([]byte(key[len(key)-8:])) }

func fallbackKey(at int64, seq uint64) string {
	return keyWithSeq(keyWithSeq(fallbackPrefix, uint64(at)), seq)
}

// posterKey returns the key of what the endpoint has posted that m is from.
func posterKey(m *Message) string {
	return posterPrefix + string(m.FromEndpoint) + "@" + string(m.From)
}

// indexed reports whether the index may have keys for the message.
func (m *Message) indexed() bool { return len(m.Endpoint)+len(m.FromEndpoint) > 0 || m.Place != 0 }

func (e *endpointTables) backlog(r *reader, key string) (backlog, error) {
	return unmarshalBacklog(e.index.get(r, key))
}

// addToBacklog counts a message of this size in the backlog with this key if sign is 1, and takes it off
// if sign is -1. It returns the new backlog, and the change in unwritten bytes.
func (e *endpointTables) addToBacklog(r *reader, key string, service int16, sign int64, size int) (after backlog, unwritten int, err error) {
	after, err = e.backlog(r, key)
	if err != nil {
		return after, 0, err
	}
	existed := len(after.queues) > 0
	after.add(service, sign, sign*int64(size))
	return after, e.index.set(key, after.marshal(), existed), nil
}

// updateIndex adds a message to the index if sign is 1, and removes it if sign is -1. It
// returns the new backlog of the endpoint that it is for, and the changes in the number of
// held keys and in unwritten bytes.
func (e *endpointTables) updateIndex(r *reader, m *Message, seq uint64, parked bool, sign int64) (after backlog, heldKeys int64, unwritten int, err error) {
	after, unwritten, err = e.indexForEndpoints(r, m, seq, parked, sign)
	if err != nil || !parked || m.Place == 0 {
		return after, 0, unwritten, err
	}
	heldKeys, more, err := e.indexHolder(r, m, sign)
	return after, heldKeys, unwritten + more, err
}

// indexForEndpoints is the part of updateIndex for the endpoints that a message is for and from.
func (e *endpointTables) indexForEndpoints(r *reader, m *Message, seq uint64, parked bool, sign int64) (after backlog, unwritten int, err error) {
	name, service := string(m.Endpoint), m.Service
	if parked {
		service = Parked
	}
	if len(m.FromEndpoint) > 0 {
		_, unwritten, err = e.addToBacklog(r, posterKey(m), service, sign, m.Size())
	}
	if err != nil || name == "" {
		return after, unwritten, err
	}
	after, more, err := e.addToBacklog(r, backlogKey(name), service, sign, m.Size())
	if err != nil {
		return after, 0, err
	}
	unwritten += more

	var value []byte
	if sign > 0 {
		value = []byte{}
	}
	unwritten += e.index.set(keyWithSeq(queuePrefix(name, service), seq), value, sign < 0)
	if m.Fallback != 0 && !parked {
		unwritten += e.index.set(fallbackKey(m.FallbackAt(), seq), value, sign < 0)
	}
	return after, unwritten, nil
}

// validName reports whether an endpoint's name can be a key of the index and of JSON.
func validName(name []byte) bool {
	return len(name) <= 255 && !slices.ContainsFunc(name, func(c byte) bool { return c < '!' || c > '~' })
}
