package wire

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// DeliveryHeader is the first header of a request that comes from a mailbox. Its
// value is "ID ATTEMPT POSTED APP [ENDPOINT [FOR]]", with the time in Unix milliseconds.
const DeliveryHeader = "soe-message"

// These leave room in a post's headers for the DeliveryHeader, which is longer for
// a post to or from an endpoint. A FallbackHeader does not count against them.
const (
	MaxPostHeaders         = MaxHeaders - 255
	MaxEndpointPostHeaders = MaxHeaders - 1023
)

// noEndpoint is the ENDPOINT of a message that has a FOR and was not posted by an
// endpoint. It is no valid name.
const noEndpoint = "*"

// A Delivery is the value of a DeliveryHeader.
type Delivery struct {
	ID      uint64 // the message's, which is the same at each attempt
	Attempt int    // 1 at first
	Posted  int64  // when it was stored, in Unix milliseconds
	App     string // the app that posted it
	// Endpoint is the verified name of the endpoint of App that posted it, if one did.
	Endpoint string
	// For is set in a message that has come to its Fallback. It is the address,
	// NAME@APP, of the endpoint that did not take it.
	For string
}

// Append adds the DeliveryHeader to h, without building its value as a string first.
func (d Delivery) Append(h Headers) Headers {
	h = append(append(append(h, byte(len(DeliveryHeader))), DeliveryHeader...), 0, 0)
	start := len(h)
	h = append(strconv.AppendUint(h, d.ID, 10), ' ')
	h = append(strconv.AppendInt(h, int64(d.Attempt), 10), ' ')
	h = append(strconv.AppendInt(h, d.Posted, 10), ' ')
	h = append(h, d.App...)
	if d.Endpoint != "" || d.For != "" {
		h = append(append(h, ' '), cmp.Or(d.Endpoint, noEndpoint)...)
	}
	if d.For != "" {
		h = append(append(h, ' '), d.For...)
	}
	binary.BigEndian.PutUint16(h[start-2:], uint16(len(h)-start))
	return h
}

// CutDelivery takes the DeliveryHeader off the front of a request's headers.
// It returns the zero Delivery, and all of them, if they do not start with it.
func CutDelivery(h Headers) (Delivery, Headers) {
	if len(h) == 0 {
		return Delivery{}, h
	}
	name, value, rest, ok := h.cut()
	fields := strings.Split(string(value), " ")
	if !ok || string(name) != DeliveryHeader || len(fields) < 4 {
		return Delivery{}, h
	}
	d := Delivery{App: fields[3]}
	d.ID, _ = strconv.ParseUint(fields[0], 10, 64)
	d.Attempt, _ = strconv.Atoi(fields[1])
	d.Posted, _ = strconv.ParseInt(fields[2], 10, 64)
	if len(fields) > 4 && fields[4] != noEndpoint {
		d.Endpoint = fields[4]
	}
	if len(fields) > 5 {
		d.For = fields[5]
	}
	return d, rest
}

// FallbackHeader carries a Fallback, as "APP SERVICE AFTER" in decimal with the time in
// milliseconds, or as an empty value for none. It counts only as the first header of
// a post to an endpoint, and the router takes it off.
const FallbackHeader = "soe-fallback"

// These bound a Fallback's After.
const (
	MinFallbackAfter = 100 * time.Millisecond
	MaxFallbackAfter = 30 * 24 * time.Hour
)

// A Fallback is the service that gets a post to an endpoint instead, if the endpoint
// has not taken it After it was stored. The zero Fallback is none.
type Fallback struct {
	// App and Service are ids, which a client finds as it does those of a post's target.
	App     uint16
	Service int16
	After   time.Duration
}

// CheckFallbackAfter says why a Fallback cannot have this After.
func CheckFallbackAfter(after time.Duration) error {
	if after < MinFallbackAfter || after > MaxFallbackAfter {
		return fmt.Errorf("the time before a fallback, %v, is not between %v and 30 days", after, MinFallbackAfter)
	}
	return nil
}

// Prepend returns the headers for a post to an endpoint whose sender gave the headers h,
// which must be within MaxEndpointPostHeaders. Every such post must go through it, since
// h may itself start with a header named like the FallbackHeader. It does not change h.
func (f Fallback) Prepend(h Headers) Headers {
	value := ""
	if f != (Fallback{}) {
		value = fmt.Sprintf("%d %d %d", f.App, f.Service, f.After.Milliseconds())
	} else if _, _, found := cutFallbackHeader(h); !found {
		return h
	}
	marked, _ := make(Headers, 0, 3+len(FallbackHeader)+len(value)+len(h)).Add(FallbackHeader, value) // it is short
	return append(marked, h...)
}

// CutFallback undoes Prepend.
func CutFallback(h Headers) (Fallback, Headers, error) {
	value, rest, found := cutFallbackHeader(h)
	if !found || len(value) == 0 {
		return Fallback{}, rest, nil
	}
	appText, others, _ := strings.Cut(string(value), " ")
	serviceText, afterText, _ := strings.Cut(others, " ")
	app, appErr := strconv.ParseUint(appText, 10, 15)
	service, serviceErr := strconv.ParseUint(serviceText, 10, 15)
	after, afterErr := strconv.ParseUint(afterText, 10, 40)
	if cmp.Or(appErr, serviceErr, afterErr) != nil {
		return Fallback{}, h, fmt.Errorf("the header %s is not an app's id, a service's id and a number of milliseconds", FallbackHeader)
	}
	f := Fallback{App: uint16(app), Service: int16(service), After: time.Duration(after) * time.Millisecond}
	return f, rest, CheckFallbackAfter(f.After)
}

// cutFallbackHeader returns all of h as rest if it does not start with the FallbackHeader.
func cutFallbackHeader(h Headers) (value []byte, rest Headers, found bool) {
	if len(h) == 0 {
		return nil, h, false
	}
	name, value, rest, ok := h.cut()
	if !ok || string(name) != FallbackHeader {
		return nil, h, false
	}
	return value, rest, true
}
