package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
)

func (c *cli) eventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Follow sessions as they begin and end, and alerts",
		Long: `Follow sessions as they begin and end, and alerts, until Ctrl-C. With -o json each
event is one line. Events during a failover are missed.`,
		Args: argCount(0, 0),
	}
	f := adminFlags(cmd.Flags())
	stats := cmd.Flags().Bool("stats", false, "also show the leader's counters each second")
	heartbeats := cmd.Flags().Bool("heartbeats", false, "also show the sessions' heartbeats")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := f.adminConfig(cmd)
		if err != nil {
			return err
		}
		ctx, fail := context.WithCancelCause(cmd.Context())
		defer fail(nil)
		cfg.NoHeartbeatEvents = !*heartbeats
		cfg.OnEvent = func(e admin.Event) {
			// A leader of an older release sends heartbeats even if they were declined.
			if e.Statistic != nil && !*stats || e.Heartbeats != nil && !*heartbeats {
				return
			}
			if err := c.printEvent(e); err != nil {
				fail(err)
			}
		}
		cfg.OnState = func(s client.Status) {
			switch s.State {
			case client.Connected:
				c.notef("Following the events of %s, the leader in term %d.", s.Leader, s.Term)
			case client.Reconnecting:
				c.notef("Reconnecting: %v", s.Err)
			case client.Refused:
				fail(s.Err)
			}
		}
		cluster, err := loginWithTimeout(ctx, c, f, admin.Dial, cfg)
		if err != nil {
			return err
		}
		defer cluster.Close()
		<-ctx.Done()
		if cmd.Context().Err() != nil {
			return nil
		}
		return context.Cause(ctx)
	}
	return cmd
}

// printEvent prints an event as one line.
func (c *cli) printEvent(e admin.Event) error {
	now := time.Now()
	line := func(event, format string, args ...any) string {
		return fmt.Sprintf("%s  %-9s  %s", now.Format(clockTime), event, fmt.Sprintf(format, args...))
	}
	switch {
	case e.Statistic != nil:
		s := e.Statistic
		return c.printLine(struct {
			Event string `json:"event"`
			*admin.Statistic
		}{"statistic", s}, line("statistic", "sessions=%d calls=%d errors=%d in_flight=%d queued=%d streams=%d stream_bytes=%d",
			s.Sessions, s.Total.Calls, errorCount(s.Total.Outcomes), s.Total.InFlight, s.Total.Queued, s.Total.Streams, s.Total.StreamBytesOut))
	case e.Alert != nil:
		return c.printLine(struct {
			Event string `json:"event"`
			*admin.Alert
		}{"alert", e.Alert}, line("alert", "app=%s kind=%s raised=%t: %s", e.Alert.App, e.Alert.Kind, e.Alert.Raised, e.Alert.Message))
	case e.Heartbeats != nil:
		return c.printLine(struct {
			Event string `json:"event"`
			*admin.Heartbeats
		}{"heartbeat", e.Heartbeats}, line("heartbeat", "sessions=%d", len(e.Heartbeats.Sessions)))
	}
	s := e.Session
	return c.printLine(struct {
		Time time.Time `json:"time"`
		*admin.SessionEvent
	}{now, s}, line(s.Event, "app=%s instance=%d session=%d address=%s", names.JoinAddress(s.Endpoint, s.App), s.Sn, s.Session, s.Address))
}

func (c *cli) auditCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "audit", Short: "List the latest admin changes, oldest first", Args: argCount(0, 0)}
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		entries, err := cluster.Audit(cmd.Context())
		if err != nil {
			return err
		}
		return c.print(entries, func(t *table) {
			t.row("TIME", "BY", "ACTION", "TARGET", "DETAIL")
			for _, e := range entries {
				t.row(e.At, e.By, e.Action, e.Target, e.Detail)
			}
		})
	})
}
