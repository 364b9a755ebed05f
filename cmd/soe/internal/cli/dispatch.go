package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch/script"
	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/wire"
)

// dispatchFlags are the flags of "soe dispatch".
type dispatchFlags struct {
	*connFlags
	sourceFlags
	rules                dispatch.Rules
	name, format, script string
	steps                int
	maxMessage           size
	buffer               dispatch.BufferLimits
	metricsListen        string
}

func (c *cli) dispatchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dispatch (--kafka BROKERS | --redis ADDRESS | --jsonl FILE) [--to APP/SERVICE] [--script FILE]",
		Short: "Move messages from Kafka, Redis or a file into mailboxes",
		Long: `Read a queue, and post each message to an app's mailbox, in order. The queue is
told of a message only once the cluster has it on disk, so a crash loses none. An
outage pauses the reading. So does a full mailbox, once --buffer messages have been
read past it for the other apps that a script posts to.

An invalid message goes to invalid.jsonl in --state-dir, with the reason. A Starlark
script can validate, convert and route each message, and is reloaded when it changes.`,
		Example: `  soe dispatch --jsonl orders.jsonl --follow --to billing/charge --order-field customer
  soe dispatch --kafka kafka-0:9092 --topics orders --script route.star
  soe dispatch --redis 127.0.0.1:6379 --stream orders --to billing/charge`,
		Args: argCount(0, 0),
	}
	flags := cmd.Flags()
	f := &dispatchFlags{connFlags: appFlags(flags), maxMessage: 4 << 20, buffer: dispatch.BufferLimits{Bytes: 64 << 20}}
	timeout := flags.Lookup("timeout")
	timeout.Usage = "give up at the start after this long (default: 10s for the source, never for the cluster)"
	timeout.DefValue = "0"
	f.declareSource(cmd)
	host, _ := os.Hostname() // Without a name, the console shows just the address.
	flags.StringVar(&f.name, "name", host, "`name` of this dispatcher in the console")
	flags.StringVar(&f.rules.To, "to", "", "the `APP/SERVICE` that messages go to, unless the script names another")
	flags.StringVar(&f.script, "script", "", "Starlark `file` that defines route(msg)")
	countVar(flags, &f.steps, "script-steps", 100_000, 100, 100_000_000, "the most steps that the script may take for one message")
	choiceVar(cmd, &f.format, "format", "", "what a valid message is", "json", "bytes")
	choiceVar(cmd, &f.rules.Order, "order", "", "which messages are delivered in order", dispatch.ByKey, dispatch.ByPartition, dispatch.Unordered)
	flags.StringVar(&f.rules.OrderField, "order-field", "", "take the key from the JSON member of this `name`")
	flags.Var(&f.maxMessage, "max-message", "the largest valid message, and the most that the script may make of one")
	countVar(flags, &f.buffer.Messages, "buffer", 50_000, 0, 1_000_000, "the most messages to read past one that waits for a full mailbox; 0 for standard input, unless given")
	flags.Var((*size)(&f.buffer.Bytes), "buffer-bytes", "the most memory that those messages may take")
	flags.StringVar(&f.metricsListen, "metrics-listen", "", "`address` for Prometheus metrics at /metrics (default: off)")
	logger := c.logFlags(cmd, nil)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		log := logger()
		if err := f.prepare(log); err != nil {
			return err
		}
		// Without a script there is no other app to read on for. A pipe cannot be read twice,
		// so what waits in its buffer is lost when the dispatcher stops.
		if f.script == "" || f.jsonl == "-" && !flags.Changed("buffer") {
			f.buffer = dispatch.BufferLimits{}
		}
		cfg, err := f.appConfig(cmd)
		if err != nil {
			return err
		}
		// The session and its posts must outlast an outage. A post that timed out and
		// was made again could be stored twice.
		cfg.Timeout, cfg.Grace = wire.MaxTimeout, time.Minute
		cfg.OnState = func(s client.Status) { logConnection(log, s) }
		ctx, shutOut := untilShutOut(cmd.Context(), &cfg)
		conn, err := f.dialWithRetry(cmd.Context(), cfg, timeout.Changed,
			func() { log.Info("waiting for a leader", "seeds", f.seeds) },
			func(reason string) { log.Warn("the login was refused; trying again", "reason", reason) })
		if err != nil {
			return err
		}
		defer c.logout(conn)
		err = c.dispatch(ctx, f, conn, log)
		return cmp.Or(shutOut(), err)
	}
	return cmd
}

// prepare checks the flags and loads the script. It needs no network, so these mistakes
// are reported at once.
func (f *dispatchFlags) prepare(log *slog.Logger) (err error) {
	if err := f.checkSource(); err != nil {
		return err
	}
	f.rules.JSON, f.rules.MaxValue = f.format == "json", int(f.maxMessage)
	switch {
	case f.rules.To == "" && f.script == "":
		return usagef("say where messages go, with --to APP/SERVICE or --script FILE")
	case f.rules.OrderField != "" && f.rules.Order != dispatch.ByKey:
		return usagef("--order-field gives a key, which --order %s does not use", f.rules.Order)
	case f.metricsListen != "" && !isHostPort(f.metricsListen):
		return usagef("--metrics-listen must be of the form host:port, such as :7481")
	case f.maxMessage < 1 || f.maxMessage > maxBody:
		return usagef("--max-message must be from 1 byte to 64MiB")
	}
	if _, _, err := dispatch.SplitTarget(f.rules.To); f.rules.To != "" && err != nil {
		return usagef("--to: %w", err)
	}
	if f.script != "" {
		f.rules.Script, err = script.Open(f.script, script.Limits{Steps: f.steps, Output: f.rules.MaxValue}, log)
		if err != nil {
			return usagef("--script: %w", err)
		}
	}
	return nil
}

// isHostPort reports whether an address has a numeric port.
func isHostPort(address string) bool {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	return err == nil
}

// dispatch checks the target, opens the source, and runs the dispatcher until ctx or the
// source ends.
func (c *cli) dispatch(ctx context.Context, f *dispatchFlags, conn *client.Client, log *slog.Logger) (err error) {
	startCtx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	if f.rules.To != "" {
		if err := dispatch.CheckTarget(startCtx, conn, f.rules.To); err != nil {
			return hints{
				client.ErrNotFound:      `Check --to. "soe app add NAME" registers an app, which need not be online.`,
				client.ErrNotAuthorized: `"soe app update" with --may-call allows it.`,
			}.add(err)
		}
	}
	invalid := filepath.Join(f.stateDir, "invalid.jsonl")
	if err := errors.Join(os.MkdirAll(f.stateDir, 0o700), dispatch.CheckInvalidPath(invalid)); err != nil {
		return usagef("--state-dir: %w", err)
	}
	cfg := dispatch.Config{Name: f.name, Client: conn, Rules: f.rules, Buffer: f.buffer, InvalidPath: invalid, Logger: log}
	if f.metricsListen != "" {
		cfg.Metrics, err = net.Listen("tcp", f.metricsListen)
		if err != nil {
			return fmt.Errorf("cannot open the port of --metrics-listen: %w", err)
		}
		defer cfg.Metrics.Close()
		log.Info("serving metrics", "address", cfg.Metrics.Addr().String())
	}
	cfg.Source, err = c.openSource(ctx, startCtx, f, log)
	if err != nil {
		return err
	}
	log.Info("dispatching", "source", cfg.Source.String())
	totals, err := dispatch.Run(ctx, cfg)
	return errors.Join(err, c.print(totals, func(*table) {
		text := "Posted " + plural.Count(int(totals.Posted), "message")
		if totals.Dropped > 0 {
			text += "; the script dropped " + plural.Count(int(totals.Dropped), "message")
		}
		if totals.Invalid > 0 {
			text += "; set " + plural.Count(int(totals.Invalid), "invalid message") + " aside in " + invalid
		}
		c.notef("%s.", text)
	}))
}

func logConnection(log *slog.Logger, s client.Status) {
	switch s.State {
	case client.Connected:
		log.Info("connected", "leader", s.Leader)
	case client.Reconnecting, client.Refused:
		log.Warn("paused until the cluster takes posts again", "reason", describeObstacle(s.Err))
	}
}
