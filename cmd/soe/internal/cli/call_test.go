package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/linesend"
	"github.com/soe-router/soe/cmd/soe/internal/provide"
	"github.com/soe-router/soe/soetest"
)

// callShell starts a node, and returns a shell that is logged in as an app which may
// call the returned app.
func callShell(t *testing.T) (shell, *soetest.Cluster, client.Config) {
	t.Parallel()
	c := soetest.NewNode(t)
	return adminShell(t, c).as(c.AddApp("shop", "billing", "absent")), c, c.AddApp("billing")
}

func TestCallPrintsTheAnswersExactBytes(t *testing.T) {
	s, c, billing := callShell(t)
	c.Dial(billing.App, serving("echo", provide.Echo))
	const body = "\ufeff\x00\x1b\xff\r\n"
	for name, got := range map[string]string{
		"argument": s.ok("call", "billing", "echo", body),
		"file":     s.ok("call", "billing", "echo", "@"+tempFile(t, body)),
		"stdin":    s.withStdin(body).ok("call", "billing", "echo", "-"),
	} {
		if got != body {
			t.Errorf("from %s: %q", name, got)
		}
	}
	if got := s.ok("call", "billing", "echo"); got != "" {
		t.Errorf("without a body: %q", got)
	}
}

func TestAHeaderIsSplitAtItsFirstSeparatorUnlessItIsEncoded(t *testing.T) {
	s, c, billing := callShell(t)
	c.Dial(billing.App, serving("headers", func(_ context.Context, r *client.Request) ([]byte, error) {
		var seen []byte
		for name, value := range r.Headers() {
			seen = fmt.Append(seen, name, "|", value)
		}
		return seen, nil
	}))
	for _, tc := range []struct{ flag, header, want string }{
		{"-H", "cookie:a=b", "cookie|a=b"},
		{"-H", "cookie: a=b", "cookie|a=b"},
		{"-H", "a:b:c=d: e=f", "a|b:c=d: e=f"},
		{"-H", "a=b: c", "a|b: c"},
		{"-H", "grüße= x", "grüße| x"},
		{"-H", "a%3Ab=100%", "a%3Ab|100%"},
		{"--encoded-header", "app:trace=7", "app:trace|7"},
		{"--encoded-header", "a%3db=%00%FF+=%25", "a=b|\x00\xff+=%"},
	} {
		if got := s.ok("call", "billing", "headers", tc.flag, tc.header); got != tc.want {
			t.Errorf("%s %q arrived as %q, want %q", tc.flag, tc.header, got, tc.want)
		}
	}
	for _, tc := range []struct{ flag, header, want string }{
		{"-H", "a", "name=value"},
		{"-H", "=a", "name=value"},
		{"-H", ":a=b", "name=value"},
		{"--encoded-header", "a: b", "name=value"},
		{"--encoded-header", "=a", "name=value"},
		{"--encoded-header", "a%=b", "%25"},
		{"--encoded-header", "a=100%", "%25"},
	} {
		s.start("call", "billing", "headers", tc.flag, tc.header).exits(2, tc.want)
	}
}

func FuzzAnyHeaderCanBeGivenEncoded(f *testing.F) {
	f.Add("app:trace=", "\x00 100%")
	f.Fuzz(func(t *testing.T, name, value string) {
		encode := strings.NewReplacer("%", "%25", "=", "%3D").Replace
		gotName, gotValue, err := decodeHeader(encode(name) + "=" + encode(value))
		if name != "" && (err != nil || gotName != name || gotValue != value) {
			t.Errorf("%q=%q became %q=%q, %v", name, value, gotName, gotValue, err)
		}
	})
}

func TestCallPassesItsOptions(t *testing.T) {
	s, c, billing := callShell(t)
	for _, name := range []string{"first", "second"} {
		c.Dial(billing.App, serving("who", func(_ context.Context, r *client.Request) ([]byte, error) {
			return fmt.Append(nil, name, "|", r.Header("a"), "|", r.Header("b"), "|", r.OrderKey()), nil
		}))
	}
	contains(t, s.ok("call", "billing", "who", "-H", "a=1,2:3", "-H", "b: x=y", "--order-key", "k"), "|1,2:3|x=y|k")
	contains(t, s.ok("call", "billing", "who", "--instance", "2"), "second")
	all := asJSON[[]instanceAnswer](s, "call", "billing", "who", "--all")
	if len(all) != 2 || *all[0].Text != "first|||" || *all[1].Text != "second|||" || all[1].Instance != 2 {
		t.Errorf("--all: %+v", all)
	}
}

func TestEachFailureOfACallHasItsExitCode(t *testing.T) {
	s, c, billing := callShell(t)
	s.start("call", "billing", "fail").exits(exitNotFound, "--wait")
	s.start("call", "billing", "fail", "--all").exits(exitNotFound)
	waiting := s.start("call", "billing", "fail", "--wait")
	c.Dial(billing.App, serving("fail", func(context.Context, *client.Request) ([]byte, error) {
		return nil, errors.New("no\x1b[2J\nsoe: forged")
	}))
	waiting.exits(exitFailed, `no\x1b[2J`, "\n     soe: forged")
	contains(t, s.start("call", "billing", "fail", "--all").exits(exitFailed, "instance 1").stdout.String(), "failed")

	s.start("call", "absent", "x").exits(exitNotFound)
	s.start("send", "billing", "other").exits(exitNotFound, "soe app show billing")
	s.start("call", "billing", "other", "--wait", "--timeout", "3s").exits(exitDeadline, "--timeout")
	s.start("call", "console", "x").exits(exitRefused, "soe app update shop --add-may-call console/x")
	s.start("call", "billing", "x", "--key", "wrong").exits(exitRefused, "Check --app and --key")
	s.withStdin(strings.Repeat("x", 5<<20)).start("call", "billing", "fail", "-").exits(exitFailed, "--max-payload")
	s.start("call", "billing", "x", "@"+t.TempDir()).exits(exitUsage, "is a folder")
}

// An inbox is a handler that keeps its messages, and refuses "bad".
type inbox struct {
	mu       sync.Mutex // guards messages
	messages []string
}

func (in *inbox) handle(_ context.Context, r *client.Request) ([]byte, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if string(r.Payload) == "bad" {
		return nil, errors.New("refused")
	}
	in.messages = append(in.messages, string(r.Payload))
	return nil, nil
}

func (in *inbox) all() []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.messages)
}

func TestSendDeliversEveryLineInOrder(t *testing.T) {
	s, c, billing := callShell(t)
	var in inbox
	c.Dial(billing.App, serving("log", in.handle))
	want := []string{"one\ntwo"}
	if out := s.ok("send", "billing", "log", want[0]); out != "" {
		t.Errorf("send printed %q", out)
	}
	for i := range 3000 {
		want = append(want, fmt.Sprint(" line ", i))
	}
	totals := asJSON[linesend.Totals](s.withStdin("\ufeff"+strings.Join(want[1:], "\r\n")+"\r\n\r\n"), "send", "billing", "log", "--lines", "--order-key", "k")
	if got := in.all(); totals != (linesend.Totals{Sent: 3000, Skipped: 1}) || !slices.Equal(got, want) {
		t.Errorf("%+v, and %d messages arrived", totals, len(got))
	}
}

func TestSendCountsRefusedLinesAndGoesOn(t *testing.T) {
	s, c, billing := callShell(t)
	s.withStdin("a\nb\nc\n").start("send", "billing", "log", "--lines").exits(exitNotFound, "Sent 0 messages", "line 1")
	var in inbox
	c.Dial(billing.App, serving("log", in.handle))
	s.withStdin("bad\na\nbad\nb\n").start("send", "billing", "log", "--lines").exits(exitFailed, "Sent 2 messages; 2 messages failed", "refused")
	if got := in.all(); len(got) != 2 {
		t.Errorf("got %q", got)
	}
}

func TestSendStopsAnOpenStreamWhoseProviderIsGone(t *testing.T) {
	s, c, billing := callShell(t)
	var in inbox
	provider := c.Dial(billing.App, serving("log", in.handle))
	r, w := io.Pipe()
	defer w.Close()
	s.stdin = r
	j := s.start("send", "billing", "log", "--lines")
	go func() {
		for ; ; time.Sleep(5 * time.Millisecond) {
			if _, err := io.WriteString(w, "x\n"); err != nil {
				return
			}
		}
	}()
	eventually(t, "lines arrive", func() bool { return len(in.all()) > 1 })
	if err := provider.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	j.exits(exitNotFound, fmt.Sprintf("Sent %d messages;", len(in.all())))
}

func TestSendGivesUpOnAProviderThatHandlesNothing(t *testing.T) {
	s, c, billing := callShell(t)
	c.Dial(billing.App, serving("log", func(ctx context.Context, r *client.Request) ([]byte, error) {
		if string(r.Payload) == "stuck" {
			<-ctx.Done()
		}
		return nil, nil
	}))
	s.withStdin("fine\n"+strings.Repeat("stuck\n", 5000)).start("send", "billing", "log", "--lines", "--timeout", "3s").
		exits(exitDeadline, "Sent 1 message;", "may not have arrived", "has handled no message for 3s")
}

func TestBenchMeasuresAndCleansUp(t *testing.T) {
	s, _, _ := callShell(t)
	before := s.ok("app", "export")
	result := asJSON[struct {
		Calls, Errors int
		Rate          float64            `json:"calls_per_second"`
		Latency       map[string]float64 `json:"latency_us"`
	}](s, "bench", "--duration", "1s", "--warmup", "0", "--callers", "2", "--providers", "2")
	if l := result.Latency; result.Calls == 0 || result.Errors != 0 || result.Rate > float64(result.Calls) || l["p50"] <= 0 || l["p50"] > l["max"] {
		t.Errorf("%+v", result)
	}
	s.start("bench", "--size", "5MiB").exits(exitFailed, "too_large")

	interrupted := s.start("bench", "--warmup", "1h", "--callers", "1")
	eventually(t, "its apps exist", func() bool { return strings.Contains(s.ok("app", "list"), "-load") })
	interrupted.stop()
	interrupted.exits(exitFailed, "interrupted")
	if after := s.ok("app", "export"); after != before {
		t.Errorf("apps were left behind:\n%s", after)
	}
}
