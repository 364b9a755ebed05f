package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// callFlags are the flags that "soe call" and "soe send" share.
type callFlags struct {
	*connFlags
	headers        []string
	encodedHeaders []string
	orderKey       string
	instance       int
	selector       map[string]string
	wait           bool
}

func newCallFlags(flags *pflag.FlagSet) *callFlags {
	f := &callFlags{connFlags: appFlags(flags)}
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "add a header, as `name=value`; may be repeated")
	flags.StringArrayVar(&f.encodedHeaders, "encoded-header", nil, "add a header, as a percent-encoded `name=value` whose name may have colons; may be repeated")
	flags.StringVar(&f.orderKey, "order-key", "", "run calls that share this `text` one at a time, in order; implies --wait")
	countVar(flags, &f.instance, "instance", 0, 0, 255, "use this instance of the app rather than the least loaded")
	selectVar(flags, &f.selector)
	labelVar(flags, &f.labels, callerLabelUsage)
	flags.BoolVar(&f.wait, "wait", false, "if there is no provider, wait for one until --timeout")
	return f
}

// A request is what "soe call" or "soe send" was asked to do, apart from the body.
type request struct {
	flags        *callFlags
	config       client.Config
	app, service string // the target
	headers      map[string]string
	fallback     client.FallbackTarget
	options      []client.CallOption // These include the headers and the fallback.
}

// request checks the flags, and combines them with the APP and SERVICE arguments.
func (f *callFlags) request(cmd *cobra.Command, args []string) (request, error) {
	cfg, err := f.appConfig(cmd)
	if err != nil {
		return request{}, err
	}
	if len(f.orderKey) > wire.MaxKey {
		return request{}, usagef("--order-key has %d bytes; the limit is %d", len(f.orderKey), wire.MaxKey)
	}
	if err := checkTarget(args[0], f.instance); err != nil {
		return request{}, usageError{err}
	}
	if f.wait && (request{app: args[0]}).toAllEndpoints() {
		return request{}, usagef("%s is the endpoints that are online now, so it cannot go with --wait", args[0])
	}
	if err := checkSelector(f.selector, args[0], f.instance); err != nil {
		return request{}, err
	}
	headers, err := f.parseHeaders()
	if err != nil {
		return request{}, err
	}
	options := append(selectOptions(f.selector), client.OrderKey(f.orderKey), client.Instance(f.instance))
	if f.wait {
		options = append(options, client.Wait())
	}
	for name, value := range headers {
		options = append(options, client.Header(name, value))
	}
	return request{flags: f, config: cfg, app: args[0], service: args[1], headers: headers, options: options}, nil
}

// checkTarget refuses an endpoint's address that no cluster would accept.
func checkTarget(address string, instance int) error {
	switch endpoint, app := names.SplitAddress(address); {
	case !strings.Contains(address, "@"):
		return nil
	case instance != 0:
		return errors.New("an endpoint has no instances to choose from")
	case endpoint == names.AllEndpoints:
		return names.CheckApp(app)
	}
	return names.CheckAddress(address)
}

// toAllEndpoints reports whether the target is "*@APP".
func (r request) toAllEndpoints() bool {
	endpoint, _ := names.SplitAddress(r.app)
	return endpoint == names.AllEndpoints
}

// withBody reads the BODY, @FILE or - argument, logs in and runs send. The
// --timeout starts only once the body has been read, since a person may be typing it.
func (c *cli) withBody(ctx context.Context, req request, arg string, send func(context.Context, *client.Client, []byte) error) error {
	body, err := c.readBody(ctx, arg)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, req.flags.timeout)
	defer cancel()
	conn, err := login(ctx, c, req.flags.connFlags, client.Dial, req.config)
	if err != nil {
		return err
	}
	defer c.logout(conn)
	return send(ctx, conn, body)
}

// parseHeaders returns the headers of both flags. If both give a name, --encoded-header wins.
func (f *callFlags) parseHeaders() (map[string]string, error) {
	headers := map[string]string{}
	for i, header := range f.headers {
		name, value, ok := splitHeader(header)
		if !ok {
			return nil, usagef("header %d is not of the form name=value", i+1)
		}
		headers[name] = value
	}
	for i, header := range f.encodedHeaders {
		name, value, err := decodeHeader(header)
		if err != nil {
			return nil, usagef("--encoded-header %d: %w", i+1, err)
		}
		headers[name] = value
	}
	return headers, nil
}

// splitHeader splits "name=value", or "name: value" as people write it in HTTP. The
// first separator counts, since a value may contain either, as in "cookie:a=b".
func splitHeader(header string) (name, value string, ok bool) {
	cut := strings.IndexAny(header, "=:")
	if cut < 1 {
		return "", "", false
	}
	name, value = header[:cut], header[cut+1:]
	if header[cut] == ':' {
		value = strings.TrimSpace(value)
	}
	return name, value, true
}

// decodeHeader splits "name=value" and percent-decodes both parts. A colon is no
// separator here, so this can give any name and any value.
func decodeHeader(header string) (name, value string, err error) {
	name, value, ok := strings.Cut(header, "=")
	if !ok || name == "" {
		return "", "", errors.New("it is not of the form name=value")
	}
	name, nameErr := url.PathUnescape(name)
	value, valueErr := url.PathUnescape(value)
	if nameErr != nil || valueErr != nil {
		return "", "", errors.New("a % is not followed by two hex digits; write a percent sign as %25")
	}
	return name, value, nil
}

// hints returns the suggestions for a failed call to a service of an app or an endpoint.
func (f *callFlags) hints(address, service string) hints {
	endpoint, app := names.SplitAddress(address)
	_, caller := names.SplitAddress(f.app)
	show := fmt.Sprintf(`"soe app show %s"`, app)
	h := hints{
		client.ErrNotFound:       show + " shows whether it exists and is online. --wait waits for a provider.",
		client.ErrNoService:      show + " lists its services. --wait waits for a provider.",
		client.ErrNotAuthorized:  fmt.Sprintf(`An admin can allow it: soe app update %s --add-may-call %s/%s`, caller, app, service),
		client.ErrUnsupported:    `A TCP or HTTP service is reached with "soe forward". Otherwise compare "soe version" with the versions in "soe status".`,
		client.ErrDeadline:       "Allow more time with --timeout. " + show + " shows its instances and queue.",
		client.ErrOverloaded:     "Try again later. " + show + " shows its instances and queue.",
		client.ErrOutcomeUnknown: "It may have run. Find out before you repeat it.",
		client.ErrMailboxFull:    `"soe mailbox list" shows what fills it. "soe mailbox set" raises the limits of one mailbox, and "soe server --max-mailbox-bytes" that of all.`,
		client.ErrReplyLost:      "It has run, so do not repeat it blindly.",
	}
	switch {
	case f.wait:
		h[client.ErrNotFound] = `"soe app list" shows the apps.`
	case len(f.selector) > 0:
		h[client.ErrNotFound] = show + " shows the labels of its instances. --wait waits for one that has those of --select."
	}
	if endpoint != "" {
		list := fmt.Sprintf(`"soe endpoint list %s`, app)
		h[client.ErrNotFound] = `An endpoint's address is NAME@APP, and "soe app list" shows the apps.`
		h[client.ErrOffline] = list + `" shows who is online. --wait waits for the endpoint, and "soe send --durable" leaves it a message.`
		h[client.ErrNoService] = list + ` --details" shows the services of each endpoint.`
		h[client.ErrDeadline] = "Allow more time with --timeout. " + list + `" shows who is online.`
	}
	if endpoint == names.AllEndpoints {
		h[client.ErrOffline] = fmt.Sprintf(`"soe endpoint list %s --details" shows who is online, and their services.`, app)
		h[client.ErrTooLarge] = "Send less, or call each endpoint by its name."
	}
	if endpointkey.Is(f.key) {
		h[client.ErrNotAuthorized] = "Both the app's may_call and the endpoint's key must allow it. A broadcast to *@APP also needs a key made with --list."
	}
	return h
}

func (c *cli) callCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "call APP SERVICE [BODY|@FILE|-]",
		Short: "Call a service and print its answer",
		Long: `Call a service and print its answer's exact bytes. On a terminal, control
characters are escaped and the last line is ended.

APP may be an endpoint, NAME@APP. '*@APP' calls all that are online, as with --all.

The body and the answer may have any size. A --timeout that is set bounds the whole
call. Its default bounds only each wait for the provider.`,
		Example: `  soe call billing charge '{"cents":500}'
  soe call images resize @in.png > out.png
  soe call cache evict users --all
  soe call billing charge --select version=2
  soe call shop-0421@till price 90`,
		Args: argCount(2, 3),
	}
	f := newCallFlags(cmd.Flags())
	all := cmd.Flags().Bool("all", false, "call every instance of the app, or every login of the endpoint, and list their answers")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *all && (f.instance != 0 || f.orderKey != "") {
			return usagef("--all calls every instance, so it cannot go with --instance or --order-key")
		}
		req, err := f.request(cmd, args)
		if err != nil {
			return err
		}
		if !*all && !req.toAllEndpoints() {
			return c.callOne(cmd.Context(), req, optional(args, 2, ""), cmd.Flags().Changed("timeout"))
		}
		return c.withBody(cmd.Context(), req, optional(args, 2, ""), func(ctx context.Context, conn *client.Client, body []byte) error {
			return f.hints(req.app, req.service).add(c.printAnswers(req.broadcast(ctx, conn, body)))
		})
	}
	return cmd
}

// broadcast is Client.Broadcast, and fails if it has reached nobody, as after a typo in the service.
func (r request) broadcast(ctx context.Context, conn *client.Client, body []byte) iter.Seq2[client.Answer, error] {
	return func(yield func(client.Answer, error) bool) {
		empty := true
		for answer, err := range conn.Broadcast(ctx, r.app, r.service, body, r.options...) {
			empty = false
			if !yield(answer, err) {
				return
			}
		}
		if empty {
			yield(client.Answer{}, client.Errorf(client.ErrOffline, "nobody at %s is online with the service %q", r.app, r.service))
		}
	}
}

// An instanceAnswer is one instance's or endpoint's answer to a broadcast. Only one of
// Text, Binary and Error is set.
type instanceAnswer struct {
	Instance int     `json:"instance,omitempty"`
	Endpoint string  `json:"endpoint,omitempty"`
	Text     *string `json:"answer,omitempty"`
	Binary   []byte  `json:"answer_base64,omitempty"`
	Error    string  `json:"error,omitempty"`
}

// source returns the kind and the name of whoever gave the answer.
func (a instanceAnswer) source() (kind, name string) {
	if a.Endpoint != "" {
		return "endpoint", a.Endpoint
	}
	return "instance", strconv.Itoa(a.Instance)
}

// printAnswers lists the answers to a broadcast, and returns its first error.
func (c *cli) printAnswers(broadcast iter.Seq2[client.Answer, error]) error {
	answers, heading := []instanceAnswer{}, "endpoint"
	var failure error
	for answer, err := range broadcast {
		a := instanceAnswer{Instance: answer.Instance, Endpoint: answer.Endpoint}
		if err != nil && a.Instance == 0 && a.Endpoint == "" {
			if len(answers) == 0 { // The broadcast as a whole failed.
				return err
			}
			failure = cmp.Or(failure, err) // It counts the endpoints that have no result of their own.
			continue
		}
		kind, name := a.source()
		heading = kind
		switch {
		case err != nil:
			a.Error = err.Error()
			failure = cmp.Or(failure, fmt.Errorf("%s %s: %w", kind, name, err))
		case utf8.Valid(answer.Payload):
			a.Text = new(string(answer.Payload))
		default:
			a.Binary = answer.Payload
		}
		answers = append(answers, a)
	}
	slices.SortFunc(answers, func(a, b instanceAnswer) int {
		return cmp.Or(a.Instance-b.Instance, cmp.Compare(a.Endpoint, b.Endpoint))
	})
	err := c.print(answers, func(t *table) {
		t.row(strings.ToUpper(heading), "RESULT", "ANSWER")
		for _, a := range answers {
			switch _, name := a.source(); {
			case a.Error != "":
				t.row(name, "failed", a.Error)
			case a.Text != nil:
				t.row(name, "ok", strings.TrimSuffix(*a.Text, "\n"))
			default:
				t.row(name, "ok", string(a.Binary))
			}
		}
	})
	if failure != nil {
		return failure
	}
	return err
}
