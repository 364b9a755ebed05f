package cli

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/plural"
)

const mayCallUsage = `what it may call: "billing", "billing/invoice.*", "shop-*" or "*"; may be repeated`

var appHints = hints{client.ErrNotFound: `"soe app list" shows the apps.`}

// versionFlag declares --if-version, which is 0 unless it is given.
func versionFlag(flags *pflag.FlagSet) *uint64 {
	version := flags.Uint64("if-version", 0, "change nothing unless the app has this `version`, which \"soe app show\" prints")
	commandLineOnly(flags, "if-version")
	return version
}

func (c *cli) appCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "app", Short: "Register apps, and manage their keys, permissions and splits"}
	cmd.AddCommand(c.appAdd(), c.appList(), c.appShow(), c.appUpdate(), c.appRotateKey(), c.appRemove(), c.appApply(), c.appExport())
	return cmd
}

func (c *cli) appAdd() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "add NAME",
		Short:   "Register an app and print its key, this once",
		Example: `  soe app add shop --may-call billing --may-call 'stock/reserve.*'`,
		Args:    argCount(1, 1),
	}
	var mayCall []string
	mayCallVar(cmd.Flags(), &mayCall, "may-call", mayCallUsage)
	return c.asAdmin(cmd, func(ctx context.Context, cluster *admin.Client, args []string) error {
		return hints{
			client.ErrConflict: `"soe app update" changes what it may call, and "soe app rotate-key" gives it a new key.`,
		}.add(c.printKey(cluster.AddApp(ctx, args[0], mayCall...)))
	})
}

func (c *cli) appRotateKey() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate-key NAME",
		Short: "Give an app a new key and print it, this once",
		Args:  argCount(1, 1),
	}
	var overlap time.Duration
	durationVar(cmd.Flags(), &overlap, "overlap", time.Hour, "how long the old key goes on working; 0 for one that has leaked")
	keepPrevious := cmd.Flags().Bool("keep-previous", false, "the present key was lost: stop it at once, and give the overlap to the key before it")
	commandLineOnly(cmd.Flags(), "keep-previous")
	version, yes := versionFlag(cmd.Flags()), yesFlag(cmd.Flags())
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, args []string) error {
		ctx, name := cmd.Context(), args[0] // --timeout bounds each request, and not the wait for an answer.
		rotate := cluster.IfVersion(*version).ReplaceKey
		if !*keepPrevious {
			agreed, err := c.confirmEndOfOverlap(ctx, cluster, name, *version, *yes)
			if err != nil {
				return appHints.add(err)
			}
			rotate = cluster.IfVersion(cmp.Or(*version, agreed)).RotateKey
		}
		if err := c.printKey(rotate(ctx, name, overlap)); err != nil {
			return appHints.add(err)
		}
		if overlap == 0 {
			c.notef("The old key has stopped working.")
		} else {
			c.notef("The old key works until %s.", cellText(time.Now().Add(overlap)))
		}
		return nil
	})
}

// confirmEndOfOverlap warns, and on a terminal asks, if a rotation would stop the key from
// before the last one. That key is still in use if the last rotation's was lost.
// It returns the version of the app that the person was asked about, or 0 if nobody was.
func (c *cli) confirmEndOfOverlap(ctx context.Context, cluster *admin.Client, name string, version uint64, yes bool) (agreed uint64, err error) {
	app, err := cluster.App(ctx, name)
	willConflict := version != 0 && version != app.Version
	if err != nil || willConflict || !app.PreviousUntil.After(time.Now()) {
		return 0, err
	}
	c.notef("Warning: the key from before the last rotation would work until %s, and stops at once. --keep-previous keeps that key in place of the present one.", cellText(app.PreviousUntil))
	if !c.asks(yes) {
		return 0, nil
	}
	return app.Version, c.confirm(ctx, yes, "Go on?")
}

// printKey prints a new key. It does so even when it is unknown whether the cluster
// stored the change, because the key could not be recovered later.
func (c *cli) printKey(app admin.App, key string, outcome error) error {
	if key == "" {
		return outcome
	}
	c.makeOutputPrivate()
	err := c.print(struct {
		Name          string    `json:"name"`
		ID            uint16    `json:"id"`
		Key           string    `json:"key"`
		PreviousUntil time.Time `json:"previous_until,omitzero"`
	}{app.Name, app.ID, key, app.PreviousUntil}, func(t *table) {
		t.row("NAME", "ID", "KEY")
		t.row(app.Name, app.ID, key)
	})
	if outcome != nil {
		return hintError{outcome, `Keep the key above: it works if the change was made, which "soe audit" shows.`}
	}
	if err != nil {
		return hintError{fmt.Errorf("the key was set but could not be printed: %w", err), `"soe app rotate-key" makes another. After a rotation, give it --keep-previous.`}
	}
	if !c.wantsJSON() {
		c.notef("Keep the key now. The cluster does not have it, so it cannot be shown again.")
	}
	return nil
}

func (c *cli) appList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the apps, with their traffic since this leader took over", Args: argCount(0, 0)}
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		apps, err := cluster.Apps(cmd.Context())
		if err != nil {
			return err
		}
		return c.print(apps, func(t *table) {
			t.row("NAME", "ID", "ONLINE", "CALLS", "ERRORS", "QUEUED", "MAY CALL")
			for _, app := range apps {
				t.row(app.Name, app.ID, app.Online, app.Calls, errorCount(app.Outcomes), app.Queued, app.MayCall)
			}
		})
	})
}

func (c *cli) appShow() *cobra.Command {
	cmd := &cobra.Command{Use: "show NAME", Short: "Show an app with its services, instances, labels and callers", Args: argCount(1, 1)}
	return c.asAdmin(cmd, func(ctx context.Context, cluster *admin.Client, args []string) error {
		app, err := cluster.App(ctx, args[0])
		if err != nil {
			return appHints.add(err)
		}
		c.noteEmptySide(app)
		return c.print(app, func(t *table) { describeApp(t, app) })
	})
}

// describeApp fills the tables of "soe app show".
func describeApp(t *table, app admin.AppStatus) {
	t.row("Name", app.Name)
	t.row("ID", app.ID)
	if app.Version != 0 {
		t.row("Version", app.Version)
	}
	t.row("May call", app.MayCall)
	if s := app.Split; s != nil {
		t.row("Split", fmt.Sprintf("%v%% to %s, the rest to the others", s.Percent, s.Label))
	}
	t.row("Public key", base64.StdEncoding.EncodeToString(app.PublicKey))
	if app.PreviousUntil.After(time.Now()) {
		t.row("Old key works until", app.PreviousUntil)
	}
	t.row("Online", plural.Count(app.Online, "session"))
	t.row("Calls", fmt.Sprintf("%d ended, %d failed, %d in flight, %d queued", app.Calls, errorCount(app.Outcomes), app.InFlight, app.Queued))
	t.row("Messages", fmt.Sprintf("%d in, %d out", app.MessagesIn, app.MessagesOut))
	t.row("Bytes", fmt.Sprintf("%d in, %d out", app.BytesIn, app.BytesOut))
	t.row("Streams", fmt.Sprintf("%d open, %d bytes in, %d out", app.Streams, app.StreamBytesIn, app.StreamBytesOut))
	if len(app.Services) > 0 {
		t.row()
		t.row("SERVICE", "ID", "CALLS", "ERRORS", "P50", "P99")
	}
	for _, s := range app.Services {
		t.row(s.Name, s.ID, s.Calls, errorCount(s.Outcomes), quantile(s.Latency, 0.5), quantile(s.Latency, 0.99))
	}
	describeInstances(t, app)
	if len(app.Callers) > 0 {
		t.row()
		t.row("CALLER", "CALLS", "ERRORS")
	}
	for _, caller := range app.Callers {
		t.row(caller.App, caller.Calls, caller.Errors)
	}
}

// errorCount adds up the failed calls of all error codes.
func errorCount(o admin.Outcomes) (total uint64) {
	for _, n := range o.Errors {
		total += n
	}
	return total
}

// quantile formats a latency quantile, or returns "" if there were no calls.
func quantile(h admin.Histogram, q float64) string {
	if d, ok := h.Quantile(q); ok {
		return cellText(d)
	}
	return ""
}

// A mayCallEdit is the flags that change an app's permissions. Each is nil unless it was given.
type mayCallEdit struct{ replace, add, remove []string }

func (e *mayCallEdit) given() bool { return e.replace != nil || e.add != nil || e.remove != nil }

// apply returns the app's new list, or nil if that is to stay as it is.
func (e *mayCallEdit) apply(app admin.App) ([]string, error) {
	if !e.given() {
		return nil, nil
	}
	entries := e.replace
	if entries == nil {
		entries = append([]string{}, app.MayCall...)
	}
	for _, entry := range e.remove {
		if !slices.Contains(entries, entry) {
			return nil, client.Errorf(client.ErrNotFound, "app %q has no entry %s; it may call %s", app.Name, excerpt.Quote(entry), excerpt.Text(fmt.Sprintf("%q", entries)))
		}
	}
	return slices.DeleteFunc(append(entries, e.add...), func(entry string) bool { return slices.Contains(e.remove, entry) }), nil
}

func (c *cli) appUpdate() *cobra.Command {
	var (
		edit  mayCallEdit
		split *admin.Split
	)
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change what an app may call, or how the calls to it are split; it holds at once",
		Example: `  soe app update shop --add-may-call mail --remove-may-call billing
  soe app update shop --may-call ''             # nothing
  soe app update billing --split version=2:5    # 5% to that label, the rest to the others
  soe app update billing --split none`,
		Args: argCount(1, 1),
		PreRunE: func(*cobra.Command, []string) error {
			if !edit.given() && split == nil {
				return usagef("say what to change with --split, --may-call, --add-may-call or --remove-may-call")
			}
			return nil
		},
	}
	mayCallVar(cmd.Flags(), &edit.replace, "may-call", "replace "+mayCallUsage)
	mayCallVar(cmd.Flags(), &edit.add, "add-may-call", "add these entries")
	listVar(cmd.Flags(), &edit.remove, "remove-may-call", nil, "remove these entries")
	cmd.Flags().Var(splitValue{&split}, "split", "give a share of the calls to the instances with a label, as `name=value:percent`; none removes it")
	commandLineOnly(cmd.Flags(), "split")
	version := versionFlag(cmd.Flags())
	return c.asAdmin(cmd, func(ctx context.Context, cluster *admin.Client, args []string) error {
		status, err := updateApp(ctx, cluster, args[0], *version, edit, split)
		// Without --if-version, the edit is applied again to what another admin has left.
		for *version == 0 && errors.Is(err, client.ErrConflict) {
			status, err = updateApp(ctx, cluster, args[0], 0, edit, split)
		}
		if err != nil {
			return err
		}
		app := status.App
		c.noteEmptySide(status)
		return c.print(app, func(t *table) {
			t.row("NAME", "ID", "MAY CALL", "SPLIT")
			t.row(app.Name, app.ID, app.MayCall, splitText(app.Split))
		})
	})
}

// updateApp reads an app, edits it and stores it. That is a conflict unless the app has
// the version, or with version 0 the one that was read.
func updateApp(ctx context.Context, cluster *admin.Client, name string, version uint64, edit mayCallEdit, split *admin.Split) (admin.AppStatus, error) {
	status, err := cluster.App(ctx, name)
	if err != nil {
		return status, appHints.add(err)
	}
	mayCall, err := edit.apply(status.App)
	if err != nil {
		return status, err
	}
	status.App, err = cluster.IfVersion(cmp.Or(version, status.Version)).UpdateApp(ctx, admin.App{Name: name, MayCall: mayCall, Split: split})
	return status, appHints.add(err)
}

func (c *cli) appRemove() *cobra.Command {
	cmd := &cobra.Command{Use: "remove NAME", Short: "Remove an app, end its sessions and delete the messages in its mailbox", Args: argCount(1, 1)}
	version, yes := versionFlag(cmd.Flags()), yesFlag(cmd.Flags())
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, args []string) error {
		ctx, name := cmd.Context(), args[0] // --timeout bounds each request, and not the wait for an answer.
		mailbox, err := cluster.Mailbox(ctx, name)
		if err != nil {
			return appHints.add(err)
		}
		messages := fmt.Sprintf("%d waiting and %s", mailbox.Waiting, plural.Count(mailbox.Parked, "parked message"))
		if err := c.confirm(ctx, *yes, fmt.Sprintf("Remove app %q, end its sessions, and delete its mailbox with %s?", name, messages)); err != nil {
			return err
		}
		if c.asks(*yes) { // the person has agreed to remove the app as it was then
			*version = cmp.Or(*version, mailbox.Version)
		}
		if err := cluster.IfVersion(*version).RemoveApp(ctx, name); err != nil {
			return appHints.add(err)
		}
		if mailbox.Waiting+mailbox.Parked > 0 {
			c.notef("Deleted the mailbox of %s, with %s.", name, messages)
		}
		return c.printDone(map[string]string{"removed": name}, "Removed app %s.", name)
	})
}
