package verify

import (
	"context"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
)

func TestACallAtTheWrongEndpointOrUnderTheWrongNameIsWrong(t *testing.T) {
	for _, test := range []struct {
		caller uint32
		name   string
		wrong  uint64
	}{{1, "caller-1", 0}, {0, "caller-1", 1}, {1, "caller-0", 1}, {1, "", 1}} {
		c := newChecker(2, time.Hour, nil)
		handler := c.checkAddressing(endpointPair{caller: 1})(func(context.Context, *client.Request) ([]byte, error) { return nil, nil })
		_, err := handler(t.Context(), &client.Request{Endpoint: test.name, Payload: c.begin(test.caller).payload()})
		if got := c.Counts().Wrong; err != nil || got != test.wrong {
			t.Errorf("%+v: %d are wrong: %v", test, got, err)
		}
	}
}
