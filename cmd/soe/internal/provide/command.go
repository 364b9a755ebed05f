package provide

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/procgroup"
	"github.com/soe-router/soe/internal/excerpt"
)

// envPrefix starts the name of each environment variable that describes a call.
const envPrefix = "SOE_CALL_"

// killTimeout bounds the wait for programs that have been killed.
const killTimeout = 3 * time.Second

// Commands makes handlers that run programs. The zero value is ready to use.
type Commands struct {
	// running is held for reading by each handler, and for writing by Wait.
	running sync.RWMutex
}

// Wait returns when the programs of calls that were cancelled have been killed, which
// happens in the background. A provider that exited sooner would leave them running.
func (c *Commands) Wait() {
	idle := make(chan struct{})
	go func() {
		c.running.Lock()
		defer c.running.Unlock()
		close(idle)
	}()
	select {
	case <-idle:
	case <-time.After(killTimeout):
	}
}

// Handler returns a handler that runs argv, with no shell, once for each call.
// The payload is its standard input and the answer its standard output. Its
// standard error goes to log, which must be safe for concurrent use. The program
// and its children are killed if the call is cancelled or its body is cut.
func (c *Commands) Handler(argv []string, log io.Writer) (client.ReaderHandler, error) {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return nil, err
	}
	// This provider may itself have been started by a call, whose variables must not
	// leak into others.
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, envPrefix) })

	return func(ctx context.Context, req *client.Request, body io.Reader, answer io.Writer) error {
		c.running.RLock()
		defer c.running.RUnlock()
		runCtx, kill := context.WithCancelCause(ctx)
		defer kill(nil)
		p := &process{cmd: procgroup.Command(runCtx, path, argv[1:]...), ctx: runCtx, kill: kill}
		p.cmd.Env = slices.Concat(inherited, callEnv(req))
		stderr := &stderrTail{log: log}

		switch err := p.run(body, req.Stream, answer, stderr); {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case runCtx.Err() != nil:
			return context.Cause(runCtx)
		default:
			return fmt.Errorf("the command failed: %w%s", err, errorDetail(stderr.String()))
		}
	}, nil
}

// callEnv returns the environment variables that describe a call to its program. The
// prefix keeps a caller's headers from setting any other variable, such as PATH.
func callEnv(req *client.Request) (env []string) {
	variables := fields{}
	set := func(name, value string) {
		variables.set(envPrefix+name, value, strings.ContainsRune(value, 0)) // A variable can hold any other byte.
	}
	set("ID", req.CallID())
	set("SERVICE", req.Service)
	set("APP", req.App)
	set("ENDPOINT", req.Endpoint)
	set("INSTANCE", strconv.Itoa(req.Instance))
	set("ORDER_KEY", req.OrderKey())
	if d := req.Delivery; d != nil {
		set("MESSAGE_ID", strconv.FormatUint(d.ID, 10))
		set("ATTEMPT", strconv.Itoa(d.Attempt))
		set("FALLBACK_FOR", d.For)
	}
	for name, value := range req.Headers() {
		set("HEADER_"+strings.Map(envRune, name), value)
	}
	variables.listEncoded(envPrefix+"ENCODED", " ")
	for name, variable := range variables {
		env = append(env, name+"="+variable.value)
	}
	return env
}

// envRune maps a character of a header's name to one that a variable's name may have.
func envRune(r rune) rune {
	switch {
	case 'a' <= r && r <= 'z':
		return r - 'a' + 'A'
	case 'A' <= r && r <= 'Z', '0' <= r && r <= '9':
		return r
	}
	return '_'
}

// A stderrTail copies what is written to a log, and keeps the last maxErrorDetail bytes.
type stderrTail struct {
	log  io.Writer
	last []byte
	cut  bool // whether more was written than last has
}

func (t *stderrTail) Write(p []byte) (int, error) {
	_, _ = t.log.Write(p) // A broken log must not fail the call.
	t.last = append(t.last, p...)
	if excess := len(t.last) - maxErrorDetail; excess > 0 {
		t.last, t.cut = t.last[excess:], true
	}
	return len(p), nil
}

// String returns the bytes that were kept, after a mark if any were dropped.
func (t *stderrTail) String() string {
	if t.cut {
		return excerpt.CutMark + string(t.last)
	}
	return string(t.last)
}
