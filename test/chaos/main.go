//go:build linux

// Command chaos breaks a cluster of real processes under load, for as long as
// asked. It prints what each fault did to calls, draws a timeline, and exits
// with 1 if a promise was broken. docs/testing.md describes it.
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/soe-router/soe/test/faults"
	"github.com/soe-router/soe/test/rig"
)

// These run only when they are named.
const massReconnect, soak = "mass-reconnect", "soak"

type plan struct {
	duration         time.Duration
	seed             uint64
	names            []string
	picture          string
	callers, clients int
	tls              bool
}

func main() {
	var p plan
	known := faultNames()
	flag.DurationVar(&p.duration, "duration", 2*time.Minute, "how long to go on; each fault runs at least once")
	flag.Uint64Var(&p.seed, "seed", 0, "decides the order, the victims and the moments (default: random)")
	names := flag.String("faults", "", "any of "+strings.Join(known, ", ")+" (default: all but the last two)")
	flag.StringVar(&p.picture, "picture", "chaos.svg", "the `file` for the timeline")
	flag.IntVar(&p.callers, "callers", 0, "busy callers (default: 32, and 512 for the soak)")
	flag.IntVar(&p.clients, "clients", 10_000, "idle clients in "+massReconnect)
	flag.BoolVar(&p.tls, "tls", false, "connect the clients over TLS")
	flag.Parse()
	p.names = strings.FieldsFunc(*names, func(r rune) bool { return r == ',' || r == ' ' })
	for _, name := range p.names {
		if !slices.Contains(known, name) {
			usage("there is no fault %q; there are %s", name, strings.Join(known, ", "))
		}
	}
	if flag.NArg() > 0 || p.callers < 0 || p.clients < 1 {
		usage("it takes only flags, and its counts must be positive; see -h")
	}
	if p.seed == 0 {
		p.seed = 1 + rand.Uint64N(1_000_000)
	}
	os.Exit(faults.Main(p.run))
}

func usage(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "chaos: "+format+"\n", args...)
	os.Exit(2)
}

func faultNames() (names []string) {
	for _, f := range faults.All() {
		names = append(names, f.Name)
	}
	return append(names, massReconnect, soak)
}

func (p plan) run() int {
	// The first Ctrl-C ends the run after the fault under way, and the second at once.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	chosen := slices.DeleteFunc(faults.All(), func(f faults.Fault) bool { return len(p.names) > 0 && !slices.Contains(p.names, f.Name) })
	passed := true
	if len(chosen) > 0 {
		passed = try(func(t rig.T) { p.inject(ctx, t, chosen) })
	}
	if slices.Contains(p.names, massReconnect) && ctx.Err() == nil {
		passed = try(func(t rig.T) { p.reconnect(ctx, t) }) && passed
	}
	if slices.Contains(p.names, soak) && ctx.Err() == nil {
		passed = try(func(t rig.T) { p.soak(ctx, t) }) && passed
	}
	if !passed {
		fmt.Printf("FAILED with seed %d\n", p.seed)
		return 1
	}
	return 0
}
