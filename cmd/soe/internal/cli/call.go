package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wire"
)

// callFlags are those that call and send share.
type callFlags struct {
	*connection
	headers  []string
	orderKey string
	instance int
	wait     bool
}

func newCallFlags(flags *pflag.FlagSet) *callFlags {
	f := &callFlags{connection: appFlags(flags)}
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "add a header, as `name=value`; may be repeated")
	flags.StringVar(&f.orderKey, "order-key", "", "run calls that share this `text` one at a time, in order; implies --wait")
	countVar(flags, &f.instance, "instance", 0, 0, 255, "use this instance of the app rather than the least loaded")
	flags.BoolVar(&f.wait, "wait", false, "if there is no provider, wait for one until --timeout")
	return f
}

func (f *callFlags) options() ([]client.CallOption, error) {
	if len(f.orderKey) > wire.MaxKey {
		return nil, usagef("--order-key has %d bytes; the limit is %d", len(f.orderKey), wire.MaxKey)
	}
	options := []client.CallOption{client.OrderKey(f.orderKey), client.Instance(f.instance)}
	if f.wait {
		options = append(options, client.Wait())
	}
	headers, err := f.parseHeaders()
	for name, value := range headers {
		options = append(options, client.Header(name, value))
	}
	return options, err
}

func (f *callFlags) parseHeaders() (map[string]string, error) {
	headers := map[string]string{}
	for i, header := range f.headers {
		// People write "name: value" from habit, and its value may hold a "=".
		cut := strings.IndexAny(header, "=:")
		if cut < 1 {
			return nil, usagef("header %d is not of the form name=value", i+1)
		}
		name, value := header[:cut], header[cut+1:]
		if header[cut] == ':' {
			value = strings.TrimSpace(value)
		}
		headers[name] = value
	}
	return headers, nil
}

func (f *callFlags) hints(app string) hints {
	show := fmt.Sprintf(`"soe app show %s"`, app)
	return hints{
		client.ErrNotFound:       show + " shows whether it exists and is online. --wait waits for a provider.",
		client.ErrNoService:      show + " lists its services. --wait waits for a provider.",
		client.ErrNotAuthorized:  fmt.Sprintf(`An admin can allow it: soe app update %s --add-may-call %s`, f.app, app),
		client.ErrDeadline:       "Allow more time with --timeout. " + show + " shows its instances and queue.",
		client.ErrOverloaded:     "Try again later. " + show + " shows its instances and queue.",
		client.ErrOutcomeUnknown: "It may have run. Find out before you repeat it.",
		client.ErrMailboxFull:    `"soe mailbox list" shows what fills it, and "soe mailbox set" raises its limits.`,
		client.ErrReplyLost:      "It has run, so do not repeat it blindly.",
	}
}

func (c *cli) callCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "call APP SERVICE [BODY|@FILE|-]",
		Short: "Call a service and print its answer",
		Long: `Call a service and print its answer's exact bytes. On a terminal, control
characters are escaped and the last line is ended.`,
		Example: `  soe call billing charge '{"cents":500}'
  soe call images resize @in.png > out.png
  soe call cache evict users --all`,
		Args: arguments(2, 3),
	}
	f := newCallFlags(cmd.Flags())
	all := cmd.Flags().Bool("all", false, "call every instance of the app, and list their answers")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *all && (f.instance != 0 || f.orderKey != "") {
			return usagef("--all calls every instance, so it cannot go with --instance or --order-key")
		}
		cfg, err := f.appConfig(cmd)
		if err != nil {
			return err
		}
		options, err := f.options()
		if err != nil {
			return err
		}
		body, err := c.readBody(cmd.Context(), optional(args, 2, ""))
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
		defer cancel()
		conn, err := login(ctx, c, f.connection, client.Dial, cfg)
		if err != nil {
			return err
		}
		defer c.logout(conn)

		app, service := args[0], args[1]
		if *all {
			return f.hints(app).add(c.printAnswers(conn.Broadcast(ctx, app, service, body, options...)))
		}
		answer, err := conn.Call(ctx, app, service, body, options...)
		if err != nil {
			return f.hints(app).add(err)
		}
		return writePayload(c.Stdout, answer)
	}
	return cmd
}

// An instanceAnswer has one of its last three fields.
type instanceAnswer struct {
	Instance int     `json:"instance"`
	Text     *string `json:"answer,omitempty"`
	Binary   []byte  `json:"answer_base64,omitempty"`
	Error    string  `json:"error,omitempty"`
}

// printAnswers lists the answers to a broadcast, and returns its first error.
func (c *cli) printAnswers(broadcast func(func(client.Answer, error) bool)) error {
	var answers []instanceAnswer
	var failure error
	for answer, err := range broadcast {
		a := instanceAnswer{Instance: answer.Instance}
		switch {
		case err != nil && answer.Instance == 0:
			return err
		case err != nil:
			a.Error = err.Error()
			if failure == nil {
				failure = fmt.Errorf("instance %d: %w", answer.Instance, err)
			}
		case utf8.Valid(answer.Payload):
			a.Text = new(string(answer.Payload))
		default:
			a.Binary = answer.Payload
		}
		answers = append(answers, a)
	}
	slices.SortFunc(answers, func(a, b instanceAnswer) int { return a.Instance - b.Instance })
	err := c.print(answers, func(t *table) {
		t.row("INSTANCE", "RESULT", "ANSWER")
		for _, a := range answers {
			switch {
			case a.Error != "":
				t.row(a.Instance, "failed", a.Error)
			case a.Text != nil:
				t.row(a.Instance, "ok", strings.TrimSuffix(*a.Text, "\n"))
			default:
				t.row(a.Instance, "ok", string(a.Binary))
			}
		}
	})
	if failure != nil {
		return failure
	}
	return err
}
