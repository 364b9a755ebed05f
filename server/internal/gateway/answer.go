package gateway

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/soe-router/soe/client"
)

// smallAnswer is the size up to which an answer is never dropped for want of room.
const smallAnswer = 64 << 10

// readAnswer returns the whole of an answer within Limits.MaxPayload, and otherwise its
// beginning. So a handler's error still decides the status after that many bytes.
func (g *Gateway) readAnswer(answer *client.AnswerReader) (head []byte, whole bool, err error) {
	if payload, ok := answer.Whole(); ok {
		return payload, true, nil
	}
	head, err = io.ReadAll(io.LimitReader(answer, int64(g.limits.MaxPayload)+1))
	return head, len(head) <= g.limits.MaxPayload, err
}

// writeAnswer responds with a call's answer. If it returns an error, it has written
// nothing. body is nil unless the request's is large.
func (g *Gateway) writeAnswer(w http.ResponseWriter, r *http.Request, answer *client.AnswerReader, body *largeBody, reserved *reservation) error {
	head, whole, err := g.readAnswer(answer)
	if err != nil {
		return err
	}
	if body != nil {
		body.beforeResponse()
	}
	// From here on a client that is slow to read holds the answer's memory, and no
	// longer the body's.
	size := len(head)
	if !whole {
		size = g.limits.MaxPayload
	}
	fits := reserved.resize(size)
	switch {
	case !fits && size > smallAnswer:
		return &client.Error{Code: client.ErrReplyLost, MaybeRan: true, Message: "the call ran, and the gateway has no room for its answer"}
	case whole && namesJSON(r.Header.Values("Accept")) && json.Valid(head):
		respond(w, http.StatusOK, "application/json", head)
	case whole:
		respond(w, http.StatusOK, "application/octet-stream", head)
	case !r.ProtoAtLeast(1, 1):
		return &client.Error{Code: client.ErrTooLarge, MaybeRan: true, Message: "a large answer needs HTTP/1.1, since a cut one would look whole in HTTP/1.0"}
	default:
		streamAnswer(w, head, answer)
	}
	return nil
}

// streamAnswer responds with head and then rest. If that fails it aborts the response, which
// is the only way that HTTP has to take back a 200.
func streamAnswer(w http.ResponseWriter, head []byte, rest io.Reader) {
	w.Header().Set("Content-Type", "application/octet-stream")
	out := timedWriter{w}
	_, err := out.Write(head)
	if err == nil {
		_, err = io.Copy(out, rest)
	}
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	out.renewDeadline() // for the end of the response, which may come long after its last byte
}

// A timedWriter gives each Write transferTimeout to leave.
type timedWriter struct{ w http.ResponseWriter }

func (t timedWriter) renewDeadline() {
	_ = http.NewResponseController(t.w).SetWriteDeadline(time.Now().Add(transferTimeout))
}

func (t timedWriter) Write(p []byte) (int, error) {
	t.renewDeadline()
	return t.w.Write(p)
}

// respond writes a whole response, which has transferTimeout to leave.
func respond(w http.ResponseWriter, status int, contentType string, body []byte) {
	timedWriter{w}.renewDeadline()
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // an error means that no one is left to tell
}
