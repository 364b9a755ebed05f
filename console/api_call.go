package console

import (
	"cmp"
	"context"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/soe-router/soe/client"
)

const (
	defaultCallMs, maxCallMs = 10_000, 50_000
	// maxShown is as much of an answer as a page can usefully hold.
	maxShown = 1 << 20
)

type trialCall struct {
	App      string            `json:"app" doc:"An app, or NAME@APP."`
	Service  string            `json:"service"`
	Body     string            `json:"body,omitempty"`
	Headers  map[string]string `json:"headers,omitempty"`
	OrderKey string            `json:"order_key,omitempty"`
	Instance int               `json:"instance,omitempty"`
	Wait     bool              `json:"wait,omitempty" doc:"Wait for a provider if there is none."`
	Timeout  int               `json:"timeout_ms,omitempty" doc:"10000 by default, and at most 50000."`
}

// A trialResult has the status 200 even if the call failed, so that the call's
// errors cannot be mistaken for the API's.
type trialResult struct {
	CallID    string      `json:"call_id,omitempty"`
	Duration  float64     `json:"duration_ms" doc:"As this node measured it."`
	Size      int         `json:"size" doc:"Of the whole answer, in bytes."`
	Body      string      `json:"body,omitempty" doc:"The answer, if it is UTF-8."`
	Binary    []byte      `json:"body_base64,omitempty" doc:"The answer, if it is not."`
	Truncated bool        `json:"truncated,omitempty" doc:"Only the first MiB is given."`
	Error     *trialError `json:"error,omitempty"`
}

type trialError struct {
	problem
	MaybeRan bool `json:"maybe_ran"`
}

// makeCall calls a service as the app console, which may call every app.
func (c *Console) makeCall(r *request, in trialCall) (trialResult, error) {
	if in.App == "" || in.Service == "" {
		return trialResult{}, badRequest("a call needs an app and a service")
	}
	if err := cmp.Or(checkRange("timeout_ms", in.Timeout, maxCallMs), checkRange("instance", in.Instance, 255)); err != nil {
		return trialResult{}, err
	}
	var id string
	options := []client.CallOption{client.SaveCallID(&id), client.OrderKey(in.OrderKey), client.Instance(in.Instance)}
	if in.Wait {
		options = append(options, client.Wait())
	}
	for name, value := range in.Headers {
		options = append(options, client.Header(name, value))
	}
	// The call has its own timeout, which may be longer than that of r.ctx.
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(cmp.Or(in.Timeout, defaultCallMs))*time.Millisecond)
	defer cancel()
	began := time.Now()
	answer, err := r.admin.Conn().Call(ctx, in.App, in.Service, []byte(in.Body), options...)
	out := trialResult{CallID: id, Duration: float64(time.Since(began).Microseconds()) / 1000, Size: len(answer), Truncated: len(answer) > maxShown}
	shown := answer[:min(len(answer), maxShown)]
	switch e, failed := errors.AsType[*client.Error](err); {
	case failed:
		out.Error, err = &trialError{problem{string(e.Code), e.Message}, e.MaybeRan}, nil
	case utf8.Valid(answer):
		out.Body = string(shown)
	default:
		out.Binary = shown
	}
	return out, err
}
