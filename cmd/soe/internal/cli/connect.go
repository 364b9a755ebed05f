package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wait"
)

// connFlags are the flags that find a cluster and log in to it.
type connFlags struct {
	seeds    []string
	tls      tlsFiles
	timeout  time.Duration
	app, key string // For an admin, app is empty and key is the admin key.
	// labels are those of the session, in a command that has --label.
	labels map[string]string
	// obstacle is the last limit or certificate that a login has been waiting out.
	obstacle atomic.Pointer[error]
}

// clusterFlags declares the flags that apps and admins share.
func (f *connFlags) clusterFlags(flags *pflag.FlagSet) {
	listVar(flags, &f.seeds, "seeds", []string{"127.0.0.1:7420"}, "client addresses of nodes, as host:port or tls://host:port, or gateways as wss://host")
	f.tls.flags(flags)
	durationVar(flags, &f.timeout, "timeout", 10*time.Second, "give up after this long")
}

// appFlags declares the flags of a command that logs in as an app.
func appFlags(flags *pflag.FlagSet) *connFlags {
	f := &connFlags{}
	f.clusterFlags(flags)
	flags.StringVar(&f.app, "app", "", "`name` of the app to log in as, or NAME@APP for one of its endpoints")
	secretVar(flags, &f.key, "key", "that app's or endpoint's `key`")
	return f
}

// adminFlags declares the flags of a command that logs in with the admin key.
func adminFlags(flags *pflag.FlagSet) *connFlags {
	f := &connFlags{}
	f.clusterFlags(flags)
	secretVar(flags, &f.key, "admin-key", "the cluster's admin `key`")
	return f
}

// check refuses settings that cannot work, and returns the source of TLS configurations, if any.
func (f *connFlags) check() (func() *tls.Config, error) {
	switch {
	case len(f.seeds) == 0:
		return nil, missing("seeds", "the address of a node")
	case f.timeout == 0:
		return nil, usagef("--timeout must be more than 0")
	}
	return f.tls.follow()
}

// appConfig returns the configuration that logs in as the app, or a usage error. An
// endpoint only makes calls with it, so that it does not replace the login of its device.
func (f *connFlags) appConfig(cmd *cobra.Command) (client.Config, error) {
	if endpointkey.Is(f.key) {
		certificate, _, err := endpointkey.Parse(f.key)
		if err != nil {
			return client.Config{}, client.Errorf(client.ErrBadCredentials, "%w", err)
		}
		// A key on the command line says more than an SOE_APP that was set for something else.
		if f.app == "" || wasTyped(cmd.Flags(), "key") && !wasTyped(cmd.Flags(), "app") {
			f.app = certificate.Address
		}
	}
	switch {
	case f.app == "":
		return client.Config{}, hintError{missing("app", "the app to log in as"), `"soe app add NAME" registers one and prints its key.`}
	case f.key == "":
		return client.Config{}, missingSecret("key", fmt.Sprintf("the key of app %q", f.app))
	}
	getTLS, err := f.check()
	cfg := client.Config{
		Seeds: f.seeds, App: f.app, Key: f.key, Name: cmd.CommandPath(), Timeout: f.timeout, GetTLS: getTLS, OnDialError: f.noteObstacle,
		CallOnly: isEndpoint(f.app), Labels: f.labels,
	}
	if path := cmd.Flags().Lookup("key-file").Value.String(); endpointkey.Is(f.key) && isRegularFile(path) {
		cfg.RenewKey = func(context.Context) (string, error) { return readSecret("key-file", path) }
		cfg.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	}
	return cfg, err
}

func isEndpoint(address string) bool {
	endpoint, _ := names.SplitAddress(address)
	return endpoint != ""
}

// isRegularFile reports whether path can be read a second time, which a pipe cannot.
func isRegularFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// untilShutOut returns a context that also ends when a client that is dialed with cfg
// closes by itself, as an endpoint's does when it is replaced. shutOut then returns why.
func untilShutOut(parent context.Context, cfg *client.Config) (ctx context.Context, shutOut func() error) {
	ctx, cancel := context.WithCancelCause(parent)
	onState := cfg.OnState
	cfg.OnState = func(s client.Status) {
		onState(s)
		if s.State == client.Closed {
			cancel(s.Err)
		}
	}
	return ctx, func() error {
		if e, ok := errors.AsType[*client.Error](context.Cause(ctx)); ok {
			return e
		}
		return nil
	}
}

// adminConfig returns the configuration that logs in as an admin, or a usage error.
func (f *connFlags) adminConfig(cmd *cobra.Command) (admin.Config, error) {
	if f.key == "" {
		return admin.Config{}, missingSecret("admin-key", "the cluster's admin key")
	}
	getTLS, err := f.check()
	return admin.Config{Seeds: f.seeds, Key: f.key, Name: cmd.CommandPath(), Timeout: f.timeout, GetTLS: getTLS, OnDialError: f.noteObstacle}, err
}

func (f *connFlags) noteObstacle(err error) { f.obstacle.Store(&err) }

// withLoginHint adds to the error of a dial what to try next.
func (f *connFlags) withLoginHint(err error) error {
	if isUnknownCA(err) {
		return hintError{err, "Name the CA that signed the servers' certificate with --tls-ca FILE."}
	}
	if _, refused := errors.AsType[*tls.CertificateVerificationError](err); refused {
		return hintError{err, "Check that the servers' certificate is valid by this machine's clock, and that it names the hosts in --seeds."}
	}
	// This alert also comes if a certificate was given, since crypto/tls sends none from a CA
	// that the server does not accept. The alert has no exported type, so its text is matched.
	if err != nil && strings.Contains(err.Error(), "tls: certificate required") {
		return hintError{err, "The nodes want a client certificate, from a CA in their --tls-client-ca. Give one with --tls-client-cert and --tls-client-key."}
	}
	h := hints{
		client.ErrBadCredentials: "Check --admin-key: it must be the one that the servers were started with.",
		client.ErrUnavailable: fmt.Sprintf(`Check --seeds (%s), and that more than half of the nodes are up. "soe dev" starts a local cluster.`,
			strings.Join(f.seeds, ",")),
		client.ErrLimit: `"soe session list" shows who is logged in, and "soe server --help" the limits that can be raised.`,
	}
	if f.app != "" {
		h[client.ErrBadCredentials] = `Check --app and --key. "soe app list" shows the apps, and "soe app rotate-key" replaces a lost key.`
	}
	if endpointkey.Is(f.key) {
		h[client.ErrBadCredentials] = `An endpoint's key works only for its own --app, and must have been made from the app's present key. "soe endpoint key" makes one.`
	}
	return h.add(err)
}

func isUnknownCA(err error) bool {
	_, ok := errors.AsType[x509.UnknownAuthorityError](err)
	return ok
}

// describeObstacle is for a command that goes on trying, and so prints no hint.
func describeObstacle(err error) string {
	if isUnknownCA(err) {
		return err.Error() + "; name its CA with --tls-ca"
	}
	return fmt.Sprint(err)
}

// login runs dial, and adds a hint to its error. If dial takes more than a second, a
// terminal is shown what it is waiting for. From then on an unknown CA ends it, since the
// other seeds have had their turn, and waiting would not help.
func login[Config, Result any](ctx context.Context, c *cli, f *connFlags, dial func(context.Context, Config) (Result, error), cfg Config) (Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	waiting, stopWaiting := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { c.watchLogin(waiting, f, cancel) })
	result, err := dial(ctx, cfg)
	stopWaiting()
	watcher.Wait()
	return result, f.withLoginHint(err)
}

// watchLogin shows each second what a login waits for, until ctx ends. It calls giveUp
// if that is an unknown CA.
func (c *cli) watchLogin(ctx context.Context, f *connFlags, giveUp func()) {
	if !wait.Sleep(ctx, time.Second) {
		return
	}
	show, erase := c.progress()
	defer erase()
	for {
		switch obstacle := f.obstacle.Load(); {
		case obstacle == nil:
			show("Waiting for a leader at %s", escape(strings.Join(f.seeds, ","), ""))
		case isUnknownCA(*obstacle):
			giveUp()
		default:
			show("Still trying: %s", escape((*obstacle).Error(), ""))
		}
		if !wait.Sleep(ctx, time.Second) {
			return
		}
	}
}

// loginWithTimeout is login for a command in which --timeout bounds only the login.
func loginWithTimeout[Config, Result any](ctx context.Context, c *cli, f *connFlags, dial func(context.Context, Config) (Result, error), cfg Config) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	return login(ctx, c, f, dial, cfg)
}

// dialWithRetry logs in for a command that runs until it is stopped. It keeps trying
// until ctx ends, or for --timeout if the user gave one, even at a limit: the instance
// that this one replaces may be about to leave. It calls onObstacle with each limit or
// certificate that keeps it out, and onSlow if it takes long for another reason.
func (f *connFlags) dialWithRetry(ctx context.Context, cfg client.Config, timeoutGiven bool, onSlow func(), onObstacle func(reason string)) (*client.Client, error) {
	if timeoutGiven {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.timeout)
		defer cancel()
	}
	notice := time.AfterFunc(2*time.Second, onSlow)
	defer notice.Stop()
	cfg.OnDialError = func(err error) {
		notice.Stop()
		if last := f.obstacle.Swap(&err); last == nil || (*last).Error() != err.Error() {
			onObstacle(describeObstacle(err))
		}
	}
	backoff := wait.Backoff{Min: 200 * time.Millisecond, Max: 3 * time.Second}
	for {
		conn, err := client.Dial(ctx, cfg)
		if !errors.Is(err, client.ErrLimit) || ctx.Err() != nil {
			return conn, f.withLoginHint(err)
		}
		cfg.OnDialError(err)
		pause := backoff.Next()
		if !wait.Sleep(ctx, pause/2+rand.N(pause/2)) {
			return nil, f.withLoginHint(err)
		}
	}
}

// logout ends the session of a command that has finished or failed. If the logout fails,
// the session expires by itself.
func (c *cli) logout(conn *client.Client) {
	ctx, cancel := c.shutdownContext(time.Second)
	defer cancel()
	_ = conn.Shutdown(ctx)
}

// An adminFunc is the body of an admin command. Its context ends at --timeout. A list
// is read with the command's own context instead, so that --timeout bounds each page.
type adminFunc func(ctx context.Context, cluster *admin.Client, args []string) error

// asAdmin gives cmd the admin flags, and makes it log in and run body.
func (c *cli) asAdmin(cmd *cobra.Command, body adminFunc) *cobra.Command {
	f := adminFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := f.adminConfig(cmd)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
		defer cancel()
		cluster, err := login(ctx, c, f, admin.Dial, cfg)
		if err != nil {
			return err
		}
		defer cluster.Close()
		return hints{
			client.ErrOutcomeUnknown: `"soe audit" shows whether it was.`,
		}.add(body(ctx, cluster, args))
	}
	return cmd
}
