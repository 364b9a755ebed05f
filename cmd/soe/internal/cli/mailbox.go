package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/plural"
)

// releasedAttempts is how often a leader of the first release, which does not say, tries a message.
const releasedAttempts = 3

var mailboxHints = hints{client.ErrNotFound: `"soe mailbox list" shows the mailboxes and the services that messages wait for.`}

func (c *cli) mailboxCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mailbox",
		Short: "Look after the messages that wait for apps and endpoints",
		Long: `Look after the messages that wait for apps and endpoints. APP is an app's whole
mailbox, NAME@APP one endpoint's queue in it, and '*@APP' those of all its endpoints.`,
	}
	cmd.AddCommand(c.mailboxList(), c.mailboxPeek(), c.mailboxRetry(), c.mailboxPurge(), c.mailboxSet())
	return cmd
}

func (c *cli) mailboxList() *cobra.Command {
	cmd := &cobra.Command{Use: "list [APP | NAME@APP | '*@APP']", Short: "List the mailboxes, or the queues of an app's endpoints, and any alert", Args: argCount(0, 1)}
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, args []string) error {
		mailboxes, err := readMailboxes(cmd.Context(), cluster, optional(args, 0, ""))
		if err != nil {
			return appHints.add(err)
		}
		alerts, err := cluster.Alerts(cmd.Context())
		for _, a := range alerts {
			c.notef("Alert for %s: %s.", a.App, a.Message)
		}
		c.noteHeldKeys(mailboxes...)
		if err != nil {
			return err
		}
		return c.print(mailboxes, func(t *table) {
			t.row("APP", "ONLINE", "WAITING", "PARKED", "SIZE", "FULL", "OLDEST", "DELIVERED", "WAITING FOR")
			for _, m := range mailboxes {
				var services []string
				for _, s := range m.Services {
					services = append(services, s.Name)
				}
				full := max(100*(m.Waiting+m.Parked)/m.Limits.MaxMessages, 100*m.Bytes/m.Limits.MaxBytes)
				var delivered any = m.Delivered
				if endpoint, _ := names.SplitAddress(m.App); endpoint != "" {
					delivered = "" // it is counted only for the whole mailbox
				}
				t.row(m.App, describeOnline(m), m.Waiting, m.Parked, formatSize(m.Bytes), fmt.Sprint(full, "%"), ageText(m.Oldest), delivered, services)
			}
		})
	})
}

// noteHeldKeys tells of the first few mailboxes in which parked messages hold back keys.
func (c *cli) noteHeldKeys(mailboxes ...admin.Mailbox) {
	const shown = 10
	holding := slices.DeleteFunc(slices.Clone(mailboxes), func(m admin.Mailbox) bool { return m.HeldKeys == 0 })
	for _, m := range holding[:min(len(holding), shown)] {
		c.notef(`Parked messages of %s hold back %s until they are retried or purged. "soe mailbox peek --parked" shows why.`,
			m.App, plural.Count(m.HeldKeys, "key"))
	}
	if len(holding) > shown {
		c.notef("So do those of %d more.", len(holding)-shown)
	}
}

// describeState says why a message is parked or waits, and what it holds back or is held by.
func describeState(m admin.Message) string {
	switch {
	case m.Running:
		return "a handler is running it"
	case !m.NextAttempt.IsZero():
		return "next attempt in " + max(time.Until(m.NextAttempt), 0).Round(time.Second).String()
	case m.HoldsKey:
		return m.Reason + " (holds its key)"
	case m.HeldBy != 0:
		return fmt.Sprintf("held by parked message %d", m.HeldBy)
	}
	return m.Reason
}

// describeOnline says who can take a mailbox's messages. An app of endpoints need not have an instance.
func describeOnline(m admin.Mailbox) string {
	if !m.Online && m.EndpointsOnline > 0 {
		return "endpoints"
	}
	return cellText(m.Online)
}

// readMailboxes returns the mailbox with the address, the queue of each endpoint for
// "*@APP", or the mailboxes of all apps for an empty address.
func readMailboxes(ctx context.Context, cluster *admin.Client, address string) ([]admin.Mailbox, error) {
	endpoint, app := names.SplitAddress(address)
	if address == "" {
		return cluster.Mailboxes(ctx)
	}
	if endpoint != names.AllEndpoints {
		mailbox, err := cluster.Mailbox(ctx, address)
		return []admin.Mailbox{mailbox}, err
	}
	for queues, after := []admin.Mailbox{}, ""; ; {
		page, more, err := cluster.EndpointMailboxes(ctx, app, after, 0)
		queues = append(queues, page...)
		if err != nil || !more || len(page) == 0 {
			return queues, err
		}
		after, _ = names.SplitAddress(page[len(page)-1].App)
	}
}

// ageText formats the time that has passed since a moment, or returns "" for the zero
// time.
func ageText(since time.Time) string {
	if since.IsZero() {
		return ""
	}
	return max(time.Since(since), 0).Round(time.Second).String()
}

// formatSize formats a number of bytes with a binary unit, to one decimal place.
func formatSize(bytes int64) string {
	n, unit := float64(bytes), ""
	for _, next := range []string{"KiB", "MiB", "GiB"} {
		if n >= 1024 {
			n, unit = n/1024, next
		}
	}
	return strconv.FormatFloat(math.Round(10*n)/10, 'f', -1, 64) + unit
}

// selectionFlags makes cmd take APP [ID...] and --service. The selection that it returns
// is filled in before the command runs.
func selectionFlags(cmd *cobra.Command) *admin.Selection {
	selection := new(admin.Selection)
	cmd.Args = argCount(1, 10_001)
	cmd.Flags().StringVar(&selection.Service, "service", "", "only the messages for the service with this `name`")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		selection.App = args[0]
		for _, arg := range args[1:] {
			id, err := strconv.ParseUint(arg, 10, 64)
			if err != nil {
				return hintError{usagef("%s is not a message's id", excerpt.Quote(arg)), "To pick a service, use --service."}
			}
			selection.IDs = append(selection.IDs, id)
		}
		return nil
	}
	return selection
}

func (c *cli) mailboxPeek() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "peek APP [ID...]",
		Short: "Show the first waiting or parked messages, and leave them there",
		Long: `Show the first waiting or parked messages, and leave them there. The table has the
start of each payload. -o json has all of it, in base64.`,
	}
	selection := selectionFlags(cmd)
	cmd.Flags().BoolVar(&selection.Parked, "parked", false, "show the parked messages")
	var limit int
	countVar(cmd.Flags(), &limit, "limit", 20, 1, 5000, "show at most this many")
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		query, messages := admin.MessageQuery{Selection: *selection}, []admin.Message{}
		if !c.wantsJSON() {
			query.MaxPayload = 48
		}
		for more := true; more && len(messages) < limit; {
			query.Limit = limit - len(messages)
			page, err := cluster.Peek(cmd.Context(), query)
			if err != nil {
				return mailboxHints.add(err)
			}
			messages, query.Cursor, more = append(messages, page.Messages...), page.Cursor, page.Cursor != ""
		}
		_, app := names.SplitAddress(selection.App)
		return c.print(messages, func(t *table) {
			t.row("ID", "SERVICE", "FROM", "KEY", "AGE", "FAILURES", "SIZE", "PAYLOAD", "REASON")
			for _, m := range messages {
				service := m.Service
				if m.Endpoint != "" {
					service = names.JoinAddress(m.Endpoint, app) + "/" + service
				}
				t.row(m.ID, service, names.JoinAddress(m.FromEndpoint, m.From), m.Key, ageText(m.Posted), m.Failures, m.Size, preview(m), describeState(m))
			}
		})
	})
}

// preview returns the start of a payload as text. If the payload was cut inside a
// character, that character is dropped.
func preview(m admin.Message) string {
	start := m.Payload
	if len(start) == m.Size {
		return string(start)
	}
	for cut := 0; cut < utf8.UTFMax; cut++ {
		if whole := start[:max(len(start)-cut, 0)]; utf8.Valid(whole) {
			return string(whole) + "..."
		}
	}
	return string(start) + "..."
}

func (c *cli) mailboxRetry() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry APP [ID...]",
		Short: "Deliver parked messages again",
		Long: `Put parked messages back in their queues, with all their attempts. One that holds
its key goes ahead of the messages that it held back, and any other to the end.`,
	}
	selection := selectionFlags(cmd)
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		return c.runBulk(cmd.Context(), cluster.Retry, *selection, "retried", "Put %s back in line.")
	})
}

func (c *cli) mailboxPurge() *cobra.Command {
	cmd := &cobra.Command{Use: "purge APP (--parked | --waiting) [ID...]", Short: "Delete parked or waiting messages for good"}
	selection := selectionFlags(cmd)
	cmd.Flags().BoolVar(&selection.Parked, "parked", false, "delete parked messages")
	waiting := cmd.Flags().Bool("waiting", false, "delete waiting messages, and cancel the handlers that have one")
	yes := yesFlag(cmd.Flags())
	parseSelection := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if err := parseSelection(cmd, args); err != nil {
			return err
		}
		if selection.Parked == *waiting {
			return usagef("say which messages to delete, with either --parked or --waiting")
		}
		// At a terminal the question is asked after the login, when the messages can be counted.
		if *waiting && len(selection.IDs) == 0 && !isTerminal(c.Stdin) {
			return c.requireConfirmation(cmd.Context(), *yes, fmt.Sprintf("this deletes messages that %s has not had yet", selection.App))
		}
		return nil
	}
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		box, err := cluster.Mailbox(cmd.Context(), selection.App)
		if err != nil {
			return mailboxHints.add(err)
		}
		selection.AsOf = box.AsOf
		if err := c.confirm(cmd.Context(), *yes, purgeQuestion(*selection, box)); err != nil {
			return err
		}
		return c.runBulk(cmd.Context(), cluster.Purge, *selection, "purged", "Deleted %s.")
	})
}

// purgeQuestion asks whether to delete the selected messages. It counts them if they are all
// of a mailbox's waiting or parked ones.
func purgeQuestion(selection admin.Selection, box admin.Mailbox) string {
	which, warning := plural.Count(box.Parked, "parked message"), ""
	if !selection.Parked {
		which, warning = plural.Count(box.Waiting, "waiting message"), "A handler that is running one is cancelled, and what it has done is not undone.\n"
	}
	if selection.Service != "" || len(selection.IDs) > 0 {
		which = "these messages"
	}
	return fmt.Sprintf("%sDelete %s of %s for good?", warning, which, selection.App)
}

// runBulk runs a retry or a purge, which the client carries out in steps, and reports
// how many messages it affected. ctx should have no deadline, so that --timeout bounds
// each step and not the whole.
func (c *cli) runBulk(ctx context.Context, run func(context.Context, admin.Selection, func(int)) (int, error), selection admin.Selection, field, format string) error {
	show, erase := c.progress()
	count, err := run(ctx, selection, func(count int) { show("%s", plural.Count(count, "message")) })
	erase()
	switch {
	case err != nil && count > 0:
		return fmt.Errorf("stopped after %s: %w", plural.Count(count, "message"), err)
	case err != nil:
		return mailboxHints.add(err)
	case count == 0 && len(selection.IDs) > 0:
		return hintError{client.Errorf(client.ErrNotFound, "no such message is there"), `"soe mailbox peek" shows the waiting ones, and with --parked the parked.`}
	}
	return c.printDone(map[string]int{field: count}, format, plural.Count(count, "message"))
}

func (c *cli) mailboxSet() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set APP",
		Short: "Change a mailbox's settings, and show them",
		Long: `Change the settings that are given, and show all of them. Lowering a limit deletes no message.
NAME@APP sets those of one endpoint's queue, and '*@APP' those of each that has none of its own.`,
		Args: argCount(1, 1),
	}
	var (
		messages, attempts    int
		bytes                 size
		age, timeout, backoff time.Duration
	)
	flags := cmd.Flags()
	countVar(flags, &messages, "max-messages", 0, 1, math.MaxInt32, "refuse posts at this many messages, waiting and parked")
	flags.Var(&bytes, "max-bytes", "refuse posts beyond this size")
	durationVar(flags, &age, "max-age", 0, "park a message that has waited this long")
	durationVar(flags, &timeout, "handler-timeout", 0, "how long a handler has for one attempt, up to 1h")
	durationVar(flags, &backoff, "backoff", 0, "the wait before the second attempt; each later one is five times as long")
	countVar(flags, &attempts, "attempts", 0, 1, adminapi.MaxAttempts, "park a message after this many failed attempts")
	holdKey := flags.Bool("hold-key", false, "have a parked message hold back the later ones with its key; --hold-key=false turns that off")
	reset := flags.Bool("reset", false, "first drop the limits that were set for NAME@APP or '*@APP'")
	commandLineOnly(flags, "reset", "attempts", "hold-key")
	version := versionFlag(flags)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for name, value := range map[string]int64{
			"max-bytes": int64(bytes), "max-age": age.Milliseconds(), "handler-timeout": timeout.Milliseconds(), "backoff": backoff.Milliseconds(),
		} {
			if flags.Changed(name) && value == 0 {
				return usagef("--%s must be above 0", name)
			}
		}
		return nil
	}
	return c.asAdmin(cmd, func(ctx context.Context, cluster *admin.Client, args []string) error {
		set := cluster.IfVersion(*version).SetMailboxLimits
		if *reset {
			set = cluster.IfVersion(*version).ReplaceMailboxLimits
		}
		limits := admin.MailboxLimits{
			MaxMessages: int64(messages), MaxBytes: int64(bytes), Attempts: attempts,
			MaxAgeMS: age.Milliseconds(), TimeoutMS: timeout.Milliseconds(), BackoffMS: backoff.Milliseconds(),
		}
		if flags.Changed("hold-key") {
			limits.HoldKey = holdKey
		}
		m, err := set(ctx, args[0], limits)
		if err != nil {
			return appHints.add(err)
		}
		c.noteHeldKeys(m)
		return c.print(m.Limits, func(t *table) {
			ms := func(n int64) string { return (time.Duration(n) * time.Millisecond).String() }
			t.row("APP", "MAX MESSAGES", "MAX BYTES", "MAX AGE", "HANDLER TIMEOUT", "BACKOFF", "ATTEMPTS", "HOLD KEY")
			t.row(m.App, m.Limits.MaxMessages, formatSize(m.Limits.MaxBytes), ms(m.Limits.MaxAgeMS), ms(m.Limits.TimeoutMS), ms(m.Limits.BackoffMS),
				cmp.Or(m.Limits.Attempts, releasedAttempts), m.Limits.HoldKey != nil)
		})
	})
}
