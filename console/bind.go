package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/excerpt"
)

// bind fills the struct that in points to, from the request's JSON body, path and query.
func (r *request) bind(in any) error {
	if r.Method == http.MethodPost || r.Method == http.MethodPatch || r.Method == http.MethodPut {
		if err := decodeBody(r.Body, in); err != nil {
			return err
		}
	}
	value, query := reflect.ValueOf(in).Elem(), r.URL.Query()
	for _, field := range reflect.VisibleFields(value.Type()) {
		name, text := field.Tag.Get("query"), query.Get(field.Tag.Get("query"))
		if inPath := field.Tag.Get("path"); inPath != "" {
			// A URL cannot hold the names "." and "..", so any name may follow a "~". One that starts with "~" must.
			name, text = inPath, strings.TrimPrefix(r.PathValue(inPath), "~")
		}
		if name == "" || text == "" {
			continue
		}
		if err := setField(value.FieldByIndex(field.Index), text, field.Tag.Get("enum")); err != nil {
			return badRequest("%s is %s; %v", name, excerpt.Quote(text), err)
		}
	}
	return nil
}

// decodeBody accepts an empty body, or one JSON value without unknown fields.
func decodeBody(body io.Reader, in any) error {
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(in)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return client.Errorf(client.ErrTooLarge, "the body is over the limit of %d bytes", tooLarge.Limit)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return badRequest("the body is not the JSON that this route takes: %s", excerpt.Message(err))
	}
	if decoder.More() {
		return badRequest("the body has more than one JSON value")
	}
	return nil
}

// setField parses text into a string, a bool or an integer that is not negative.
// If enum is not empty, it lists the values that a string may have.
func setField(field reflect.Value, text, enum string) error {
	switch field.Kind() {
	case reflect.String:
		if enum != "" && !slices.Contains(strings.Split(enum, ","), text) {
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
		// One bit less makes the number fit a signed field too.
		n, err := strconv.ParseUint(text, 10, field.Type().Bits()-1)
		if err != nil {
			return errors.New("use a whole number from 0")
		}
		field.Set(reflect.ValueOf(n).Convert(field.Type()))
	}
	return nil
}

// checkRange refuses a number outside 0 to limit, and calls it by the given name.
func checkRange(name string, n, limit int) error {
	if n < 0 || n > limit {
		return badRequest("%s is %d; use 0 to %d", name, n, limit)
	}
	return nil
}

// maxSeconds bounds a key's overlap and a ban's length at ten years.
const maxSeconds = 10 * 366 * 24 * 3600
