package provide

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/contentcoding"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/httpproxy"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// maxErrorBody is how much is read of a response that is not 2xx.
const maxErrorBody = 4 << 20

// HTTP returns a handler that POSTs each call's payload to one fixed URL. When the
// service cannot be reached, the cause goes to logf and not to the caller, who need not
// learn the service's address.
func HTTP(target string, logf func(format string, args ...any)) (client.ReaderHandler, error) {
	if err := names.CheckBrackets(target); err != nil {
		return nil, err
	}
	if u, err := url.Parse(target); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("it is not a URL such as http://127.0.0.1:8080/path") // The URL is left out, since it may hold a password.
	}
	httpClient := &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		// No proxy is used. One that the environment names is for reaching the cluster,
		// not the local service.
		Transport: &http.Transport{
			MaxIdleConnsPerHost: wire.DefaultWindow, IdleConnTimeout: httpproxy.IdleConnTimeout,
			DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		},
	}
	return func(ctx context.Context, req *client.Request, body io.Reader, answer io.Writer) error {
		// A large body is chunked, so the service can tell one that is cut from a whole one.
		post, err := http.NewRequestWithContext(ctx, http.MethodPost, target, body)
		if err != nil {
			return err
		}
		post.Header = httpHeaders(req)
		response, errorBody, err := roundTrip(httpClient, post, answer) //nolint:bodyclose // roundTrip has closed it
		_, callFailed := errors.AsType[*client.Error](err)
		switch {
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case callFailed: // in reading the body or in writing the answer
			return err
		case err != nil:
			logf("The HTTP service failed: %v", err)
			if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
				return client.Errorf(client.ErrUnavailable, "the provider cannot reach its HTTP service")
			}
			if errors.Is(err, contentcoding.ErrUnsupported) {
				return fmt.Errorf("the HTTP service answered %d, but %w", response.StatusCode, err)
			}
			return errors.New("the HTTP service did not give a whole answer")
		case response.StatusCode/100 != 2:
			return statusError(response, errorBody)
		}
		return nil
	}, nil
}

// roundTrip sends a request. It copies the content of a 2xx response to answer, and returns
// the beginning of any other's. The response is nil only if none came.
func roundTrip(httpClient *http.Client, post *http.Request, answer io.Writer) (response *http.Response, errorBody []byte, err error) {
	response, err = httpClient.Do(post)
	if err != nil {
		return nil, nil, errors.Unwrap(err) // Unwrapping drops the URL, whose query may be a secret.
	}
	defer response.Body.Close()
	content, err := contentcoding.NewReader(response.Header, response.Body)
	switch {
	case err != nil:
	case response.StatusCode/100 == 2:
		_, err = io.Copy(answer, content)
	default:
		errorBody, err = io.ReadAll(io.LimitReader(content, maxErrorBody))
	}
	return response, errorBody, err
}

// statusCodes maps an HTTP status to the error code that the caller gets.
var statusCodes = map[int]client.Code{
	http.StatusBadRequest:            client.ErrBadRequest,
	http.StatusUnsupportedMediaType:  client.ErrBadRequest,
	http.StatusUnprocessableEntity:   client.ErrBadRequest,
	http.StatusUnauthorized:          client.ErrNotAuthorized,
	http.StatusForbidden:             client.ErrNotAuthorized,
	http.StatusNotFound:              client.ErrNotFound,
	http.StatusGone:                  client.ErrNotFound,
	http.StatusConflict:              client.ErrConflict,
	http.StatusRequestEntityTooLarge: client.ErrTooLarge,
	http.StatusTooManyRequests:       client.ErrOverloaded,
	http.StatusNotImplemented:        client.ErrUnsupported,
	http.StatusServiceUnavailable:    client.ErrUnavailable,
	http.StatusGatewayTimeout:        client.ErrDeadline,
}

// statusError converts a response that is not 2xx.
func statusError(response *http.Response, body []byte) error {
	e := codeAndMessage(response.StatusCode, body)
	e.HTTP = &client.HTTPError{Status: response.StatusCode, RetryAfter: retryAfter(response.Header), Body: body}
	return e
}

// codeAndMessage lets a service choose both, by answering with the protocol's JSON form
// of an error. Otherwise they follow from the status.
func codeAndMessage(status int, body []byte) *client.Error {
	var own struct{ Code, Message string }
	if err := json.Unmarshal(body, &own); err == nil && own.Code != "" && len(own.Code) <= 64 && own.Message != "" {
		return client.Errorf(client.Code(own.Code), "%s", own.Message)
	}
	code, ok := statusCodes[status]
	if !ok {
		code = client.ErrHandler
	}
	text := excerpt.Shorten(body, maxErrorDetail)
	if len(body) >= maxErrorBody { // the rest was not read
		text += excerpt.CutMark
	}
	detail := errorDetail(text)
	if status/100 == 3 {
		detail = ", and redirects are not followed"
	}
	return client.Errorf(code, "the HTTP service answered %d %s%s", status, http.StatusText(status), detail)
}

// retryAfter returns the seconds that a Retry-After header asks for, as a number or as
// a date. It returns 0 if there is no valid one.
func retryAfter(header http.Header) int {
	value := header.Get("Retry-After")
	if date, err := http.ParseTime(value); err == nil {
		return int(min(max(math.Ceil(time.Until(date).Seconds()), 0), math.MaxInt32))
	}
	seconds, _ := strconv.ParseUint(value, 10, 31) // It is 0 after a syntax error, and the maximum after an overflow.
	return int(seconds)
}
