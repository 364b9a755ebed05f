package socket_test

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/soe-router/soe/socket"
)

// pauseAt echoes each message, and pauses the input until the channel is closed after "pause".
func pauseAt(until <-chan struct{}) (socket.Accept, <-chan *serverConn) {
	return acceptFramed(func(c *serverConn, b *socket.Batch, msg []byte) {
		if string(msg) == "pause" {
			c.PauseInput(until)
		}
		echo(c, b, msg)
	})
}

func TestAPausedConnectionIsReadOnlyAfterThePause(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		until := make(chan struct{})
		accept, _ := pauseAt(until)
		f := serve(t, via, socket.Config{}, accept)
		nc, other := f.dial(), f.dial()
		write(t, nc, frame([]byte("pause")))
		expect(t, nc, "pause")
		go func() { _, _ = nc.Write(frame([]byte("later"))) }()
		write(t, other, frame([]byte("other")))
		expect(t, other, "other")

		must(t, nc.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
		if _, err := nc.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a read during the pause gave %v", err)
		}
		must(t, nc.SetReadDeadline(time.Now().Add(time.Minute)))
		close(until)
		expect(t, nc, "later")
		for range 50 { // each of these pauses is over at once
			write(t, nc, frame([]byte("pause")))
			expect(t, nc, "pause")
		}
	})
}

func TestAPausedConnectionCanBeClosed(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		accept, accepted := pauseAt(make(chan struct{}))
		nc := serve(t, via, socket.Config{}, accept).dial()
		c := receive(t, accepted)
		write(t, nc, frame([]byte("pause")))
		expect(t, nc, "pause")
		c.Close(nil, []byte("bye"))
		expect(t, nc, "bye")
		expectClosed(t, c, socket.ErrClosed)
	})
}
