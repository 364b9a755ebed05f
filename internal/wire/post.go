package wire

import (
	"strconv"
	"strings"
)

// DeliveryHeader is the first header of a request that comes from a mailbox.
// Its value is "ID ATTEMPT POSTED APP", with the time in Unix milliseconds.
const DeliveryHeader = "soe-message"

// MaxPostHeaders leaves room in a post's headers for the DeliveryHeader.
const MaxPostHeaders = MaxHeaders - 255

// A Delivery is the value of a DeliveryHeader.
type Delivery struct {
	ID      uint64 // the message's, which is the same at each attempt
	Attempt int    // 1 at first
	Posted  int64  // when it was stored, in Unix milliseconds
	App     string // the app that posted it
}

// Append adds the DeliveryHeader to h, without building its value as a string first.
func (d Delivery) Append(h Headers) Headers {
	h = append(append(append(h, byte(len(DeliveryHeader))), DeliveryHeader...), 0, 0)
	start := len(h)
	h = append(strconv.AppendUint(h, d.ID, 10), ' ')
	h = append(strconv.AppendInt(h, int64(d.Attempt), 10), ' ')
	h = append(strconv.AppendInt(h, d.Posted, 10), ' ')
	h = append(h, d.App...)
	h[start-1] = byte(len(h) - start) // the low byte of ValueLen; the value is always short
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
	return d, rest
}
