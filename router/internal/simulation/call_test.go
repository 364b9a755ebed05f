package simulation

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

// A call is one that a client made, with all that came of it.
type call struct {
	calls.Call
	name                     string
	caller                   *client
	shortDeadline, cancelled bool
	runs                     []*run
	done                     bool
	refusedByProvider        bool       // because the provider's cache was full
	answered                 *run       // the run whose answer the caller got
	interrupted              bool       // whether a run stopped early
	end                      *streamEnd // the caller's end, if the call opens or offers a stream
	largeAnswer              bool       // whether its runs take the stream that it offers

	version string // that it selects, if any

	term         int      // the newest when it was made
	afterRenewal bool     // whether its caller's key had been narrowed by then
	wasOffline   bool     // whether the endpoint that it names was offline then
	notRunAt     []string // the endpoints at which a broadcast's results say that it did not run
}

// A run is one execution of a handler. Its start and end are serial numbers.
type run struct {
	by         *client
	session    uint64
	start, end int
	answer     []byte
	stream     *streamEnd // that it has accepted
}

func (k *call) String() string { return k.name }

// idempotent reports whether the call may run twice.
func (k *call) idempotent() bool { return k.Service == idempotentService && k.Stream == nil }

// burst makes a few calls of one client's, most often one that serves nothing.
func (w *world) burst() {
	anyone := w.chance(0.1)
	c := w.anyClient(func(c *client) bool { return c.id != 0 && !c.leaving && (anyone || c.offers == nil) })
	if c == nil {
		return
	}
	for range 1 + w.IntN(4) {
		c.call()
	}
	c.work()
}

// call starts one call with properties drawn from the plan.
func (c *client) call() {
	w := c.w
	k := &call{name: fmt.Sprint("#", len(w.calls)), caller: c, term: len(w.leaders), afterRenewal: c.renewed, shortDeadline: w.chance(w.ShortDeadline)}
	w.calls = append(w.calls, k)
	k.Call = calls.Call{
		App: firstTarget + uint16(w.IntN(w.Targets)), Service: plainService, Owner: k,
		Payload: []byte(k.name + " " + strings.Repeat(".", pick(w, 0, 10, 40))), Deadline: w.now + longTimeout,
	}
	if w.chance(w.Idempotent) {
		k.Service = idempotentService
	}
	if w.chance(w.Keyed) {
		k.Key = []byte{'a' + byte(w.IntN(w.Keys))}
	}
	if w.chance(w.Waiting) {
		k.Flags = wire.FlagWait
	}
	switch {
	case w.Endpoints > 0 && !c.noStreams && w.chance(w.Named):
		c.nameEndpoint(k)
	case w.chance(w.Pinned):
		// A deposed leader rightly does not find an instance that joined after its time.
		known := func(p *client) bool { return p.instance != 0 && (p.initial || !w.RoutersOnly) }
		if p := w.anyClient(func(p *client) bool { return known(p) && p.serves(k.App, k.Service) }); p != nil {
			k.Sn = p.instance
			// That number may be gone for good, and the call would wait for it.
			// So would a provider that shuts down with a call to itself, or to another that does.
			k.shortDeadline = k.shortDeadline || !w.RoutersOnly && (k.Key != nil || k.Flags != 0 || c.offers != nil)
		}
	case w.Steered && w.chance(w.Selecting):
		c.selectVersion(k)
	}
	mayStream := w.Streams > 0 && !c.noStreams && !k.isBroadcast()
	if mayStream && w.chance(w.Streams) {
		c.openStream(k)
	} else if mayStream && w.chance(w.Streams) {
		k.largeAnswer = w.chance(0.8)
		c.offerStream(k)
	}
	if k.shortDeadline {
		k.Deadline = w.now + ms + w.spread(2*w.Span)
	}
	if w.chance(w.Cancelled) {
		w.after(w.spread(w.Span), func() {
			k.cancelled = !k.done
			c.Caller.Cancel(&k.Call, wire.CodeCanceled, "given up")
			c.work()
		})
	}
	w.log(c, "calls %v: app=%d endpoint=%q sn=%d idempotent=%v key=%q wait=%v timeout=%v stream=%v",
		k, k.App, k.Endpoint, k.Sn, k.Service == idempotentService, k.Key, k.Flags != 0, k.Deadline-w.now, k.Stream != nil)
	c.Caller.Start(&k.Call)
}

// callWith finds a call by its payload, which starts with its name, or has that as the
// first bytes of a stream.
func (w *world) callWith(payload []byte) *call {
	if payload[0] != '#' {
		payload = payload[wire.OpeningSize:]
	}
	name, _, _ := bytes.Cut(payload[1:], []byte(" "))
	number, _ := strconv.Atoi(string(name))
	return w.calls[number]
}

// trackRefusals notes which calls a provider refuses as overloaded.
func (c *client) trackRefusals(f wire.Frame) {
	h := f.Header()
	if c.w.MaxRecords == 0 || h.IsControl() || h.Kind == wire.KindStream {
		return
	}
	e, _ := f.Envelope()
	id := wire.CallID{Caller: e.Caller, Slot: e.Slot, MessageID: h.MessageID}
	if isRequest(h) && e.Caller != 0 {
		c.given[id] = c.w.callWith(e.Payload)
	} else if k := c.given[id]; k != nil && h.Kind == wire.KindError && bytes.Contains(e.Payload, []byte(wire.CodeOverloaded)) {
		k.refusedByProvider = true
	}
}

// run starts the handler, which answers with the names of the call and the run.
func (c *client) run(t *calls.Task) {
	w := c.w
	k := w.callWith(t.Payload)
	r := &run{by: c, session: c.id, start: w.nextSerial(), answer: fmt.Appendf(nil, "%s run %d", t.Payload, len(k.runs))}
	k.runs, t.Owner = append(k.runs, r), r
	w.log(c, "STARTS %v", k)
	c.running++
	if k.refusedByProvider {
		w.reach("a provider ran a call that it had refused")
	}
	w.started(k, c, t)
	if k.Stream != nil {
		c.acceptStream(k, t, r) // its segments overtake the answer
	}
	if w.now < c.brokenUntil {
		w.after(0, func() { c.finish(t, &wire.Error{Code: wire.CodeHandler, MaybeRan: true}) })
	}
	w.after(w.spread(w.Work), func() { c.finish(t, nil) })
}

// interrupt stops some handlers early. The others take no notice.
func (c *client) interrupt(t *calls.Task) {
	c.w.reach("a handler was interrupted")
	if c.w.chance(0.5) {
		c.w.after(0, func() { c.finish(t, &wire.Error{Code: wire.CodeCanceled, MaybeRan: true}) })
	}
}

func (c *client) finish(t *calls.Task, failure *wire.Error) {
	r := t.Owner.(*run)
	if c.dead || r.end != 0 {
		return
	}
	if failure == nil {
		goesOn := c.answerWithStream(t, r)
		if goesOn {
			c.work()
			return
		}
	}
	c.w.log(c, "ENDS %q", r.answer)
	r.end = c.w.nextSerial()
	c.running--
	if e := r.stream; e != nil && failure != nil && !e.closed {
		e.open.interrupted = true
		e.close(failure)
	}
	c.Provider.Finish(c.w.now, t, r.answer, failure)
	c.work()
}
