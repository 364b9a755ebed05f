//go:build linux

// Command conformance checks that clients keep the rules of docs/protocol.md. It drives
// each through a small program, against clusters of real processes. docs/conformance.md
// says how to write that program, and how to read the report.
package main

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/test/rig"
)

const usage = `Usage: go run ./test/conformance [flags] DRIVER...

A DRIVER is a shell command that starts a driver, or "go" for that of the Go client.
`

func main() { os.Exit(rig.Main(func() int { return run(os.Args[1:], os.Stdout, os.Stderr) })) }

// run returns the exit code: 1 if a check has failed or a driver has passed none, and 2 for a wrong command line.
func run(args []string, stdout, stderr io.Writer) int {
	flags := flag.NewFlagSet("conformance", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprint(stderr, usage)
		flags.PrintDefaults()
	}
	filter := flags.String("run", "", "run only the checks whose names match this `regexp`")
	timeout := flags.Duration("timeout", 30*time.Second, "how long to wait for a driver to be ready, and for each thing that a client must do")
	seed := flags.Uint64("seed", rand.Uint64N(1e6), "the seed of the run under load")
	binary := flags.String("soe", "", "the soe `program` of the nodes; the default is built from this tree")
	if flags.Parse(args) != nil {
		return 2
	}
	if flags.NArg() == 0 {
		flags.Usage()
		return 2
	}
	if slices.ContainsFunc(flags.Args(), func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		fmt.Fprintln(stderr, "flags must come before the drivers")
		return 2
	}
	if *timeout <= 0 {
		fmt.Fprintln(stderr, "-timeout must be above 0")
		return 2
	}
	pattern, err := regexp.Compile(*filter)
	if err != nil {
		fmt.Fprintln(stderr, "-run:", err)
		return 2
	}
	rows := selectRows(pattern)
	if len(rows) == 0 {
		fmt.Fprintf(stderr, "-run: no check's name matches %q\n", *filter)
		return 2
	}

	passed := false
	completed := rig.RunStandalone(stderr, func(t rig.T) {
		s := newSuite(t, *binary, *seed, func(string) time.Duration { return *timeout })
		var drivers []*driver
		for _, command := range flags.Args() {
			fmt.Fprintf(stderr, "starting the driver %q\n", command)
			drivers = append(drivers, s.startDriver(command, *timeout))
		}
		p := newProgress(stdout, len(rows)*len(drivers))
		var results [][]result
		p.countDuring(stderr, func() { results = s.run(rows, drivers, p) })
		passed = report(stdout, rows, drivers, results)
	})
	if !completed || !passed {
		return 1
	}
	return 0
}
