package console

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/console/internal/stats"
	"github.com/soe-router/soe/internal/wire"
)

// Config describes a console. AdminKeys, Dialer and Status are required.
type Config struct {
	// Node is the name of the node that the console runs on. The pages show it,
	// and the audit log names it for each change that is made here.
	Node string
	// AdminKeys holds the admin key, and also the previous one during a rotation.
	// Each of them signs in to the console, and the console logs in to the cluster
	// with whichever the leader accepts.
	AdminKeys []string
	// ViewerKey, if set, signs in to a console that can change nothing.
	ViewerKey string
	// ClusterKeys are secrets that are mixed into the signatures of cookies, so
	// that a cookie works on every node that has the same ones. The first signs new
	// cookies. Without any, a cookie works only at this console, until it is closed.
	ClusterKeys []string
	// Dialer returns a connection to a node's router, whatever the address.
	Dialer func(ctx context.Context, network, address string) (net.Conn, error)
	// Status returns the cluster as this node sees it. It must return promptly
	// even if there is no leader, since that is when the console is needed most.
	Status func(context.Context) admin.Status
	// Logins limits the wrong keys that an address may try. If it is nil, keys
	// can be guessed at any rate.
	Logins LoginGuard
	// Logger is told of each change and each wrong key. The default is slog.Default().
	Logger *slog.Logger
}

// A LoginGuard limits failed logins. The address is a request's RemoteAddr, and
// the app is always "console".
type LoginGuard interface {
	// CheckLogin returns an error if the address has tried too many wrong keys.
	CheckLogin(address, app string) error
	// LoginFailed counts a wrong key.
	LoginFailed(address, app string)
}

// A Console is the http.Handler of the pages, the API and the profiles.
type Console struct {
	cfg     Config
	handler http.Handler
	started time.Time

	keys []accessKey
	// keyCheckMu makes the check of a key and the count of a wrong one a single
	// step. Otherwise guesses sent all at once would pass the limit before any of
	// them had been counted.
	keyCheckMu sync.Mutex

	// These hold what the leader has sent without being asked.
	stats        *stats.Recorder
	events       eventLog
	leaderAlerts atomic.Pointer[[]admin.Alert]

	// These hold the answers that every open page asks for again and again.
	status   cache[admin.Status]
	registry cache[[]admin.AppStatus]
	bans     cache[[]admin.Ban]

	stop    context.CancelFunc // ends stayLoggedIn
	running sync.WaitGroup

	sessionMu sync.Mutex    // guards session and loggedIn
	session   *admin.Client // nil until the first login, and after a refusal
	loggedIn  chan struct{} // closed when session is set
}

// Start returns a console, which must be closed. It serves at once, and logs in
// to the cluster in the background as soon as there is a leader.
func Start(cfg Config) (*Console, error) {
	switch {
	case len(cfg.AdminKeys) == 0 || slices.ContainsFunc(cfg.AdminKeys, isBlank):
		return nil, errors.New("console: Config.AdminKeys needs a key, and may not hold a blank one")
	case cfg.ViewerKey != "" && isBlank(cfg.ViewerKey):
		return nil, errors.New("console: Config.ViewerKey is blank")
	case cfg.Dialer == nil || cfg.Status == nil:
		return nil, errors.New("console: Config.Dialer and Config.Status are required")
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	if cfg.Logins == nil {
		cfg.Logins = unlimitedLogins{}
	}
	ctx, stop := context.WithCancel(context.Background())
	c := &Console{
		cfg: cfg, started: time.Now(), keys: accessKeys(cfg), stats: stats.NewRecorder(),
		stop: stop, loggedIn: make(chan struct{}),
	}
	c.handler = c.newHandler()
	c.running.Go(func() { c.stayLoggedIn(ctx) })
	return c, nil
}

// ServeHTTP serves the paths that the package comment lists. To mount the console
// below a prefix, use [http.StripPrefix].
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) { c.handler.ServeHTTP(w, r) }

// Close logs the console out of the cluster. It returns within a fraction of a
// second even if there is no leader, and may be called more than once.
func (c *Console) Close() {
	c.stop()
	c.running.Wait()
}

type unlimitedLogins struct{}

func (unlimitedLogins) CheckLogin(_, _ string) error { return nil }
func (unlimitedLogins) LoginFailed(_, _ string)      {}

// isBlank reports whether a key is only white space, which an empty token would match.
func isBlank(key string) bool { return wire.TrimKey(key) == "" }
