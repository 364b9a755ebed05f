package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/cmd/soe/internal/dispatch/source"
	"github.com/soe-router/soe/internal/names"
)

// sourceFlags say which queue soe dispatch reads.
type sourceFlags struct {
	kafka, topics []string
	mechanism     string
	redis         string
	stream        source.Stream
	jsonl         string
	follow        bool

	broker    source.Broker
	useTLS    bool
	sourceTLS tlsFiles
	stateDir  string
	batch     int
}

func (f *sourceFlags) declareSource(cmd *cobra.Command) {
	flags := cmd.Flags()
	listVar(flags, &f.kafka, "kafka", nil, "read from these Kafka brokers, as host:port")
	listVar(flags, &f.topics, "topics", nil, "the Kafka topics")
	choiceVar(cmd, &f.mechanism, "sasl", "", "Kafka's mechanism for --source-user", source.SCRAM512, source.SCRAM256, source.Plain)
	flags.StringVar(&f.redis, "redis", "", "read from the Redis server at this `host:port`")
	flags.StringVar(&f.stream.Name, "stream", "", "`key` of the Redis stream")
	countVar(flags, &f.stream.DB, "redis-db", 0, 0, 1<<20, "the Redis database")
	flags.StringVar(&f.stream.Field, "redis-field", "", "the `field` of an entry that is the message (default: all fields, as a JSON object)")
	flags.StringVar(&f.jsonl, "jsonl", "", "read the lines of this `file`, or - for standard input")
	flags.BoolVar(&f.follow, "follow", false, "wait for more lines at the end of the file")

	flags.StringVar(&f.broker.Group, "group", "", "`name` under which progress is kept and work is shared (default soe-APP)")
	durationVar(flags, &f.broker.SessionTimeout, "takeover-after", 15*time.Second, "how long a dead dispatcher keeps its work from the rest of the group")
	flags.StringVar(&f.broker.User, "source-user", "", "user `name` at Kafka or Redis")
	secretVar(flags, &f.broker.Password, "source-password", "`password` at Kafka or Redis")
	flags.BoolVar(&f.useTLS, "source-tls", false, "use TLS for Kafka or Redis, with the system's roots")
	f.sourceTLS.prefix = "source-"
	f.sourceTLS.flags(flags)
	flags.StringVar(&f.stateDir, "state-dir", "./soe-dispatch", "`folder` for invalid messages, the offsets of files and the ids of topics")
	countVar(flags, &f.batch, "batch", 500, 1, 10_000, "the most messages to read before they are posted and committed")
}

// checkSource checks that the flags name exactly one source, and completes f.broker.
func (f *sourceFlags) checkSource() (err error) {
	kafka, redis := len(f.kafka) > 0, f.redis != ""
	sources := len(slices.DeleteFunc([]bool{kafka, redis, f.jsonl != ""}, func(set bool) bool { return !set }))
	switch {
	case sources != 1:
		return usagef("name one source, with --kafka, --redis or --jsonl")
	case kafka != (len(f.topics) > 0):
		return usagef("--kafka and --topics go together")
	case redis != (f.stream.Name != ""):
		return usagef("--redis and --stream go together")
	case kafka && (f.broker.User == "") != (f.broker.Password == ""):
		return usagef("for Kafka, --source-user and --source-password go together")
	case f.broker.SessionTimeout < time.Second || f.broker.SessionTimeout > time.Hour:
		return usagef("--takeover-after must be from 1s to 1h")
	}
	f.broker.Addresses = f.kafka
	if redis {
		f.broker.Addresses = []string{f.redis}
	}
	for _, address := range f.broker.Addresses {
		if err := names.CheckBrackets(address); err != nil {
			return usagef("the source's address %w", err)
		}
		// The error does not repeat the address, since a URL may hold a password.
		if _, _, err := net.SplitHostPort(address); err != nil || strings.ContainsAny(address, "@/") {
			return usagef("the source's address must be host:port; a login goes in --source-user and --source-password, and TLS in --source-tls")
		}
	}
	f.broker.GetTLS, err = f.sourceTLS.follow()
	if f.broker.GetTLS == nil && f.useTLS {
		f.broker.GetTLS = func() *tls.Config { return &tls.Config{} }
	}
	return err
}

// openSource opens the source that the flags name. startCtx bounds the opening, and ctx
// the reading of standard input.
func (c *cli) openSource(ctx, startCtx context.Context, f *dispatchFlags, log *slog.Logger) (queue source.Source, err error) {
	options := source.Options{BatchSize: f.batch, MaxValue: f.rules.MaxValue, JSON: f.rules.JSON, Logger: log}
	f.broker.Group = cmp.Or(f.broker.Group, "soe-"+f.app)
	switch {
	case f.jsonl == "-":
		return source.Pipe(c.stdin(ctx), options), nil
	case f.jsonl != "":
		queue, err = source.File(source.FileConfig{Path: f.jsonl, StateDir: f.stateDir, Group: f.broker.Group, Follow: f.follow}, options)
		if err != nil {
			return nil, usagef("--jsonl: %w", err)
		}
		return queue, nil
	case f.redis != "":
		queue, err = source.Redis(startCtx, f.broker, f.stream, options)
	default:
		queue, err = source.Kafka(startCtx, f.broker, source.KafkaConfig{Topics: f.topics, Mechanism: f.mechanism, StateDir: f.stateDir}, options)
	}
	if err != nil {
		hint := "Check the address and the names, and whether it wants --source-tls, or --source-user and --source-password."
		if isUnknownCA(err) {
			hint = "Name the CA that signed the source's certificate with --source-tls-ca FILE."
		}
		return nil, hintError{fmt.Errorf("opening the source at %s: %w", strings.Join(f.broker.Addresses, ","), err), hint}
	}
	return queue, nil
}
