package cli

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/verify"
)

// findingsPerTick is the most findings that are printed at each update, so that a flood
// of them does not fill the terminal.
const findingsPerTick = 10

func (c *cli) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that no call is lost, repeated or reordered while you break the cluster",
		Long: `Run callers, and providers that record every run, against your cluster while you
kill, freeze or restart its nodes. It reports each call that is lost, repeated,
reordered or wrongly answered, and each gap in which no call succeeded. It checks
messages that are posted to a mailbox in the same way. It also checks every byte
of five streams, in both directions, unless the leader's release has no streams.
Calls and one stream between endpoints are checked too, if the cluster has them.

It runs until Ctrl-C or --duration, removes its two temporary apps, and exits
with 1 if anything was lost, repeated, reordered or wrong. A gap is no failure.`,
		Example: `  soe verify --seeds soe-0:7420,soe-1:7420,soe-2:7420
  soe verify --duration 5m --pause 10ms -o json`,
		Args: argCount(0, 0),
	}
	flags := cmd.Flags()
	f := adminFlags(flags)
	flags.Lookup("timeout").Usage = "give up on logging in after this long"
	var options verify.Options
	var duration time.Duration
	durationVar(flags, &duration, "duration", 0, "how long to run (default: until Ctrl-C)")
	countVar(flags, &options.Callers, "callers", 32, 1, 4000, "callers, of which some send bursts with an order key")
	countVar(flags, &options.Providers, "providers", 3, 1, 255, "instances of the provider")
	countVar(flags, &options.Endpoints, "endpoints", 3, 0, 1000, "endpoints to call, each from an endpoint of its own")
	durationVar(flags, &options.Pause, "pause", 0, "how long a caller rests between calls and between reads of a stream, to lighten the load")
	durationVar(flags, &options.Deadline, "deadline", time.Minute, "each call's deadline; a longer outage loses calls and streams")
	durationVar(flags, &options.MinGap, "min-gap", 100*time.Millisecond, "the shortest gap to list")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case options.Deadline == 0 || options.Deadline > time.Hour:
			return usagef("--deadline must be more than 0 and at most 1h")
		case options.MinGap <= options.Pause:
			return usagef("--min-gap (%v) must be more than --pause (%v)", options.MinGap, options.Pause)
		}
		cfg, err := f.adminConfig(cmd)
		if err != nil {
			return err
		}
		cluster, err := loginWithTimeout(cmd.Context(), c, f, admin.Dial, cfg)
		if err != nil {
			return err
		}
		defer cluster.Close()
		findings := make(chan verify.Finding, findingsPerTick)
		options.OnFinding = func(finding verify.Finding) {
			select {
			case findings <- finding:
			default: // The report still counts it.
			}
		}
		startCtx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
		defer cancel()
		load, err := verify.Start(startCtx, cluster, cfg, options)
		if err != nil {
			return err
		}
		c.notef("%s and %s are at work. Break the cluster now; Ctrl-C ends the check.",
			plural.Count(options.Callers, "caller"), plural.Count(options.Providers, "provider"))
		return c.verify(cmd.Context(), cluster, load, findings, duration)
	}
	return cmd
}

// verify lets the load run until ctx ends or duration has passed, and then prints its
// report.
func (c *cli) verify(ctx context.Context, cluster *admin.Client, load *verify.Load, findings <-chan verify.Finding, duration time.Duration) error {
	stopped := make(chan struct{})
	var logger sync.WaitGroup
	logger.Go(func() { c.logProgress(cluster, load, findings, stopped) })
	var end <-chan time.Time
	if duration > 0 {
		end = time.After(duration)
	}
	select {
	case <-ctx.Done():
	case <-end:
	}
	notice := time.AfterFunc(2*time.Second, func() {
		c.notef("Waiting for the cluster, to finish the last calls and remove the temporary apps.")
	})
	report, err := load.Stop(c.ForceStop)
	notice.Stop()
	close(stopped)
	logger.Wait()

	if report.EndpointCalls == 0 && report.EndpointError != nil {
		c.notef("Calls to endpoints were not checked: %v", report.EndpointError)
	}
	printErr := c.printVerified(report)
	if report.Violations() > 0 {
		// err is quoted and not wrapped, so that its code cannot replace the violation's exit code.
		violation := fmt.Sprintf("the check failed; first, %s", report.Findings[0].Detail)
		if err != nil {
			violation += "\n" + err.Error()
		}
		return errors.New(violation)
	}
	return errors.Join(err, printErr)
}

// logProgress prints findings and changes of leader as they happen, until stopped is
// closed.
func (c *cli) logProgress(cluster *admin.Client, load *verify.Load, findings <-chan verify.Finding, stopped <-chan struct{}) {
	show, erase := c.progress()
	defer erase()
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	var term uint64
	saidUnsupported := false
	for started, last := time.Now(), false; !last; {
		select {
		case <-ticker.C:
		case <-stopped:
			last = true
		}
		erase()
		for range len(findings) {
			f := <-findings
			c.notef("%s  %-9s  %s", f.At.Format(clockTime), f.Kind, f.Detail)
		}
		if status := cluster.Conn().Status(); status.Term != term {
			term = status.Term
			c.notef("%s  %-9s  %s, in term %d", time.Now().Format(clockTime), "leader", status.Leader, term)
		}
		n := load.Counts()
		if n.UnsupportedStreams > 0 && !saidUnsupported {
			saidUnsupported = true
			c.notef("%s  %-9s  %s", time.Now().Format(clockTime), "streams", "not checked while a release without streams leads")
		}
		show("%v: %d calls, %d messages, %d streams, %d lost, %d repeated, %d reordered, %d wrong",
			time.Since(started).Truncate(time.Second), n.Calls, n.Messages, n.Streams, n.Lost, n.Repeated, n.Reordered, n.Wrong)
	}
}

func (c *cli) printVerified(r verify.Report) error {
	type gap struct {
		Start time.Time `json:"start"`
		MS    int64     `json:"ms"`
	}
	gaps := []gap{}
	for _, f := range r.Gaps {
		gaps = append(gaps, gap{f.At.Add(-f.Length), f.Length.Milliseconds()})
	}
	return c.print(struct {
		OK      bool    `json:"ok"`
		Seconds float64 `json:"seconds"`
		verify.Counts
		LongestGap   int64            `json:"longest_gap_ms"`
		LongestStall int64            `json:"longest_stall_ms"`
		GapCount     int              `json:"gap_count"`
		Gaps         []gap            `json:"gaps"`
		Violations   []verify.Finding `json:"violations"`
	}{r.Violations() == 0, r.Elapsed.Seconds(), r.Counts, r.LongestGap.Milliseconds(), r.LongestStall.Milliseconds(), r.GapCount, gaps, append([]verify.Finding{}, r.Findings...)},
		func(t *table) {
			if len(gaps) > 0 {
				t.row("GAP AT", "LENGTH")
				for i, g := range gaps {
					t.row(g.Start.Format(clockTime), r.Gaps[i].Length)
				}
				t.row()
			}
			if r.EndpointCalls > 0 {
				t.row("CALLS TO ENDPOINTS")
				t.row(r.EndpointCalls)
				t.row()
			}
			// The totals stay on the last line, where scripts look for them.
			if r.StreamBytes > 0 || r.LostStreams > 0 {
				t.row("STREAMS", "BYTES CHECKED", "LOST STREAMS", "LONGEST STALL")
				t.row(r.Streams, r.StreamBytes, r.LostStreams, r.LongestStall)
				t.row()
			}
			t.row("TIME", "CALLS", "MESSAGES", "LOST", "REPEATED", "REORDERED", "WRONG", "GAPS", "LONGEST GAP")
			t.row(r.Elapsed, r.Calls, r.Messages, r.Lost, r.Repeated, r.Reordered, r.Wrong, r.GapCount, r.LongestGap)
		})
}
