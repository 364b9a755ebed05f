package console

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

const (
	apiPrefix = "/api/v1"
	// A read outlasts an ordinary failover, and a change a slow handover too.
	readTimeout  = 4 * time.Second
	writeTimeout = 15 * time.Second
	// transferTime bounds the reading of a body and the writing of an answer.
	transferTime  = time.Minute
	maxBody       = 8 << 20
	maxPublicBody = 4 << 10

	defaultPage, maxPage = 50, 1000
)

// A route is one operation of the API.
type route struct {
	method, path, summary string
	needs                 role
	leaderless            bool
	in, out               reflect.Type
	run                   func(*Console, *request) (any, error)
}

// A request is what a route's function works with.
type request struct {
	*http.Request
	w    http.ResponseWriter
	ctx  context.Context // has the deadline of a read or a change
	role role
	// admin is nil in a local route.
	admin *admin.Client
}

// none is the In or Out of a route that has none.
type none struct{}

// endpoint makes a route that needs a leader, and the admin key unless it is a
// GET. In's fields come from the path, the query or the JSON body, as their tags
// say. A doc tag describes a field, and an enum tag lists its values.
func endpoint[In, Out any](pattern, summary string, fn func(*Console, *request, In) (Out, error)) route {
	method, path, _ := strings.Cut(pattern, " ")
	rt := route{method: method, path: path, summary: summary, needs: roleAdmin, in: reflect.TypeFor[In](), out: reflect.TypeFor[Out]()}
	if method == http.MethodGet {
		rt.needs = roleViewer
	}
	rt.run = func(c *Console, r *request) (any, error) {
		var in In
		if err := r.bind(&in); err != nil {
			return nil, err
		}
		return fn(c, r, in)
	}
	return rt
}

func (rt route) local() route  { rt.leaderless = true; return rt }
func (rt route) public() route { rt.needs = roleNone; return rt.local() }

func (c *Console) serveRoute(rt route) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		// A connection that takes no deadline is served without one.
		control := http.NewResponseController(w)
		if req.ContentLength != 0 {
			_ = control.SetReadDeadline(time.Now().Add(transferTime))
		}
		answer, err := c.run(rt, &request{Request: req, w: w})
		_ = control.SetWriteDeadline(time.Now().Add(transferTime))
		if _, empty := answer.(none); err != nil {
			fail(w, err)
		} else if empty {
			w.WriteHeader(http.StatusNoContent)
		} else {
			reply(w, http.StatusOK, answer)
		}
	}
}

func (c *Console) run(rt route, r *request) (answer any, err error) {
	limit, timeout := int64(maxPublicBody), readTimeout
	if rt.needs != roleNone {
		if r.role, err = c.authorize(r.Request, rt.needs); err != nil {
			return nil, err
		}
	}
	if rt.needs == roleAdmin {
		limit, timeout = maxBody, writeTimeout
		defer func() {
			c.registry.drop()
			c.bans.drop()
			c.status.drop()
			// The cluster's own record names this node, and not who asked it.
			c.cfg.Logger.Info("console request", "method", r.Method, "path", r.URL.Path, "from", r.RemoteAddr, "ok", err == nil)
		}()
	}
	r.Body = http.MaxBytesReader(r.w, r.Body, limit)
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	if r.ctx = ctx; !rt.leaderless {
		if r.admin, err = c.admin(ctx); err != nil {
			return nil, err
		}
	}
	return rt.run(c, r)
}

func (r *request) bind(in any) error {
	if r.Method == http.MethodPost || r.Method == http.MethodPatch || r.Method == http.MethodPut {
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		err := decoder.Decode(in)
		if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return client.Errorf(client.ErrTooLarge, "the body is over the limit of %d bytes", tooLarge.Limit)
		} else if err != nil && !errors.Is(err, io.EOF) {
			return badRequest("the body is not the JSON that this route takes: %v", err)
		} else if decoder.More() {
			return badRequest("the body has more than one JSON value")
		}
	}
	value, query := reflect.ValueOf(in).Elem(), r.URL.Query()
	for _, field := range reflect.VisibleFields(value.Type()) {
		name, text := field.Tag.Get("query"), query.Get(field.Tag.Get("query"))
		if inPath := field.Tag.Get("path"); inPath != "" {
			// No URL can hold the names "." and "..", so any name may follow a "~".
			name, text = inPath, strings.TrimPrefix(r.PathValue(inPath), "~")
		}
		if name == "" || text == "" {
			continue
		}
		if err := parse(value.FieldByIndex(field.Index), text, field.Tag.Get("enum")); err != nil {
			return badRequest("%s is %.64q; %v", name, text, err)
		}
	}
	return nil
}

func parse(field reflect.Value, text, enum string) error {
	switch field.Kind() {
	case reflect.String:
		if enum != "" && (strings.Contains(text, ",") || !strings.Contains(","+enum+",", ","+text+",")) {
			return fmt.Errorf("use one of %s", enum)
		}
		field.SetString(text)
	case reflect.Bool:
		b, err := strconv.ParseBool(text)
		if err != nil {
			return errors.New("use true or false")
		}
		field.SetBool(b)
	default:
		n, err := strconv.ParseUint(text, 10, field.Type().Bits()-1)
		if err != nil {
			return errors.New("use a whole number from 0")
		}
		field.Set(reflect.ValueOf(n).Convert(field.Type()))
	}
	return nil
}

// paging picks a part of a list.
type paging struct {
	Offset int `query:"offset" doc:"How many entries to skip."`
	Limit  int `query:"limit" doc:"How many to give: 50 by default, and at most 1000."`
}

func pageSize(limit int) (int, error) {
	if limit > maxPage {
		return 0, badRequest("limit is %d; the most is %d", limit, maxPage)
	}
	return cmp.Or(limit, defaultPage), nil
}

func page[T any](all []T, p paging) ([]T, error) {
	size, err := pageSize(p.Limit)
	rest := all[min(p.Offset, len(all)):]
	return append([]T{}, rest[:min(size, len(rest))]...), err
}

func containsFold(text, search string) bool {
	return strings.Contains(strings.ToLower(text), strings.ToLower(strings.TrimSpace(search)))
}

func badRequest(format string, args ...any) error {
	return client.Errorf(client.ErrBadRequest, format, args...)
}

// A problem is the body of every error.
type problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

var statuses = map[client.Code]int{
	client.ErrBadRequest:     http.StatusBadRequest,
	client.ErrLimit:          http.StatusBadRequest,
	client.ErrBadCredentials: http.StatusUnauthorized,
	client.ErrNotAuthorized:  http.StatusForbidden,
	client.ErrNotFound:       http.StatusNotFound,
	client.ErrConflict:       http.StatusConflict,
	client.ErrTooLarge:       http.StatusRequestEntityTooLarge,
	client.ErrOverloaded:     http.StatusTooManyRequests,
	client.ErrUnavailable:    http.StatusServiceUnavailable,
	client.ErrOutcomeUnknown: http.StatusGatewayTimeout,
}

func fail(w http.ResponseWriter, err error) {
	e, ok := errors.AsType[*client.Error](err)
	switch {
	case !ok:
		e = &client.Error{Code: "internal", Message: err.Error()}
	case e.Code == client.ErrDeadline, e.Code == client.ErrCanceled, e.Code == client.ErrClosed, e.Code == client.ErrRevoked:
		e = errNoLeader
	case e.Code == client.ErrBadCredentials:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	reply(w, cmp.Or(statuses[e.Code], http.StatusInternalServerError), problem{string(e.Code), e.Message})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the reader has gone
}
