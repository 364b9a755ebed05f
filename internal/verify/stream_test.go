package verify

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/client"
)

// A pipeStream is the caller's end of a stream that is made of two pipes.
type pipeStream struct {
	net.Conn // for reads
	out      net.Conn
}

func (p pipeStream) Write(b []byte) (int, error) { return p.out.Write(b) }
func (p pipeStream) CloseWrite() error           { return p.out.Close() }
func (p pipeStream) Close() error                { p.out.Close(); return p.Conn.Close() }

// A tamper stands in for the write of the provider's or the caller's first bytes.
type tamper func(to net.Conn, p []byte)

// send writes for a tamper. The write fails once the other end has found the damage.
func send(to net.Conn, p []byte) { _, _ = to.Write(p) }

// A tamperedConn passes its first write to a tamper.
type tamperedConn struct {
	net.Conn
	tamper tamper
}

func (c *tamperedConn) Write(p []byte) (int, error) {
	if c.tamper == nil {
		return c.Conn.Write(p)
	}
	c.tamper(c.Conn, slices.Clone(p))
	c.tamper = nil
	return len(p), nil
}

// A failingConn reads the provider's complaint in place of a clean end, as a stream does.
type failingConn struct {
	net.Conn
	err *atomic.Pointer[error] // nil until the provider has returned
}

func (c failingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if complaint := c.err.Load(); errors.Is(err, io.EOF) && complaint != nil && errors.Is(*complaint, errDamaged) {
		err = *complaint
	}
	return n, err
}

// runTampered runs one short stream with the real code of both ends, and returns the report.
func runTampered(t *testing.T, d direction, f tamper) Report {
	l := &Load{Checker: newChecker(0, time.Hour, nil), callCtx: t.Context(), running: t.Context(), provider: client.Config{Timeout: time.Minute}}
	id := l.beginStream(l.addStreamer(false))
	l.run(1, id)
	callerOut, providerIn := net.Pipe()
	providerOut, callerIn := net.Pipe()
	writers := [...]*tamperedConn{toProvider: {Conn: callerOut}, toCaller: {Conn: providerOut}}
	writers[d].tamper = f
	var providerErr atomic.Pointer[error]
	go func() {
		err := answerStream(id, struct {
			io.Reader
			io.Writer
		}{providerIn, writers[toCaller]})
		providerErr.Store(&err)
		providerOut.Close()
	}()
	s := &callerStream{load: l, id: id, shape: streamShape{maxWrite: 100 << 10}, onRead: func() {}}
	l.streamEnded(id, s.run(pipeStream{failingConn{callerIn, &providerErr}, writers[toProvider]}))
	return l.Report()
}

func TestEachKindOfDamageToAStreamIsFoundInEitherDirection(t *testing.T) {
	for _, test := range []struct {
		name   string
		tamper tamper
		want   Kind
		detail string
	}{
		{"a changed bit", func(to net.Conn, p []byte) { p[5] ^= 1; send(to, p) }, Wrong, "byte 5 that the"},
		{"a lost byte", func(to net.Conn, p []byte) { send(to, slices.Delete(p, 5, 6)) }, Wrong, "byte 5 that the"},
		{"repeated bytes", func(to net.Conn, p []byte) { send(to, p[:5]); send(to, p) }, Wrong, "byte 5 that the"},
		{"bytes out of order", func(to net.Conn, p []byte) { send(to, p[5:]); send(to, p[:5]) }, Wrong, "byte 0 that the"},
		{"another stream's bytes", func(to net.Conn, p []byte) {
			send(to, newSequence(callID{firstStreamer, 2}, toCaller).fill(p))
		}, Wrong, "byte 0 that the"},
		{"a cut that looks like a clean end", func(to net.Conn, p []byte) { send(to, p[:5]); to.Close() }, Wrong, "ended cleanly after 5 of"},
		{"a hang", func(to net.Conn, p []byte) { time.Sleep(2 * time.Minute) }, Lost, "timeout"},
	} {
		for d, name := range [...]string{toProvider: " to the provider", toCaller: " to the caller"} {
			t.Run(test.name+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := runTampered(t, direction(d), test.tamper)
					if r.Violations() != 1 || r.Streams != 0 || r.Findings[0].Kind != test.want || !strings.Contains(r.Findings[0].Detail, test.detail) {
						t.Errorf("got %+v", r)
					}
					time.Sleep(2 * time.Minute) // outlasts a tamper that hangs
				})
			})
		}
	}
}

func TestADelayedStreamPassesAndItsStallIsMeasured(t *testing.T) {
	for _, d := range []direction{toProvider, toCaller} {
		synctest.Test(t, func(t *testing.T) {
			r := runTampered(t, d, func(to net.Conn, p []byte) { time.Sleep(time.Second); send(to, p) })
			if r.Violations() != 0 || r.Streams != 1 || r.StreamBytes == 0 || r.LongestStall != time.Second {
				t.Errorf("direction %d gave %+v", d, r)
			}
		})
	}
}

func TestCheckerJudgesEachOpeningAndEnd(t *testing.T) {
	for _, test := range []struct {
		name      string
		providers []uint8 // those that accept the stream
		err       error
		want      Counts
	}{
		{"a clean end", []uint8{1}, nil, Counts{Streams: 1}},
		{"two providers", []uint8{1, 2}, nil, Counts{Streams: 1, Repeated: 1}},
		{"no provider", nil, nil, Counts{Wrong: 1}},
		{"an error", []uint8{1}, context.DeadlineExceeded, Counts{Lost: 1, LostStreams: 1}},
		{"a leader without streams", nil, client.Errorf(client.ErrUnsupported, "upgrade"), Counts{UnsupportedStreams: 1}},
	} {
		c := newChecker(0, time.Hour, nil)
		id := c.beginStream(c.addStreamer(false))
		for _, provider := range test.providers {
			c.run(provider, id)
		}
		c.streamEnded(id, test.err)
		if got := c.Counts(); got != test.want {
			t.Errorf("%s gave %+v", test.name, got)
		}
	}
}
