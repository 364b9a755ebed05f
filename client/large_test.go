package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
)

// frameLimit is the limit on a payload in these tests.
const frameLimit = 4096

func lowLimit(cfg *server.Config) { cfg.Limits.MaxPayload = frameLimit }

func reading(name string, handler client.ReaderHandler) *client.Mux {
	mux := client.NewMux()
	mux.HandleReader(name, handler)
	return mux
}

func echoReader(_ context.Context, _ *client.Request, body io.Reader, answer io.Writer) error {
	_, err := io.Copy(answer, body)
	return err
}

// generate answers with as many bytes as the header "size" asks for, and then fails with
// the header "fail" as the code, if there is one.
func generate(_ context.Context, req *client.Request, _ io.Reader, answer io.Writer) error {
	size, _ := strconv.Atoi(req.Header("size"))
	_, _ = answer.Write(randomBytes(size)) // the call fails even if a handler overlooks this error
	switch code := client.Code(req.Header("fail")); code {
	case "":
		return nil
	case client.ErrPanic:
		panic("as asked")
	default:
		return client.Errorf(code, "as asked")
	}
}

func sized(n int) client.CallOption { return client.Header("size", strconv.Itoa(n)) }

// callAll calls files/run, and reads the answer to its end.
func callAll(ctx context.Context, c *client.Client, body io.Reader, opts ...client.CallOption) ([]byte, error) {
	answer, err := c.CallReader(ctx, "files", "run", body, opts...)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	return io.ReadAll(answer)
}

// largeFixture starts a node and a provider of the app files, and returns a caller.
func largeFixture(t *testing.T, mux *client.Mux) (*soetest.Cluster, *client.Client) {
	t.Parallel()
	cluster := soetest.NewNode(t, lowLimit)
	cfg := cluster.AddApp("files")
	cfg.Logger = slog.New(slog.DiscardHandler)
	dial(t, cfg, mux)
	return cluster, cluster.Dial("shop", nil)
}

func TestOnlyABodyOverTheLimitTakesAStream(t *testing.T) {
	cluster, shop := largeFixture(t, reading("run", func(ctx context.Context, req *client.Request, body io.Reader, answer io.Writer) error {
		if headers := maps.Collect(req.Headers()); len(headers) != 1 || headers["stream"] != strconv.FormatBool(req.Stream) {
			return fmt.Errorf("the headers are %v, and Stream is %v", headers, req.Stream)
		}
		return echoReader(ctx, req, body, answer)
	}))
	for _, size := range []int{0, frameLimit, frameLimit + 1, 3 << 20} {
		want := randomBytes(size)
		for _, body := range []io.Reader{bytes.NewReader(want), bytes.NewBuffer(want)} {
			answer, err := shop.CallReader(testContext(t), "files", "run", body, client.Header("stream", strconv.FormatBool(size > frameLimit)))
			must(t, err)
			got, err := io.ReadAll(answer)
			if _, whole := answer.Whole(); err != nil || !bytes.Equal(got, want) || whole != (size <= frameLimit) {
				t.Errorf("of %d bytes, %d came back; in one piece: %v; %v", size, len(got), whole, err)
			}
		}
	}
	awaitOpenStreams(t, cluster, "files", 0)
	must(t, shop.Shutdown(testContext(t))) // it would wait for a stream that was left open
}

func TestAPlainHandlerGivesLargeAnswersAndTakesNoLargeBody(t *testing.T) {
	mux := serving("run", func(_ context.Context, req *client.Request) ([]byte, error) {
		return append(fmt.Append(nil, maps.Collect(req.Headers())), randomBytes(1<<20)...), nil
	})
	mux.HandleStream("run", echoStream)
	_, shop := largeFixture(t, mux)
	got, err := callAll(testContext(t), shop, nil, client.Header("a", "b"))
	if err != nil || !bytes.Equal(got, append([]byte("map[a:b]"), randomBytes(1<<20)...)) {
		t.Errorf("got %.40q and %v", got, err)
	}
	_, err = callAll(testContext(t), shop, bytes.NewReader(randomBytes(frameLimit+1)))
	wantCode(t, err, client.ErrTooLarge, `limit of 4096 bytes, and the service "run" takes no large calls`)
	if client.MaybeRan(err) {
		t.Error("a refused body may have run")
	}
}

func TestAUsersHeaderMayHaveTheNameThatLargeCallsUse(t *testing.T) {
	_, shop := largeFixture(t, serving("run", func(_ context.Context, req *client.Request) ([]byte, error) {
		return []byte(req.Header("soe-stream")), nil
	}))
	// The last is another call's offer, which a handler has passed on with its other headers.
	for value, want := range map[string]string{"orders": "orders", "call": "call", "7 3": ""} {
		header := client.Header("soe-stream", value)
		if got, err := shop.Call(testContext(t), "files", "run", nil, header); err != nil || string(got) != want {
			t.Errorf("Call with %q gave %q and %v", value, got, err)
		}
		if got, err := callAll(testContext(t), shop, nil, header); err != nil || string(got) != want {
			t.Errorf("CallReader with %q gave %q and %v", value, got, err)
		}
	}
}

func TestCallGetsTooLargeFromAReaderHandler(t *testing.T) {
	_, shop := largeFixture(t, reading("run", generate))
	_, err := shop.Call(testContext(t), "files", "run", nil, sized(frameLimit+1))
	wantCode(t, err, client.ErrTooLarge, "the answer has 4097 bytes")
	_, err = shop.OpenStream(testContext(t), "files", "run")
	wantCode(t, err, client.ErrUnsupported, "no streams")
}

func TestAFailedAnswerNeverLooksWhole(t *testing.T) {
	mux := reading("run", generate)
	mux.Use(func(next client.Handler) client.Handler {
		return func(ctx context.Context, req *client.Request) ([]byte, error) {
			answer, err := next(ctx, req)
			if errors.Is(err, client.Code("hidden")) {
				return []byte("a fallback"), nil
			}
			return answer, err
		}
	})
	_, shop := largeFixture(t, mux)
	for _, body := range []int{0, 1 << 20} {
		for _, code := range []client.Code{"no_space", "hidden", client.ErrPanic} {
			got, err := callAll(testContext(t), shop, bytes.NewReader(randomBytes(body)), sized(200_000), client.Header("fail", string(code)))
			if !errors.Is(err, code) || !client.MaybeRan(err) || len(got) != 200_000 {
				t.Errorf("with a body of %d bytes, got %d bytes and %v, want %s", body, len(got), err, code)
			}
		}
	}
	if got, err := callAll(testContext(t), shop, nil, sized(frameLimit), client.Header("fail", "no_space")); len(got) > 0 || err == nil {
		t.Errorf("a small answer that failed gave %d bytes and %v", len(got), err)
	}
}

func TestAnAnswerThatMiddlewareDoesNotWaitForNeverLooksWhole(t *testing.T) {
	written := make(chan struct{})
	mux := reading("run", func(ctx context.Context, _ *client.Request, _ io.Reader, answer io.Writer) error {
		_, err := answer.Write(randomBytes(2 * frameLimit))
		close(written)
		<-t.Context().Done()
		return errors.Join(err, ctx.Err())
	})
	mux.Use(func(next client.Handler) client.Handler {
		return func(ctx context.Context, req *client.Request) ([]byte, error) {
			go func() { _, _ = next(ctx, req) }()
			<-written
			return []byte("a fallback for a slow handler"), nil
		}
	})
	_, shop := largeFixture(t, mux)
	_, err := callAll(testContext(t), shop, nil)
	wantCode(t, err, client.ErrHandler, "before its handler")
}

// stalled returns a large body that then waits until the test ends.
func stalled(t *testing.T) io.Reader {
	r, w := io.Pipe()
	t.Cleanup(func() { _ = w.Close() })
	return io.MultiReader(bytes.NewReader(randomBytes(3*frameLimit)), r)
}

func TestACutBodyNeverLooksWhole(t *testing.T) {
	ended := make(chan error, 1)
	cluster, shop := largeFixture(t, reading("run", func(ctx context.Context, _ *client.Request, body io.Reader, _ io.Writer) error {
		_, err := io.Copy(io.Discard, body)
		<-ctx.Done()
		ended <- err
		return nil
	}))
	start := func(ctx context.Context, c *client.Client, body io.Reader) *client.AnswerReader {
		answer, err := c.CallReader(ctx, "files", "run", body)
		must(t, err)
		return answer
	}
	check := func(answer *client.AnswerReader, atCaller, atProvider client.Code) {
		t.Helper()
		_, err := io.ReadAll(answer)
		wantCode(t, err, atCaller, "")
		wantCode(t, receive(t, ended), atProvider, "")
	}

	broken := io.MultiReader(bytes.NewReader(randomBytes(1<<20)), iotest.ErrReader(fmt.Errorf("the disk: %w", io.EOF)))
	check(start(testContext(t), shop, broken), client.ErrBadRequest, client.ErrBadRequest)

	ctx, cancel := context.WithCancel(testContext(t))
	answer := start(ctx, shop, stalled(t))
	cancel()
	check(answer, client.ErrCanceled, client.ErrCanceled)

	answer = start(testContext(t), shop, stalled(t))
	must(t, answer.Close())
	check(answer, client.ErrCanceled, client.ErrCanceled)

	other := cluster.Dial("other", nil)
	answer = start(testContext(t), other, stalled(t))
	must(t, other.Close())
	check(answer, client.ErrClosed, client.ErrOutcomeUnknown)
}

func TestAHandlerMayAnswerWithoutReadingALargeBody(t *testing.T) {
	_, shop := largeFixture(t, reading("run", generate))
	got, err := callAll(testContext(t), shop, stalled(t), sized(10))
	if err != nil || len(got) != 10 {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func TestALargeCallOutlivesTheTimeoutUnlessItsProviderIsSilent(t *testing.T) {
	const timeout = time.Second
	cluster, _ := largeFixture(t, reading("run", func(ctx context.Context, req *client.Request, body io.Reader, answer io.Writer) error {
		_, _ = answer.Write(randomBytes(2 * frameLimit)) // the call fails all the same
		if req.Header("silent") != "" {
			<-ctx.Done()
		}
		if deadline, ok := req.Deadline(); ok {
			time.Sleep(time.Until(deadline) + timeout/10)
		}
		return errors.Join(echoReader(ctx, req, body, answer), ctx.Err())
	}))
	cfg := cluster.AddApp("hasty", "files")
	cfg.Timeout = timeout
	hasty := dial(t, cfg, nil)

	slowlyRead, err := hasty.CallReader(t.Context(), "files", "run", nil)
	must(t, err)
	r, w := io.Pipe()
	time.AfterFunc(timeout*3/2, func() { _ = w.Close() })
	slowlySent := make(chan error, 1)
	go func() {
		_, err := callAll(t.Context(), hasty, io.MultiReader(bytes.NewReader(randomBytes(2*frameLimit)), r))
		slowlySent <- err
	}()
	_, err = callAll(t.Context(), hasty, nil, client.Header("silent", "yes"))
	wantCode(t, err, client.ErrDeadline, "neither taken nor sent a byte for 1s")
	must(t, receive(t, slowlySent))
	_, err = io.ReadAll(slowlyRead)
	must(t, err)
}

func TestALargeCallKeepsItsKeyAndItsPlaceInTheWindow(t *testing.T) {
	t.Parallel()
	cluster, entered := soetest.NewNode(t, lowLimit), make(chan string, 8)
	cfg := cluster.AddApp("files")
	cfg.Window = 2
	dial(t, cfg, reading("run", func(ctx context.Context, req *client.Request, body io.Reader, answer io.Writer) error {
		entered <- req.OrderKey()
		return echoReader(ctx, req, body, answer)
	}))
	shop := cluster.Dial("shop", nil)
	hold := func(key string) *client.AnswerReader {
		answer, err := shop.CallReader(testContext(t), "files", "run", stalled(t), client.OrderKey(key))
		must(t, err)
		receive(t, entered)
		return answer
	}
	mustWait := func(key string) {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		if _, err := shop.Call(ctx, "files", "run", nil, client.OrderKey(key)); !errors.Is(err, client.ErrDeadline) || len(entered) > 0 {
			t.Fatalf("a call with the key %q did not wait: %v", key, err)
		}
	}
	first := hold("a")
	mustWait("a")
	hold("b")
	mustWait("")
	waiting := goCall(testContext(t), shop, "files", "run", client.OrderKey("a"))
	must(t, first.Close())
	must(t, receive(t, waiting))
}

func TestAProviderThatShutsDownFinishesAnAnswerThatThenGrowsLarge(t *testing.T) {
	t.Parallel()
	cluster, g := soetest.NewNode(t, lowLimit), newGate()
	provider := cluster.Dial("files", reading("run", func(ctx context.Context, req *client.Request, body io.Reader, answer io.Writer) error {
		_, err := g.handle(ctx, req)
		return errors.Join(err, generate(ctx, req, body, answer))
	}))
	shop, ctx, results := cluster.Dial("shop", nil), testContext(t), make(chan error, 2)
	go func() {
		got, err := callAll(ctx, shop, nil, sized(1<<20))
		if err == nil && !bytes.Equal(got, randomBytes(1<<20)) {
			err = errors.New("the answer differs")
		}
		results <- err
	}()
	g.await(t, 1)
	must(t, provider.SetWindow(ctx, 0))
	go func() { results <- provider.Shutdown(ctx) }()
	g.open()
	must(t, receive(t, results))
	must(t, receive(t, results))
}

func TestLargeCallsRunOnceThroughAFailover(t *testing.T) {
	t.Parallel()
	const size = 16 << 20 // more than a stream's window
	cluster, want := soetest.NewCluster(t, 3, lowLimit), randomBytes(size)
	var runs atomic.Int64
	cluster.Dial("files", reading("run", func(_ context.Context, _ *client.Request, body io.Reader, answer io.Writer) error {
		runs.Add(1)
		if _, ok := body.(*bytes.Reader); ok {
			body = bytes.NewReader(want)
		}
		_, err := io.Copy(answer, body)
		return err
	}))
	shop := cluster.Dial("shop", nil)
	var answers []io.Reader
	for _, body := range []io.Reader{strings.NewReader("small"), bytes.NewReader(want)} {
		answer, err := shop.CallReader(testContext(t), "files", "run", body)
		must(t, err)
		head := make([]byte, 1<<20)
		_, err = io.ReadFull(answer, head)
		must(t, err)
		answers = append(answers, io.MultiReader(bytes.NewReader(head), answer))
	}
	cluster.Stop(cluster.Leader())
	for i, answer := range answers {
		if got, err := io.ReadAll(answer); err != nil || !bytes.Equal(got, want) {
			t.Errorf("answer %d has %d bytes, and differs: %v", i, len(got), err)
		}
	}
	if runs.Load() != 2 {
		t.Errorf("two calls ran %d times", runs.Load())
	}
}
