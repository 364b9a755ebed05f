package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wait"
)

// A streamShape says how a streamer uses its streams. A streamer is a worker that has one
// stream at a time. In each exchange it writes some bytes, and reads as many.
type streamShape struct {
	maxWrite int  // the most bytes of one exchange
	lasting  bool // the stream stays open until the load stops, and not for a few exchanges
	idle     bool // it rests for idleRest after each read
}

var (
	interactive = streamShape{maxWrite: 64, lasting: true}
	// A large write is several times a stream's first window, and its answer is read slowly.
	// So faults meet full windows and writes that wait.
	streamShapes = []streamShape{
		interactive,
		{maxWrite: 256 << 10, lasting: true},
		{maxWrite: 64, lasting: true, idle: true},
		{maxWrite: 64},
		{maxWrite: 100 << 10},
	}
)

const (
	// readRest follows each read, and bounds a streamer's share of the load.
	readRest = time.Millisecond
	// idleRest is longer than most failovers, so that they find nothing to resend.
	idleRest = 3 * time.Second
	// reopenRest follows a stream that failed, or that the leader does not support.
	reopenRest = 100 * time.Millisecond
	// maxExchanges is the most that a stream has if it is not lasting.
	maxExchanges = 3
)

// startStreams starts a streamer of each shape. It waits until their first streams are
// under way, so that the lasting ones are at the load's own providers and meet every fault.
func (l *Load) startStreams(ctx context.Context, conns []*client.Client) error {
	var started []<-chan struct{}
	for i, shape := range streamShapes {
		started = append(started, l.startStreamer(conns[i%len(conns)], l.provider.App, shape))
	}
	for _, s := range started {
		select {
		case <-s:
		case <-ctx.Done():
			return fmt.Errorf("opening the first streams: %w", context.Cause(ctx))
		}
	}
	return nil
}

// HoldStream keeps one more stream busy, at the provider with that instance number. The
// channel is closed once its first bytes have come back, or it has failed.
func (l *Load) HoldStream(instance int) (started <-chan struct{}) {
	return l.startStreamer(l.clients[len(l.clients)-1], l.provider.App, interactive, client.Instance(instance))
}

// startStreamer starts a worker that runs one stream after another until the load stops.
// The channel is closed once the first bytes have come back, or the first stream has failed.
func (l *Load) startStreamer(conn *client.Client, address string, shape streamShape, options ...client.CallOption) <-chan struct{} {
	streamer, started := l.addStreamer(shape.idle), make(chan struct{})
	markStarted := sync.OnceFunc(func() { close(started) })
	l.workers.Go(func() {
		for l.running.Err() == nil {
			s := &callerStream{load: l, id: l.beginStream(streamer), shape: shape, onRead: markStarted}
			err := s.openAndRun(conn, address, options)
			l.streamEnded(s.id, err)
			markStarted()
			if err != nil {
				wait.Sleep(l.running, reopenRest)
			}
		}
	})
	return started
}

// A halfCloser is what the caller needs of a stream.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// A callerStream is the caller's end of one stream.
type callerStream struct {
	load   *Load
	id     callID
	shape  streamShape
	onRead func() // called after each read that was right

	conn    halfCloser
	out, in *sequence
	buffer  []byte // for reads
}

// openAndRun opens the stream and runs it to its end.
func (s *callerStream) openAndRun(conn *client.Client, address string, options []client.CallOption) error {
	l := s.load
	header := client.Header(streamHeader, fmt.Sprintf(streamHeaderFormat, s.id.caller, s.id.number))
	l.beginWait(s.id)
	stream, err := conn.OpenStream(l.callCtx, address, streamService, append([]client.CallOption{header}, options...)...)
	if err != nil {
		return err
	}
	l.endWait(s.id, 0)
	return s.run(stream)
}

// run makes the stream's exchanges and closes it. It returns nil only if every byte arrived
// in both directions, and the stream then ended cleanly.
func (s *callerStream) run(conn halfCloser) error {
	defer conn.Close()
	defer context.AfterFunc(s.load.callCtx, func() { _ = conn.Close() })()
	s.conn, s.out, s.in = conn, newSequence(s.id, toProvider), newSequence(s.id, toCaller)
	s.buffer = make([]byte, min(readSize, s.shape.maxWrite))
	piece := make([]byte, s.shape.maxWrite)
	for i, last := uint64(0), false; !last; i++ {
		last = s.load.running.Err() != nil || !s.shape.lasting && i == s.id.hash()%maxExchanges
		size := 1 + callID{s.id.caller, s.id.number + i}.hash()%uint64(len(piece))
		if err := s.exchange(s.out.fill(piece[:size]), last); err != nil {
			return err
		}
		s.load.exchanged(s.id)
	}
	if err := s.read(); !errors.Is(err, io.EOF) {
		return cmp.Or(err, error(client.Errorf(errDamaged, "more bytes came back than were written")))
	}
	return nil
}

// exchange writes p while it reads the answer. After the last write it closes its half of
// the stream at once, so that the end travels with bytes that are still under way.
func (s *callerStream) exchange(p []byte, last bool) error {
	written := make(chan error, 1)
	go func() {
		_, err := s.conn.Write(p)
		if err == nil && last {
			err = s.conn.CloseWrite()
		}
		written <- err
	}()
	err := s.readAnswer()
	if err != nil {
		_ = s.conn.Close() // This ends a write that waits.
	}
	return cmp.Or(err, <-written)
}

// readAnswer reads until as many bytes have come back as were written.
func (s *callerStream) readAnswer() error {
	rest := readRest + s.load.options.Pause
	if s.shape.idle {
		rest += idleRest
	}
	for s.in.offset < s.out.offset {
		switch err := s.read(); {
		case errors.Is(err, io.EOF):
			return client.Errorf(errDamaged, "it ended cleanly after %d of %d bytes", s.in.offset, s.out.offset)
		case err != nil:
			return err
		}
		wait.Sleep(s.load.running, rest)
	}
	return nil
}

// read reads once and checks the bytes. It waits for as long as a call would, so that a
// stream that hangs is found.
func (s *callerStream) read() error {
	l := s.load
	l.beginWait(s.id)
	_ = s.conn.SetReadDeadline(time.Now().Add(l.provider.Timeout)) // If the stream has ended, Read says why.
	n, err := s.conn.Read(s.buffer)
	if err == nil {
		err = s.in.check("caller", s.buffer[:n])
	}
	if err == nil || errors.Is(err, io.EOF) {
		l.endWait(s.id, n)
		s.onRead()
	}
	return err
}
