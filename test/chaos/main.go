//go:build linux

// Command chaos breaks a cluster of real processes under load, for as long as
// asked. It prints what each fault did to calls and streams, draws a timeline, and
// exits with 1 if a guarantee was violated. docs/internals/testing.md describes it.
package main

import (
	"cmp"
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

// These scenarios and the fleetScenarios are not faults, and run only when -faults names them.
const massLogin, massReconnect, soak = "mass-login", "mass-reconnect", "soak"

// options are the values of the flags.
type options struct {
	duration         time.Duration
	times            int
	seed             uint64
	names            []string
	picture          string
	callers, clients int
	tls, busy, quick bool
	freeze           bool
	crowdProgram     string
}

func main() {
	var o options
	known := faultNames()
	flag.DurationVar(&o.duration, "duration", 2*time.Minute, "how long to go on; each fault runs at least once")
	flag.IntVar(&o.times, "times", 0, "run each fault this often, in place of -duration")
	flag.BoolVar(&o.quick, "quick", false, "post nothing, so that nodes restart sooner, and compare their states only at the end")
	flag.Uint64Var(&o.seed, "seed", 0, "decides the order, the victims and the moments (default: random)")
	names := flag.String("faults", "", "any of "+strings.Join(known, ", ")+" (default: all before "+massLogin+")")
	flag.StringVar(&o.picture, "picture", "chaos.svg", "the `file` for the timeline")
	flag.IntVar(&o.callers, "callers", 0, "busy callers (default: 32, and 512 for the soak)")
	flag.IntVar(&o.clients, "clients", 0, "the size of a crowd (default: 15000 in "+massLogin+", 10000 in "+massReconnect+fleetSizes()+")")
	flag.BoolVar(&o.busy, "busy", false, "make every client of a crowd serve and call without a pause")
	flag.BoolVar(&o.freeze, "freeze", false, "freeze the leader in "+massReconnect+", instead of killing it")
	flag.StringVar(&o.crowdProgram, "crowd", "", "another build of test/crowd, such as a release's `program`")
	flag.BoolVar(&o.tls, "tls", false, "connect the clients over TLS")
	flag.Parse()
	o.names = strings.FieldsFunc(*names, func(r rune) bool { return r == ',' || r == ' ' })
	for _, name := range o.names {
		if !slices.Contains(known, name) {
			usage("there is no fault %q; there are %s", name, strings.Join(known, ", "))
		}
	}
	if flag.NArg() > 0 || o.callers < 0 || o.clients < 0 || o.times < 0 {
		usage("it takes only flags, and its counts must be positive; see -h")
	}
	if o.seed == 0 {
		o.seed = 1 + rand.Uint64N(1_000_000)
	}
	os.Exit(faults.Main(o.run))
}

// usage reports a mistake in the flags and exits.
func usage(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "chaos: "+format+"\n", args...)
	os.Exit(2)
}

func faultNames() (names []string) {
	for _, f := range faults.All() {
		names = append(names, f.Name)
	}
	names = append(names, massLogin, massReconnect)
	for _, s := range fleetScenarios {
		names = append(names, s.name)
	}
	return append(names, soak)
}

// run runs the chosen scenarios and returns the exit code.
func (o options) run() int {
	// The first Ctrl-C ends the run after the fault under way, and the second at once.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	chosen := slices.DeleteFunc(faults.All(), func(f faults.Fault) bool { return len(o.names) > 0 && !slices.Contains(o.names, f.Name) })
	passed := true
	if len(chosen) > 0 {
		passed = rig.RunStandalone(os.Stderr, func(t rig.T) { o.inject(ctx, t, chosen) })
	}
	if slices.Contains(o.names, massLogin) && ctx.Err() == nil {
		crowd := faults.CrowdOptions{Size: cmp.Or(o.clients, 15_000), Providers: o.busy}
		passed = rig.RunStandalone(os.Stderr, func(t rig.T) { o.gather(t, crowd) }) && passed
	}
	if slices.Contains(o.names, massReconnect) && ctx.Err() == nil {
		passed = rig.RunStandalone(os.Stderr, func(t rig.T) { o.reconnect(ctx, t) }) && passed
	}
	for _, s := range fleetScenarios {
		if slices.Contains(o.names, s.name) && ctx.Err() == nil {
			passed = rig.RunStandalone(os.Stderr, func(t rig.T) { s.run(t, o.start(t, false), cmp.Or(o.clients, s.size)) }) && passed
		}
	}
	if slices.Contains(o.names, soak) && ctx.Err() == nil {
		passed = rig.RunStandalone(os.Stderr, func(t rig.T) { o.soak(ctx, t) }) && passed
	}
	if !passed {
		fmt.Printf("FAILED with seed %d\n", o.seed)
		return 1
	}
	return 0
}
