package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/plural"
)

// A slowFlag is --slow. Alone it selects the calls that the leader has marked as slow, and
// with a duration those that took at least so long.
type slowFlag struct{ filter *admin.CallFilter }

func (slowFlag) Type() string   { return "duration" }
func (slowFlag) String() string { return "" }

func (f slowFlag) Set(text string) error {
	var least durationValue
	if err := least.Set(text); err == nil {
		f.filter.Slow, f.filter.MinMicros = false, time.Duration(least).Microseconds()
		return nil
	}
	if text != "true" && text != "false" {
		return errors.New("use it alone, or with a duration such as 500ms")
	}
	f.filter.Slow = text == "true"
	return nil
}

func (c *cli) callsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "calls",
		Short: "List or follow recent calls, and explain one",
		Long: `List the latest calls that the leader keeps, oldest first, or follow calls as they end.
It keeps the failed, slow and resent ones, and a sample of the others. It never keeps a
payload. With --follow and -o json, each call is one line.`,
		Example: `  soe calls --app billing --failed
  soe calls --follow --slow=500ms
  soe calls --id 4503599627370496-17`,
	}
	var filter admin.CallFilter
	var limit int
	flags := cmd.Flags()
	f := adminFlags(flags)
	follow := flags.BoolP("follow", "f", false, "go on with each call as it ends, until Ctrl-C")
	flags.StringVar(&filter.App, "app", "", "only calls to the app with this `name`, or to NAME@APP; SOE_APP is not read")
	flags.StringVar(&filter.Caller, "caller", "", "only calls from the app with this `name`, or from NAME@APP")
	flags.StringVar(&filter.Service, "service", "", "only calls to the service with this `name`")
	countVar(flags, &filter.Instance, "instance", 0, 1, math.MaxUint8, "only calls that this instance had")
	flags.BoolVar(&filter.Failed, "failed", false, "only calls that failed")
	flags.StringVar(&filter.Outcome, "outcome", "", "only calls that ended with this `code`, or with ok")
	flags.VarPF(slowFlag{&filter}, "slow", "", "only slow calls; --slow=2s for those that took so long").NoOptDefVal = "true"
	flags.StringVar(&filter.ID, "id", "", "explain the call with this `id`, from its error or its handler")
	flags.StringVar(&filter.Trace, "trace", "", "only calls with this trace `id`, or with that of this traceparent header")
	countVar(flags, &limit, "limit", 50, 1, 20_000, "how many of the latest calls to list")
	commandLineOnly(flags, "follow", "app", "caller", "service", "instance", "failed", "outcome", "slow", "id", "trace", "limit")

	cmd.Args = func(cmd *cobra.Command, args []string) error {
		// In "--slow 2s", pflag takes the duration for an argument.
		if len(args) == 1 && filter.Slow {
			return flags.Set("slow", args[0])
		}
		return argCount(0, 0)(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if flags.Changed("id") && filter.ID == "" {
			return usagef("--id is empty")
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
		if *follow {
			return c.followCalls(cmd.Context(), cluster, filter, limit)
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
		defer cancel()
		return c.listCalls(ctx, cluster, filter, limit)
	}
	return cmd
}

func (c *cli) listCalls(ctx context.Context, cluster *admin.Client, filter admin.CallFilter, limit int) error {
	page, err := cluster.Calls(ctx, filter, limit)
	switch {
	case err != nil:
		return err
	case len(page.Calls) == 0 && filter.ID != "":
		return hintError{
			client.Errorf(client.ErrNotFound, "%s, the leader, has no record of the call %s", page.Leader, filter.ID),
			"It may not have ended, or have ended under another leader, or be a quick success that was not sampled. An --access-log has them all.",
		}
	}
	err = c.print(page.Calls, func(t *table) {
		if filter.ID != "" {
			explainCalls(t, page.Calls)
			return
		}
		t.row("TIME", "ID", "KIND", "CALLER", "TARGET", "INSTANCE", "REQUEST", "ANSWER", "QUEUE", "HANDLER", "RESENT", "OUTCOME")
		for _, r := range page.Calls {
			t.row(r.Time.Local().Format(clockTime), r.ID, r.Kind, callerOf(r), targetOf(r), instanceOf(r), byteCount(r.RequestBytes), byteCount(r.AnswerBytes),
				microseconds(r.QueueMicros), microseconds(r.HandlerMicros), r.Resent, r.Outcome)
		}
	})
	if page.Omitted > 0 {
		c.notef("The leader also has %s. Raise --limit, or narrow the list.", plural.Count(int(page.Omitted), "earlier call"))
	}
	return err
}

// explainCalls shows each record at length. A call has several if its answer was lost, and it was resent.
func explainCalls(t *table, records []admin.CallRecord) {
	for i, r := range records {
		if i > 0 {
			t.row()
		}
		t.row("Call:", r.ID)
		t.row("Kind:", r.Kind)
		t.row("Ended:", r.Time.Local().Format("2006-01-02 "+clockTime)+", at "+r.Node)
		t.row("Caller:", callerOf(r))
		t.row("Target:", targetOf(r))
		if r.Session == 0 {
			t.row("Instance:", "none had it")
		} else {
			t.row("Instance:", fmt.Sprintf("%s, session %d", instanceOf(r), r.Session))
		}
		if r.FailedBy == "" {
			t.row("Outcome:", r.Outcome)
		} else {
			t.row("Outcome:", r.Outcome+", from the "+r.FailedBy)
		}
		if r.Reason != "" {
			t.row("Reason:", r.Reason)
		}
		if r.Attempt > 0 {
			t.row("Message:", fmt.Sprintf("%d, attempt %d", r.MessageID, r.Attempt))
		}
		t.row("Request:", byteCount(r.RequestBytes))
		t.row("Answer:", byteCount(r.AnswerBytes))
		t.row("Queue:", microseconds(r.QueueMicros))
		t.row("Handler:", microseconds(r.HandlerMicros))
		t.row("Resent:", r.Resent)
		t.row("Trace:", r.TraceID)
	}
}

func (c *cli) followCalls(ctx context.Context, cluster *admin.Client, filter admin.CallFilter, past int) error {
	leader := ""
	for page, err := range cluster.FollowCalls(ctx, filter, past) {
		if err != nil {
			return err
		}
		if page.Omitted > 0 && leader != "" {
			c.notef("Left out %s, which came too fast. A filter narrows them.", plural.Count(int(page.Omitted), "call"))
		}
		if page.Leader != leader {
			if leader != "" {
				c.notef("The last calls at %s may be missing. An --access-log has them.", leader)
			}
			leader = page.Leader
			c.notef("Following the calls at %s, the leader.", leader)
		}
		for _, r := range page.Calls {
			if err := c.printLine(r, callLine(r)); err != nil {
				return err
			}
		}
	}
	return nil
}

// callLine describes a call in one line, for a list that has no end and so no columns.
func callLine(r admin.CallRecord) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s  %s  %s -> %s  %s  id=%s instance=%s request=%dB answer=%dB queue=%v handler=%v resent=%t",
		r.Time.Local().Format(clockTime), r.Kind, callerOf(r), targetOf(r), r.Outcome, r.ID, instanceOf(r), r.RequestBytes, r.AnswerBytes,
		microseconds(r.QueueMicros), microseconds(r.HandlerMicros), r.Resent)
	if r.Attempt > 0 {
		fmt.Fprintf(&b, " message=%d attempt=%d", r.MessageID, r.Attempt)
	}
	if r.TraceID != "" {
		b.WriteString(" trace=" + r.TraceID)
	}
	if r.Reason != "" {
		b.WriteString(": " + r.Reason)
	}
	return b.String()
}

func callerOf(r admin.CallRecord) string {
	if r.CallerInstance == 0 {
		return r.Caller
	}
	return fmt.Sprintf("%s#%d", r.Caller, r.CallerInstance)
}

func targetOf(r admin.CallRecord) string {
	return names.JoinAddress(r.Endpoint, r.App) + "/" + r.Service
}

// instanceOf names who had the call: an instance by its number, or an endpoint.
func instanceOf(r admin.CallRecord) string {
	switch {
	case r.Session == 0:
		return "-"
	case r.Instance == 0:
		return r.Endpoint
	}
	return strconv.Itoa(int(r.Instance))
}

func byteCount(n int) string { return strconv.Itoa(n) + " B" }

func microseconds(n int64) time.Duration { return roundDuration(time.Duration(n) * time.Microsecond) }
