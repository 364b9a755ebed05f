package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

// testTimeout is how long a test waits for what should come at once.
const testTimeout = 60 * time.Second

// A shell runs commands with its environment and standard input.
type shell struct {
	t     *testing.T
	env   map[string]string
	stdin io.Reader
}

// newShell returns a shell with no cluster. Its seed is a closed port.
func newShell(t *testing.T) shell {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return shell{t: t, env: map[string]string{"SOE_SEEDS": l.Addr().String()}}
}

func adminShell(t *testing.T, c *soetest.Cluster) shell {
	return shell{t: t, env: map[string]string{
		"SOE_SEEDS": strings.Join(c.Seeds(), ","), "SOE_ADMIN_KEY": c.AdminKey(), "SOE_TIMEOUT": testTimeout.String(),
	}}
}

func (s shell) with(pairs ...string) shell {
	s.env = maps.Clone(s.env)
	for i := 0; i < len(pairs); i += 2 {
		s.env[pairs[i]] = pairs[i+1]
	}
	return s
}

func (s shell) as(app client.Config) shell { return s.with("SOE_APP", app.App, "SOE_KEY", app.Key) }

func (s shell) withStdin(text string) shell {
	s.stdin = strings.NewReader(text)
	return s
}

// A syncBuffer collects a command's output while a test reads it.
type syncBuffer struct {
	mu sync.Mutex // guards b
	b  bytes.Buffer
}

func (o *syncBuffer) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.Write(p)
}

func (o *syncBuffer) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.String()
}

// A job is a command that has been started.
type job struct {
	t               *testing.T
	args            []string
	stdout, stderr  syncBuffer
	stop, forceStop context.CancelFunc
	done            chan struct{}
	code            int
}

func (s shell) start(args ...string) *job {
	ctx, stop := context.WithCancel(context.Background())
	forceStopCtx, forceStop := context.WithCancel(context.Background())
	j := &job{t: s.t, args: args, stop: stop, forceStop: forceStop, done: make(chan struct{})}
	if s.stdin == nil {
		s.stdin = strings.NewReader("")
	}
	go func() {
		defer close(j.done)
		j.code = Run(ctx, args, Env{Stdin: s.stdin, Stdout: &j.stdout, Stderr: &j.stderr, ForceStop: forceStopCtx,
			Getenv: func(name string) string { return s.env[name] }})
	}()
	s.t.Cleanup(func() {
		stop()
		forceStop()
		<-j.done
	})
	return j
}

// exits waits for the job, and checks its exit code and what it said.
func (j *job) exits(code int, wantStderr ...string) *job {
	j.t.Helper()
	select {
	case <-j.done:
	case <-time.After(2 * testTimeout):
		j.t.Fatalf("soe %q still runs:\n%s", j.args, &j.stderr)
	}
	if j.code != code {
		j.t.Fatalf("soe %q exited with %d, want %d:\n%s%s", j.args, j.code, code, &j.stdout, &j.stderr)
	}
	contains(j.t, j.stderr.String(), wantStderr...)
	return j
}

// ok runs a command that must succeed, and returns its standard output.
func (s shell) ok(args ...string) string {
	s.t.Helper()
	return s.start(args...).exits(exitDone).stdout.String()
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return v
}

func asJSON[T any](s shell, args ...string) T {
	s.t.Helper()
	return decode[T](s.t, s.ok(append(args, "-o", "json")...))
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (o *syncBuffer) waitFor(t *testing.T, text string) {
	t.Helper()
	eventually(t, "the output has "+text, func() bool { return strings.Contains(o.String(), text) })
}

func tempFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func serving(name string, handler client.Handler) *client.Mux {
	mux := client.NewMux()
	mux.Handle(name, handler)
	return mux
}
