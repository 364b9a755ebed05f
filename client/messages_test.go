package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

func TestAServerStreamYieldsItsValuesAndThenItsError(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	cluster.Dial("text", streaming("words", client.StreamFunc(func(_ context.Context, text string, send func(int) error) error {
		for word := range strings.FieldsSeq(text) {
			if word == "stop" {
				return client.Errorf("stopped", "as asked")
			}
			if err := send(len(word)); err != nil {
				return err
			}
		}
		return nil
	})))
	shop := cluster.Dial("shop", nil)
	for _, c := range []struct {
		in   any
		want string
	}{
		{"", ""},
		{"a bb", "1 2 "},
		{"a stop b", "1 stopped "},
		{strings.Repeat("x", 1<<20) + " y", "1048576 1 "}, // more than an OPEN carries
		{strings.Repeat("x", client.MaxMessage), "too_large "},
		{7, "bad_request "},
	} {
		got := ""
		for n, err := range client.InvokeStream[int](testContext(t), shop, "text", "words", c.in) {
			if e, ok := errors.AsType[*client.Error](err); ok {
				got += string(e.Code) + " "
			} else {
				got += fmt.Sprint(n, " ")
			}
		}
		if got != c.want {
			t.Errorf("%.20v: got %q, want %q", c.in, got, c.want)
		}
	}
	awaitOpenStreams(t, cluster, "text", 0)
}

func TestLeavingTheLoopOrItsContextStopsAServerStream(t *testing.T) {
	t.Parallel()
	cluster, ended := soetest.NewNode(t), make(chan error, 1)
	cluster.Dial("clock", streaming("tick", client.StreamFunc(func(ctx context.Context, _ any, send func(int) error) error {
		err := send(1)
		<-ctx.Done()
		ended <- context.Cause(ctx)
		return err
	})))
	shop := cluster.Dial("shop", nil)
	for range client.InvokeStream[int](testContext(t), shop, "clock", "tick", nil) {
		break
	}
	wantCode(t, receive(t, ended), client.ErrCanceled, "stopped reading")

	ctx, cancel := context.WithCancel(testContext(t))
	defer cancel()
	var last error
	for _, last = range client.InvokeStream[int](ctx, shop, "clock", "tick", nil) {
		cancel()
	}
	wantCode(t, last, client.ErrCanceled, "context canceled")
	wantCode(t, receive(t, ended), client.ErrCanceled, "stopped reading")
}

func TestMessagesGoBothWaysAndSurviveAReadDeadline(t *testing.T) {
	t.Parallel()
	cluster, mux := soetest.NewNode(t), client.NewMux()
	ln := mux.Listen("raw")
	mux.HandleStream("double", func(_ context.Context, s *client.Stream) error {
		m := client.NewMessages[string, int](s)
		for n, err := range m.All() {
			if err == nil {
				err = m.Send(fmt.Sprint(2 * n))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	cluster.Dial("math", mux)
	shop := cluster.Dial("shop", nil)
	s := open(t, shop, "math", "double")
	m := client.NewMessages[int, string](s)
	for n := range 3 {
		must(t, m.Send(n))
		if got, err := m.Receive(); err != nil || got != fmt.Sprint(2*n) {
			t.Errorf("got %q, %v", got, err)
		}
	}
	must(t, s.CloseWrite())
	if _, err := m.Receive(); !errors.Is(err, io.EOF) {
		t.Errorf("the end was %v", err)
	}

	// receiving returns the messages of a provider that writes whatever the test does.
	receiving := func(first string) (*client.Stream, *client.Messages[int, int], io.WriteCloser) {
		s := open(t, shop, "math", "raw")
		raw, err := ln.Accept()
		must(t, err)
		_, err = io.WriteString(raw, first)
		must(t, err)
		return s, client.NewMessages[int, int](s), raw
	}
	s, numbers, raw := receiving("\x00\x00\x00\x024")
	must(t, s.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if _, err := numbers.Receive(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("half a message gave %v", err)
	}
	_, err := io.WriteString(raw, "2\x00\x00")
	must(t, errors.Join(err, raw.Close(), s.SetReadDeadline(time.Time{})))
	if got, err := numbers.Receive(); got != 42 || err != nil {
		t.Errorf("got %d, %v", got, err)
	}
	_, err = numbers.Receive()
	wantCode(t, err, client.ErrBadAnswer, "ended inside a message")

	_, numbers, _ = receiving("HTTP/1.1 200 OK")
	_, err = numbers.Receive()
	wantCode(t, err, client.ErrTooLarge, "may not be sending messages")
}
