package gateway

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpheader"
	"github.com/soe-router/soe/internal/wire"
)

const defaultTimeout = 30 * time.Second

// settings are what a request's headers say about its call.
type settings struct {
	timeout time.Duration
	durable bool
	options []client.CallOption
}

// parseHeaders refuses a Soe- header that it does not know: a call with a
// mistyped Soe-Durable must not seem to have worked.
func parseHeaders(header http.Header) (settings, error) {
	s := settings{timeout: defaultTimeout}
	for spelled, values := range header {
		name := strings.ToLower(spelled)
		passed, isPassed := httpheader.FromHTTP(name)
		switch {
		case isPassed:
			s.options = append(s.options, client.Header(passed, strings.Join(values, ",")))
		case !strings.HasPrefix(name, "soe-"):
		case len(values) != 1:
			return s, client.Errorf(client.ErrBadRequest, "the header %.64s is given %d times", spelled, len(values))
		default:
			if want := s.set(name, values[0]); want != "" {
				return s, client.Errorf(client.ErrBadRequest, "the header %.64s: %.64q is not %s", spelled, values[0], want)
			}
		}
	}
	return s, nil
}

// set returns what the header should have been, if it is wrong.
func (s *settings) set(name, value string) (want string) {
	var err error
	switch name {
	case "soe-timeout":
		if s.timeout, err = time.ParseDuration(value); err != nil || s.timeout < time.Millisecond || s.timeout > wire.MaxTimeout {
			return "a duration from 1ms to 1h, such as 500ms or 10s"
		}
	case "soe-order-key":
		s.options = append(s.options, client.OrderKey(value))
	case "soe-instance":
		sn, err := strconv.ParseUint(value, 10, 8)
		if err != nil {
			return "a number from 1 to 255"
		}
		s.options = append(s.options, client.Instance(int(sn)))
	case "soe-wait":
		if wait, err := strconv.ParseBool(value); err != nil {
			return "true or false"
		} else if wait {
			s.options = append(s.options, client.Wait())
		}
	case "soe-durable":
		if s.durable, err = strconv.ParseBool(value); err != nil {
			return "true or false"
		}
	default:
		return "one of Soe-Timeout, Soe-Order-Key, Soe-Instance, Soe-Wait, Soe-Durable and Soe-Header-NAME"
	}
	return ""
}
