package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/bench"
	"github.com/soe-router/soe/cmd/soe/internal/dev"
	"github.com/soe-router/soe/internal/plural"
)

func (c *cli) benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure calls per second and latency",
		Long: `Measure calls per second and latency, with callers and an echo provider in this
process. Each caller makes its next call when its last is answered.

With neither --seeds nor --admin-key it starts a server of its own. Otherwise it
loads your cluster, through two temporary apps that it removes again.`,
		Example: `  soe bench
  soe bench --callers 1 --duration 10s`,
		Args: argCount(0, 0),
	}
	flags := cmd.Flags()
	f := adminFlags(flags)
	flags.Lookup("timeout").Usage = "give up on a login or a call after this long"
	options := bench.Options{Size: 128}
	countVar(flags, &options.Callers, "callers", 256, 1, 100_000, "calls in flight")
	countVar(flags, &options.Connections, "connections", 4, 1, 20_000, "connections that the callers share")
	countVar(flags, &options.Providers, "providers", 1, 1, 255, "instances of the provider")
	flags.Var((*size)(&options.Size), "size", "bytes in each payload and answer")
	durationVar(flags, &options.Duration, "duration", 5*time.Second, "how long to measure")
	durationVar(flags, &options.Warmup, "warmup", time.Second, "how long to run before measuring")
	netpoll := flags.Bool("netpoll", true, "its own server uses netpoll")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		switch {
		case options.Duration == 0:
			return usagef("--duration must be more than 0")
		case options.Size > maxBody:
			return usagef("--size is over the limit of %d bytes", maxBody)
		}
		options.Connections = min(options.Connections, options.Callers)
		if f.key == "" && !flags.Changed("seeds") {
			c.notef("Starting a server of its own. To measure a cluster, pass --seeds and --admin-key.")
			local, startErr := dev.Start(cmd.Context(), dev.Options{
				Nodes: 1, AnyPorts: true, RestartAfter: time.Second, Logf: c.notef,
				ServerArgs: []string{"--netpoll=" + strconv.FormatBool(*netpoll)},
			})
			if startErr != nil {
				return startErr
			}
			defer func() { err = errors.Join(err, local.Close()) }()
			f.seeds, f.key, f.tls = local.Seeds(), local.AdminKey, tlsFiles{}
		}
		cfg, err := f.adminConfig(cmd)
		if err != nil {
			return err
		}
		return c.bench(cmd.Context(), f, cfg, options)
	}
	return cmd
}

// bench logs in, runs the benchmark and prints its result. It fails if any call did.
func (c *cli) bench(ctx context.Context, f *connFlags, cfg admin.Config, options bench.Options) error {
	cluster, err := loginWithTimeout(ctx, c, f, admin.Dial, cfg)
	if err != nil {
		return err
	}
	defer cluster.Close()
	show, erase := c.progress()
	show("Warming up")
	options.Progress = func(r bench.Result) {
		show("%v of %v: %.0f calls/s", r.Elapsed.Truncate(time.Second), options.Duration, r.Rate())
	}
	result, err := bench.Run(ctx, cluster, cfg, options)
	erase()
	if result.Calls+result.Errors == 0 {
		err = errors.Join(err, ctx.Err())
		if err == nil {
			err = errors.New("no call was answered within --duration")
		}
		return err
	}
	if result.Errors > 0 {
		err = errors.Join(fmt.Errorf("%d calls failed, the first with %s", result.Errors, result.FirstError.Error()), err)
	}
	return errors.Join(err, c.printBench(options, result))
}

func (c *cli) printBench(o bench.Options, r bench.Result) error {
	micros := func(d time.Duration) float64 { return math.Round(float64(d)/100) / 10 }
	return c.print(struct {
		bench.Options
		Seconds float64            `json:"seconds"`
		Calls   uint64             `json:"calls"`
		Errors  uint64             `json:"errors"`
		Rate    float64            `json:"calls_per_second"`
		Latency map[string]float64 `json:"latency_us"`
	}{o, r.Elapsed.Seconds(), r.Calls, r.Errors, math.Round(r.Rate()), map[string]float64{
		"p50": micros(r.P50), "p90": micros(r.P90), "p99": micros(r.P99), "p999": micros(r.P999), "max": micros(r.Max),
	}}, func(t *table) {
		t.row(fmt.Sprintf("%s on %s, %s, %s, %v", plural.Count(o.Callers, "caller"), plural.Count(o.Connections, "connection"),
			plural.Count(o.Providers, "provider"), plural.Count(o.Size, "byte"), roundDuration(r.Elapsed)))
		t.row()
		t.row("CALLS/S", "P50", "P90", "P99", "P99.9", "MAX", "CALLS", "ERRORS")
		t.row(fmt.Sprintf("%.0f", r.Rate()), r.P50, r.P90, r.P99, r.P999, r.Max, r.Calls, r.Errors)
	})
}
