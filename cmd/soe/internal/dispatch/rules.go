package dispatch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch/script"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch/source"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/httpheader"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/internal/wire"
)

// The values of Rules.Order.
const (
	ByKey       = "key" // A record without a key is ordered by its partition.
	ByPartition = "partition"
	Unordered   = "none"
)

// IDHeader names the header that is the same in each copy of a message, so that a
// handler can detect a duplicate.
const IDHeader = httpheader.DispatchID

// SplitTarget parses "app/service" or "name@app/service", and checks the names.
func SplitTarget(to string) (app, service string, err error) {
	app, service, ok := strings.Cut(to, "/")
	if !ok {
		return "", "", fmt.Errorf("%s is not of the form app/service", excerpt.Quote(to))
	}
	err = names.CheckAddress(app)
	if err == nil {
		err = names.CheckService(service)
	}
	return app, service, err
}

// appOf returns the app of an address. Permissions and statistics go by that.
func appOf(address string) string {
	_, app := names.SplitAddress(address)
	return app
}

// CheckTarget fails unless c may post to "app/service". A mistake in the default
// target would otherwise set the whole queue aside.
func CheckTarget(ctx context.Context, c *client.Client, to string) error {
	address, service, _ := strings.Cut(to, "/")
	app := appOf(address)
	// No call depends on this look-up, so ReportsUnsent keeps the router from counting one.
	query := wire.Reload{Apps: []string{app}, Check: []string{app + "/" + service}, ReportsUnsent: true}
	response, err := session.Of(c).Request(ctx, wire.OpReload, query)
	if err != nil {
		return err
	}
	var routes wire.Routes
	switch err := json.Unmarshal(response, &routes); {
	case err != nil:
		return err
	case len(routes.Denied) > 0:
		return client.Errorf(client.ErrNotAuthorized, "this app may not call %s", to)
	case len(routes.Apps) == 0:
		return client.Errorf(client.ErrNotFound, "there is no app named %q", app)
	}
	return nil
}

// apply returns the messages to post for a record, or the reason why it is invalid.
func (rules Rules) apply(r source.Record) ([]client.Message, error) {
	if err := rules.check(r); err != nil {
		return nil, err
	}
	key, err := rules.orderKey(r)
	if err != nil {
		return nil, err
	}
	posts := []script.Post{{Key: key, Headers: r.Headers, Body: r.Value}}
	if rules.Script != nil {
		posts, err = rules.Script.Route(script.Input{Origin: r.Origin, Key: key, Headers: r.Headers, Body: r.Value})
		if err != nil {
			return nil, err
		}
	}
	messages := make([]client.Message, len(posts))
	for i, p := range posts {
		m := client.Message{Payload: p.Body, OrderKey: p.Key, Headers: make(map[string]string, len(p.Headers)+1)}
		p.To = cmp.Or(p.To, rules.To)
		if p.To == "" {
			return nil, errors.New("the script named no target, and there is no default")
		}
		m.App, m.Service, err = SplitTarget(p.To)
		if err != nil {
			return nil, err
		}
		if p.Fallback != "" {
			m.Fallback.After = p.FallbackAfter
			m.Fallback.App, m.Fallback.Service, err = SplitTarget(p.Fallback)
			if err != nil {
				return nil, fmt.Errorf("the fallback: %w", err)
			}
		}
		if len(m.OrderKey) > wire.MaxKey {
			m.OrderKey = fmt.Sprintf("%x", sha256.Sum256([]byte(m.OrderKey)))
		}
		maps.Copy(m.Headers, p.Headers)
		m.Headers[IDHeader] = r.ID
		if i > 0 {
			m.Headers[IDHeader] += "#" + strconv.Itoa(i+1)
		}
		messages[i] = m
	}
	return messages, nil
}

// check returns why a record's value is invalid, or nil.
func (rules Rules) check(r source.Record) error {
	switch {
	case r.Problem != "":
		return errors.New(r.Problem)
	case len(r.Value) > rules.MaxValue:
		return fmt.Errorf("the message has %d bytes; the limit is %d", len(r.Value), rules.MaxValue)
	case !rules.JSON:
	case !utf8.Valid(r.Value):
		return errors.New("not JSON: it is not UTF-8")
	case !json.Valid(r.Value):
		return fmt.Errorf("not JSON: %w", json.Unmarshal(r.Value, new(struct{})))
	}
	return nil
}

// orderKey returns the key within which a record is delivered in order, or "" for none.
func (rules Rules) orderKey(r source.Record) (string, error) {
	switch {
	case rules.OrderField != "":
		return jsonMember(r.Value, rules.OrderField)
	case rules.Order == Unordered:
		return "", nil
	case rules.Order == ByPartition || r.Key == "":
		return r.Partition, nil
	}
	return r.Key, nil
}

// jsonMember returns a string or a number from a JSON object. A number keeps its exact
// digits.
func jsonMember(object []byte, name string) (string, error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(object, &members); err != nil {
		return "", fmt.Errorf("the message is not a JSON object, so it has no order field %q", name)
	}
	raw := members[name]
	if raw == nil {
		return "", fmt.Errorf("the order field %q is missing", name)
	}
	var text string
	if err := json.Unmarshal(raw, &text); err == nil && text != "" {
		return text, nil
	}
	var number json.Number
	if err := json.Unmarshal(raw, &number); err == nil && number != "" {
		return number.String(), nil
	}
	return "", fmt.Errorf("the order field %q is empty, or neither a string nor a number", name)
}
