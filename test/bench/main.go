// Bench compares SOE with NATS, with a bare byte relay and with other tunnels, on Linux.
//
// Every trial starts a fresh server, provider and caller as separate
// processes, and the systems take turns within each round, so that a change in
// the machine's speed affects them alike.
//
// A shape is one kind of load, and a trial measures one shape on one system.
// Run it with -h for the shapes and the flags.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// options holds the flags, which parseFlags describes.
type options struct {
	shapes   []shape
	rounds   int
	duration time.Duration
	soak     time.Duration
	nodes    int
	soe      string // the path of the soe binary
	soeArgs  []string
	out      string
	profile  bool

	// clients has the command line of the clients in each language other than Go. The function run builds them.
	clients map[language][]string
}

func main() {
	if job := os.Getenv(jobVariable); job != "" {
		os.Exit(childMain(job))
	}
	opts, err := parseFlags(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, opts, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (options, error) {
	var o options
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	shapeNames := flags.String("shapes", "targets,extras", "shapes or suites to run, separated by commas")
	systemNames := flags.String("systems", strings.Join(allSystems, ","), "systems to run, where the shape has them; soe-conn is SOE with --netpoll=false")
	flags.IntVar(&o.rounds, "rounds", 12, "trials of each shape and system; a ratio needs 6 for its interval")
	flags.DurationVar(&o.duration, "duration", 700*time.Millisecond, "measured time of a trial, after its warm-up")
	flags.DurationVar(&o.soak, "soak", 10*time.Minute, "length of the soak, which runs once")
	flags.IntVar(&o.nodes, "nodes", 1, "SOE nodes; the relayed shape has at least 3")
	flags.StringVar(&o.soe, "soe", "", "soe binary to measure (default: build ./cmd/soe)")
	soeArgs := flags.String("soe-args", "", "more flags for soe server, separated by spaces")
	flags.StringVar(&o.out, "out", "results", "folder for results.md, results.json, chart.svg and profiles")
	flags.BoolVar(&o.profile, "profile", false, "write CPU profiles of the caller and the provider")
	flags.Usage = func() {
		fmt.Fprintln(flags.Output(), "Usage: go run . [flags]\n\nFlags:")
		flags.PrintDefaults()
		fmt.Fprintln(flags.Output(), "\nSuites and their shapes:")
		for _, s := range allShapes() {
			fmt.Fprintf(flags.Output(), "  %-8s %-14s %s\n", s.Suite, s.Name, s.Title)
		}
	}
	_ = flags.Parse(args) // it exits on an error
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; pick shapes with -shapes", flags.Arg(0))
	case o.rounds < 1 || o.nodes < 1 || o.duration <= 0 || o.soak <= 0:
		return o, errors.New("-rounds, -nodes, -duration and -soak must be above zero")
	}
	o.soeArgs = strings.Fields(*soeArgs)
	var err error
	o.shapes, err = pickShapes(strings.Split(*shapeNames, ","), strings.Split(*systemNames, ","))
	return o, err
}

// run runs the trials and writes the results. It reports what it has measured
// even if trials fail or it is interrupted.
func run(ctx context.Context, o options, stdout, progress io.Writer) error {
	if runtime.GOOS != "linux" {
		return errors.New("only Linux is supported, for its accounting of other processes")
	}
	scratch, err := os.MkdirTemp("", "soe-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := os.MkdirAll(o.out, 0o755); err != nil {
		return err
	}
	needsSOE := slices.ContainsFunc(o.shapes, func(s shape) bool {
		return slices.Contains(s.Systems, sysSOE) || slices.Contains(s.Systems, sysSOEConn)
	})
	if needsSOE && o.soe == "" {
		fmt.Fprintln(progress, "building soe")
		o.soe, err = buildSOE(ctx, scratch)
		if err != nil {
			return err
		}
	}

	o.clients = map[language][]string{}
	for _, s := range o.shapes {
		if s.Language != "" && o.clients[s.Language] == nil {
			fmt.Fprintln(progress, "building the clients in", s.Language)
			o.clients[s.Language], err = s.Language.buildClients(ctx, scratch)
			if err != nil {
				return err
			}
		}
	}

	res := newResults(o)
	for _, t := range plan(o) {
		t.dir = filepath.Join(scratch, t.name())
		sample, err := t.run(ctx)
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			res.Failures = append(res.Failures, fmt.Sprintf("%s: %v", t.name(), err))
			fmt.Fprintf(progress, "%-28s FAILED: %v\n", t.name(), err)
			continue
		}
		sample.Round = t.round
		res.add(t.shape, t.system, sample)
		fmt.Fprintf(progress, "%-28s %s\n", t.name(), sample)
	}

	tables := res.markdown()
	fmt.Fprint(stdout, tables)
	data, err := json.MarshalIndent(res, "", "  ")
	if err != nil {
		return err
	}
	for name, text := range map[string]string{"results.md": tables, "results.json": string(data) + "\n", "chart.svg": res.chart()} {
		if err := os.WriteFile(filepath.Join(o.out, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	if folder, err := filepath.Abs(o.out); err == nil {
		fmt.Fprintln(progress, "The results are in", folder)
	}
	if len(res.Failures) > 0 {
		return fmt.Errorf("failed trials: %d", len(res.Failures))
	}
	return ctx.Err()
}

// plan returns the trials in order. A different system goes first in each round.
func plan(o options) []*trial {
	var trials []*trial
	for round := range o.rounds {
		for _, s := range o.shapes {
			if s.MaxRounds > 0 && round >= s.MaxRounds {
				continue
			}
			for i := range s.Systems {
				system := s.Systems[(i+round)%len(s.Systems)]
				trials = append(trials, &trial{options: o, shape: s, system: system, round: round + 1})
			}
		}
	}
	return trials
}
