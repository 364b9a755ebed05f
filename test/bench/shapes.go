package main

import (
	"fmt"
	"slices"
	"time"
)

// An operation is what a shape counts.
type operation string

const (
	opCall  operation = "call"
	opKeyed operation = "keyed"
	opSend  operation = "send"
	opPost  operation = "post"
	opLogin operation = "login"
	opBulk  operation = "bulk" // a block that is written to one stream
	opHTTP  operation = "http"
	opIdle  operation = "idle" // no operation: the shape measures its idle connections
)

// A shape is one kind of load. Each of its InFlight callers starts the next operation
// when the last has ended.
type shape struct {
	Suite, Name, Title string
	Systems            []string

	Language  language      // of the caller and the provider
	WarmUp    time.Duration // how long the load runs before it is measured
	MaxRounds int           // for a shape whose trials are long; zero is no limit

	Op       operation
	Conns    int
	InFlight int  // over all connections
	Size     int  // of the request and of the answer
	Reuse    bool // SOE's clients have AnswerInto and BorrowPayload; those of NATS have nothing of the kind

	Delays []time.Duration // one provider each; zero echoes at once
	Window int             // calls that a provider takes at once; zero is the default

	Apps    int // registered and never called
	Idle    int // connections that make one call and then stay
	TLS     bool
	Relayed bool // the callers can reach only a follower
	Churn   bool // other clients connect and disconnect, and memory is sampled

	Tunnel      bool // the caller and the provider know nothing of the system between them
	Link        link
	Upload      bool // a bulk stream shares the callers' connection
	Unread      int  // streams on that connection, whose ends both write and never read
	IdleStreams bool // Idle counts streams on one connection

	Base string // in the growth suite, the name of the same shape at a tenth of the scale
}

// fewRounds is the least number of rounds that gives a confidence interval.
const fewRounds = 6

func allShapes() []shape {
	soe, products := []string{sysSOE}, []string{sysSOE, sysNATS}
	busy := shape{Systems: callSystems, WarmUp: 300 * time.Millisecond, Op: opCall, Conns: 4, InFlight: 256, Size: 128, Delays: []time.Duration{0}}
	var shapes []shape
	add := func(suite, name, title string, change func(*shape)) {
		s := busy
		s.Suite, s.Name, s.Title = suite, name, title
		change(&s)
		shapes = append(shapes, s)
	}

	add("targets", "throughput", "256 in flight on 4 connections, 128 B", func(*shape) {})
	add("targets", "latency", "1 in flight, 128 B", func(s *shape) { s.Conns, s.InFlight = 1, 1 })
	add("targets", "connections", "1,000 connections, 1 in flight each", func(s *shape) { s.Conns, s.InFlight, s.Window = 1000, 1000, 1000 })
	add("targets", "large", "256 in flight, 16 KiB", func(s *shape) { s.Size = 16 << 10 })
	add("targets", "large-reused", "256 in flight, 16 KiB, SOE reusing its buffers", func(s *shape) { s.Systems, s.Size, s.Reuse = products, 16<<10, true })
	add("targets", "uneven", "providers of 1, 1 and 20 ms, 8 at a time each, 24 callers", func(s *shape) {
		s.Systems, s.InFlight, s.Window = products, 24, 8
		s.Delays = []time.Duration{time.Millisecond, time.Millisecond, 20 * time.Millisecond}
	})
	add("targets", "idle", "10,000 idle connections", func(s *shape) { s.Systems, s.Op, s.Idle, s.MaxRounds = products, opIdle, 10_000, 1 })

	add("extras", "send", "one-way Send on 4 connections, 128 B", func(s *shape) { s.Systems, s.Op, s.InFlight = soe, opSend, 4 })
	add("extras", "keyed", "256 in flight, each caller with a key", func(s *shape) { s.Systems, s.Op = soe, opKeyed })
	add("extras", "relayed", "256 in flight through a follower, 3 nodes", func(s *shape) { s.Systems, s.Relayed = soe, true })
	add("extras", "tls", "256 in flight over TLS, 128 B", func(s *shape) { s.Systems, s.TLS = products, true })
	add("extras", "tls-latency", "1 in flight over TLS, 128 B", func(s *shape) { s.Systems, s.TLS, s.Conns, s.InFlight = products, true, 1, 1 })
	add("extras", "logins", "login and logout, 64 at a time", func(s *shape) { s.Systems, s.Op, s.InFlight = soe, opLogin, 64 })

	add("clients", "java", "Java, 256 in flight on 1 connection, 128 B", func(s *shape) {
		s.Systems, s.Language, s.Conns, s.WarmUp = products, java, 1, 6*time.Second // for the JIT compiler
		s.MaxRounds = fewRounds
	})
	add("clients", "python", "Python, 256 in flight on 1 connection, 128 B", func(s *shape) {
		s.Systems, s.Language, s.Conns, s.WarmUp = products, python, 1, time.Second
	})

	posts := func(name, title string, inFlight, size int) {
		add("mailbox", name, title, func(s *shape) {
			s.Systems, s.Op, s.Delays = []string{sysSOE, sysStreamSync, sysStream}, opPost, nil
			s.Conns, s.InFlight, s.Size = min(s.Conns, inFlight), inFlight, size
			if inFlight > 1 {
				s.WarmUp = 2 * time.Second // until the nodes also move messages from their logs to their mailboxes
				s.MaxRounds = fewRounds
			}
		})
	}
	posts("post", "256 posts in flight, 128 B, 3 nodes", 256, 128)
	posts("post-1k", "256 posts in flight, 1 KiB, 3 nodes", 256, 1<<10)
	posts("post-one", "1 post in flight, 128 B, 3 nodes", 1, 128)

	single := func(name, title string, change func(*shape)) {
		add("streams", name, title, func(s *shape) {
			s.Systems, s.Conns, s.InFlight = soe, 1, 1
			change(s)
		})
	}
	single("bulk", "one TCP connection, bulk", func(s *shape) { s.Systems, s.Tunnel, s.Op = []string{sysSOE, sysSocat}, true, opBulk })
	single("bulk-tls", "one TCP connection, bulk, encrypted", func(s *shape) {
		s.Systems, s.Tunnel, s.Op, s.TLS = []string{sysSOE, sysOpenSSH}, true, opBulk, true
	})
	single("round-trip", "one TCP connection, round trips of 64 B", func(s *shape) {
		s.Systems, s.Tunnel, s.Size = []string{sysSOE, sysSocat, sysOpenSSH}, true, 64
	})
	single("http", "HTTP requests of 128 B, 64 at once", func(s *shape) {
		s.Systems, s.Tunnel, s.Op, s.InFlight = []string{sysSOE, sysProxy}, true, opHTTP, 64
	})
	single("far", "one stream with a round trip of 60 ms", func(s *shape) {
		s.Op, s.Link, s.WarmUp = opBulk, link{RoundTrip: 60 * time.Millisecond}, time.Second // for its window to grow
	})
	single("beside-bulk", "1 call in flight beside a bulk stream, at 100 Mbit/s", func(s *shape) { s.Upload, s.Link = true, link{Megabits: 100} })
	single("idle-streams", "10,000 idle streams", func(s *shape) { s.Op, s.Idle, s.IdleStreams, s.MaxRounds = opIdle, 10_000, true, 3 })
	single("unread-1", "64 calls in flight beside 1 unread stream", func(s *shape) { s.InFlight, s.Unread = 64, 1 })
	single("unread-1000", "64 calls in flight beside 1,000 unread streams", func(s *shape) { s.InFlight, s.Unread = 64, 1000 })

	// grow adds a shape at its usual scale and at ten times that.
	grow := func(name, title string, usual int, set func(*shape, int)) {
		base := ""
		for _, n := range []int{usual, 10 * usual} {
			full := fmt.Sprintf("%s-%d", name, n)
			add("growth", full, fmt.Sprintf(title, formatThousands(float64(n))), func(s *shape) {
				s.Systems, s.Base, s.MaxRounds = soe, base, fewRounds
				set(s, n)
			})
			base = full
		}
	}
	grow("apps", "256 in flight beside %s apps", 500, func(s *shape, n int) { s.Apps = n })
	grow("idle", "256 in flight beside %s idle connections", 1500, func(s *shape, n int) { s.Idle = n })
	grow("queued", "%s in flight on 20 connections, window 64", 1000, func(s *shape, n int) { s.Conns, s.InFlight, s.Window = 20, n, 64 })
	grow("instances", "256 in flight to %s instances", 25, func(s *shape, n int) {
		s.Systems, s.Delays, s.MaxRounds = products, make([]time.Duration, n), 0
	})

	add("soak", "churn", "16 in flight while clients come and go", func(s *shape) { s.Systems, s.InFlight, s.Churn, s.MaxRounds = soe, 16, true, 1 })
	return shapes
}

// pickShapes returns the named shapes and suites, each with those of its systems that are named.
func pickShapes(names, systems []string) ([]shape, error) {
	all := allShapes()
	for _, name := range names {
		if !slices.ContainsFunc(all, func(s shape) bool { return s.Name == name || s.Suite == name }) {
			return nil, fmt.Errorf("no shape or suite is called %q; -h lists them", name)
		}
	}
	for _, name := range systems {
		if !slices.Contains(allSystems, name) {
			return nil, fmt.Errorf("no system is called %q; use %v", name, allSystems)
		}
	}
	var picked []shape
	for _, s := range all {
		s.Systems = slices.DeleteFunc(slices.Clone(s.Systems), func(name string) bool { return !slices.Contains(systems, name) })
		if len(s.Systems) > 0 && (slices.Contains(names, s.Name) || slices.Contains(names, s.Suite)) {
			picked = append(picked, s)
		}
	}
	if len(picked) == 0 {
		return nil, fmt.Errorf("none of %v runs on %v", names, systems)
	}
	return picked, nil
}

// A target is a bound for one of SOE's metrics, or for its ratio to another
// system's.
type target struct {
	shape    string
	metric   metric
	bound    float64
	atMost   bool   // the bound is a maximum, not a minimum
	absolute bool   // the bound is for the value itself, not for a ratio
	peer     string // the system to compare with, if not core NATS
}

var targets = []target{
	{shape: "throughput", metric: rate, bound: 4},
	{shape: "throughput", metric: serverCPU, bound: 1.0 / 3, atMost: true},
	{shape: "latency", metric: p50, bound: 0.65, atMost: true},
	{shape: "tls", metric: rate, bound: 3},
	{shape: "tls-latency", metric: p50, bound: 0.85, atMost: true},
	{shape: "connections", metric: rate, bound: 2},
	{shape: "large", metric: rate, bound: 1.6},
	{shape: "large-reused", metric: rate, bound: 1.6},
	{shape: "instances-250", metric: rate, bound: 1.8},
	{shape: "uneven", metric: rate, bound: 5},
	{shape: "java", metric: rate, bound: 1.5},
	{shape: "python", metric: rate, bound: 1.5},
	{shape: "post", metric: rate, bound: 1.5, peer: sysStreamSync},
	{shape: "post-1k", metric: rate, bound: 1.6, peer: sysStreamSync},
	{shape: "post-one", metric: rate, bound: 1.1, peer: sysStreamSync},
	{shape: "idle", metric: idleMemory, bound: 8, atMost: true, absolute: true},
	{shape: "idle", metric: idleCPU, bound: 2, atMost: true, absolute: true},
	{shape: "bulk", metric: megabytes, bound: 0.6, peer: sysSocat},
	{shape: "bulk-tls", metric: megabytes, bound: 1.2, peer: sysOpenSSH},
	{shape: "round-trip", metric: p50, bound: 1.25, atMost: true, peer: sysSocat},
	{shape: "http", metric: rate, bound: 0.8, peer: sysProxy},
	{shape: "far", metric: megabytes, bound: 50, absolute: true},
	{shape: "beside-bulk", metric: p99, bound: 20_000, atMost: true, absolute: true},
	{shape: "idle-streams", metric: idleMemory, bound: 1, atMost: true, absolute: true},
}
