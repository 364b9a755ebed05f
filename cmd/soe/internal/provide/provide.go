// Package provide makes handlers for people who write no Go: an echo, one that
// runs a program for each call, and one that asks an HTTP service.
package provide

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/child"
)

const (
	// maxAnswer stops a program that writes without end.
	maxAnswer = 64 << 20
	// maxComplaint is how much of a failed program's standard error its caller gets.
	maxComplaint = 1024

	envPrefix = "SOE_CALL_"
)

// Echo answers with the payload.
func Echo(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil }

// Command returns a handler that runs argv, with no shell, once for each call.
// The payload is its standard input and the answer its standard output. Its
// standard error goes to log, which must be safe for concurrent use. The program
// and its children are killed if the call is cancelled.
func Command(argv []string, log io.Writer) (client.Handler, error) {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return nil, err
	}
	// A provider may itself have been started by a call.
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, envPrefix) })

	return func(ctx context.Context, req *client.Request) ([]byte, error) {
		env, err := describe(req)
		if err != nil {
			return nil, err
		}
		run, kill := context.WithCancel(ctx)
		defer kill()
		answer, complaint := &capped{full: kill}, &tail{log: log}
		cmd := child.Command(run, path, argv[1:]...)
		cmd.Env = slices.Concat(inherited, env)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(req.Payload), answer, complaint

		switch err := cmd.Run(); {
		case answer.overflowed:
			return nil, client.Errorf(client.ErrTooLarge, "the command wrote more than %d bytes", maxAnswer)
		case err == nil || errors.Is(err, exec.ErrWaitDelay):
			return answer.bytes, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		default:
			return nil, fmt.Errorf("the command failed: %w%s", err, complaint.text())
		}
	}, nil
}

// describe returns the environment variables that tell a program of its call. The
// prefix keeps a caller's headers from setting any other, such as PATH.
func describe(req *client.Request) ([]string, error) {
	env := []string{
		envPrefix + "SERVICE=" + req.Service,
		envPrefix + "APP=" + req.App,
		envPrefix + "INSTANCE=" + strconv.Itoa(req.Instance),
		envPrefix + "ORDER_KEY=" + req.OrderKey(),
	}
	if d := req.Delivery; d != nil {
		env = append(env, envPrefix+"MESSAGE_ID="+strconv.FormatUint(d.ID, 10), envPrefix+"ATTEMPT="+strconv.Itoa(d.Attempt))
	}
	for name, value := range req.Headers() {
		env = append(env, envPrefix+"HEADER_"+strings.Map(envRune, name)+"="+value)
	}
	if slices.ContainsFunc(env, func(v string) bool { return strings.ContainsRune(v, 0) }) {
		return nil, client.Errorf(client.ErrBadRequest, "this service is a command, and cannot take a zero byte in a header or an order key")
	}
	return env, nil
}

func envRune(r rune) rune {
	switch {
	case 'a' <= r && r <= 'z':
		return r - 'a' + 'A'
	case 'A' <= r && r <= 'Z', '0' <= r && r <= '9':
		return r
	}
	return '_'
}

// capped gathers up to maxAnswer bytes.
type capped struct {
	bytes      []byte
	overflowed bool
	full       func()
}

func (c *capped) Write(p []byte) (int, error) {
	if len(c.bytes)+len(p) > maxAnswer {
		c.overflowed = true
		c.full()
		return 0, io.ErrShortWrite
	}
	c.bytes = append(c.bytes, p...)
	return len(p), nil
}

// tail logs what is written and keeps the end of it.
type tail struct {
	log  io.Writer
	last []byte
}

func (t *tail) Write(p []byte) (int, error) {
	_, _ = t.log.Write(p) // a broken log must not fail the call
	t.last = append(t.last, p...)
	t.last = t.last[max(len(t.last)-maxComplaint, 0):]
	return len(p), nil
}

func (t *tail) text() string {
	if text := strings.TrimSpace(strings.ToValidUTF8(string(t.last), "")); text != "" {
		return ": " + text
	}
	return ""
}
