package gateway

import (
	"errors"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/httpheader"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

const defaultTimeout = 30 * time.Second

// callSettings are what a request's headers say about its call.
type callSettings struct {
	timeout  time.Duration // 0 if the request names none
	durable  bool          // post to the mailbox, and do not call
	options  []client.CallOption
	fallback client.FallbackTarget
}

// parseHeaders reads the options of a call. It refuses a Soe- header that it does
// not know, since a call with a mistyped Soe-Durable must not seem to have worked.
func parseHeaders(header http.Header) (callSettings, error) {
	var s callSettings
	// The order is fixed so that of two names for one header, the same always wins.
	for _, spelled := range slices.Sorted(maps.Keys(header)) {
		name, values := strings.ToLower(spelled), header[spelled]
		callHeader, forwarded := httpheader.FromHTTP(name)
		switch {
		case forwarded && httpguts.HeaderValuesContainsToken(header["Connection"], name):
			// It is meant for this hop only.
		case name == "content-type" && len(values) != 1:
			return s, errRepeated(spelled, values)
		case forwarded:
			s.options = append(s.options, client.Header(callHeader, strings.Join(values, ",")))
		case !strings.HasPrefix(name, "soe-"):
			// Other headers, such as cookies, do not reach the provider.
		case len(values) != 1:
			return s, errRepeated(spelled, values)
		default:
			if err := s.set(name, values[0]); err != nil {
				return s, client.Errorf(client.ErrBadRequest, "the header %s: %v", excerpt.Text(spelled), err)
			}
		}
	}
	if f := s.fallback; f != (client.FallbackTarget{}) {
		if f.App == "" || f.After == 0 {
			return s, client.Errorf(client.ErrBadRequest, "the headers Soe-Fallback and Soe-Fallback-After go together")
		}
		s.options = append(s.options, client.Fallback(f.App, f.Service, f.After))
	}
	return s, nil
}

func errRepeated(name string, values []string) error {
	return client.Errorf(client.ErrBadRequest, "the header %s is given %d times", excerpt.Text(name), len(values))
}

// set applies one Soe- header. Its error repeats the value only of a header that it
// knows, since that of any other may be a key.
func (s *callSettings) set(name, value string) error {
	isNot := func(want string) error { return fmt.Errorf("%s is not %s", excerpt.Quote(value), want) }
	switch name {
	case "soe-timeout":
		timeout, err := time.ParseDuration(value)
		if err != nil || timeout < time.Millisecond || timeout > wire.MaxTimeout {
			return isNot("a duration from 1ms to 1h, such as 500ms or 10s")
		}
		s.timeout = timeout
	case "soe-order-key":
		s.options = append(s.options, client.OrderKey(value))
	case "soe-instance":
		instance, err := strconv.ParseUint(value, 10, 8)
		if err != nil {
			return isNot("a number from 1 to 255")
		}
		s.options = append(s.options, client.Instance(int(instance)))
	case "soe-select":
		labels, err := names.ParseLabels(value)
		if err != nil {
			return err
		}
		for name, value := range labels {
			s.options = append(s.options, client.Select(name, value))
		}
	case "soe-wait":
		wait, err := strconv.ParseBool(value)
		if err != nil {
			return isNot("true or false")
		}
		if wait {
			s.options = append(s.options, client.Wait())
		}
	case "soe-durable":
		durable, err := strconv.ParseBool(value)
		if err != nil {
			return isNot("true or false")
		}
		s.durable = durable
	case "soe-fallback":
		s.fallback.App, s.fallback.Service, _ = strings.Cut(value, "/")
		if s.fallback.App == "" || s.fallback.Service == "" {
			return isNot("of the form APP/SERVICE")
		}
	case "soe-fallback-after":
		after, err := time.ParseDuration(value)
		if err != nil || wire.CheckFallbackAfter(after) != nil {
			return isNot("a duration from 100ms to 720h, such as 30s")
		}
		s.fallback.After = after
	case "soe-authorization":
		return errors.New("it is only for /http; send the key here as Basic credentials, as with curl -u APP:KEY")
	default:
		return errors.New("it is not one of Soe-Timeout, Soe-Order-Key, Soe-Instance, Soe-Select, Soe-Wait, Soe-Durable, Soe-Fallback, Soe-Fallback-After and Soe-Header-NAME")
	}
	return nil
}

// namesJSON reports whether the lines of an Accept header name application/json,
// other than to refuse it with a weight of 0.
func namesJSON(accept []string) bool {
	for item := range strings.SplitSeq(strings.Join(accept, ","), ",") {
		mediaType, parameters, _ := mime.ParseMediaType(item) // an invalid item names nothing
		if mediaType == "application/json" {
			weight, err := strconv.ParseFloat(parameters["q"], 64)
			return err != nil || weight > 0
		}
	}
	return false
}
