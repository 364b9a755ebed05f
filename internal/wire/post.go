package wire

import (
	"strconv"
	"strings"
)

// FlagChain has a post refused if the session's post before it found its
// mailbox full, so that it cannot overtake that one.
const FlagChain Flags = 0x80

// CodeMailboxFull refuses a post. The message was not stored.
const CodeMailboxFull = "mailbox_full"

// DeliveryHeader is the first header of a request that comes from a mailbox.
// Its value is "ID ATTEMPT POSTED APP", with the time in Unix milliseconds.
const DeliveryHeader = "soe-message"

// MaxPostHeaders leaves room in a post's headers for the DeliveryHeader.
const MaxPostHeaders = MaxHeaders - 255

// A Delivery is the value of a DeliveryHeader.
type Delivery struct {
	ID      uint64
	Attempt int
	Posted  int64
	App     string
}

// Append adds the header.
func (d Delivery) Append(h Headers) Headers {
	h = append(append(append(h, byte(len(DeliveryHeader))), DeliveryHeader...), 0, 0)
	start := len(h)
	h = append(strconv.AppendUint(h, d.ID, 10), ' ')
	h = append(strconv.AppendInt(h, int64(d.Attempt), 10), ' ')
	h = append(strconv.AppendInt(h, d.Posted, 10), ' ')
	h = append(h, d.App...)
	h[start-1] = byte(len(h) - start)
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
