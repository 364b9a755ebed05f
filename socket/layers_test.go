package socket_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/soe-router/soe/socket"
)

func TestFirstLayersCutOneMessage(t *testing.T) {
	lines, prefix := socket.Lines{Max: 3}, socket.LengthPrefix{Max: 3}
	for _, tc := range []struct {
		layer   socket.Protocol
		in, msg string
		n       int
		err     error
	}{
		{lines, "abc\nd\n", "abc", 4, nil},
		{lines, "abc\r\n", "abc", 5, nil},
		{lines, "\n", "", 1, nil},
		{lines, "abc\r", "", 0, nil},
		{lines, "abcd", "", 0, socket.ErrTooLarge},
		{lines, "abcd\n", "", 0, socket.ErrTooLarge},
		{prefix, "\x00\x00\x00\x03abcd", "abc", 7, nil},
		{prefix, "\x00\x00\x00\x00", "", 4, nil},
		{prefix, "\x00\x00\x00", "", 0, nil},
		{prefix, "\x00\x00\x00\x03ab", "", 0, nil},
		{prefix, "\xff\xff\xff\xff", "", 0, socket.ErrTooLarge},
	} {
		msg, n, err := tc.layer.Decode([]byte(tc.in))
		if string(msg) != tc.msg || n != tc.n || !errors.Is(err, tc.err) {
			t.Errorf("%T of %q: %q, %d, %v; want %q, %d, %v", tc.layer, tc.in, msg, n, err, tc.msg, tc.n, tc.err)
		}
	}
}

func TestMessageThatCannotBeEncodedQueuesNothing(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, via transport) {
		refused := make(chan error, 1)
		nc := serve(t, via, socket.Config{}, func(c *socket.Conn) ([]socket.Protocol, socket.Processor) {
			return []socket.Protocol{socket.Lines{}}, &serverConn{c, func(p *serverConn, b *socket.Batch, msg []byte) {
				refused <- p.Send(b, []byte("two\nlines"))
				echo(p, b, msg)
			}, make(chan error, 1)}
		}).dial()
		write(t, nc, []byte("ok\n"))
		got := make([]byte, 16)
		n, err := nc.Read(got)
		if receive(t, refused) == nil || string(got[:n]) != "ok\n" {
			t.Fatalf("read %q, %v", got[:n], err)
		}
	})
}

func FuzzLayers(f *testing.F) {
	for _, seed := range []string{"", "a\r\nb", "\x00\x00\x00\x01ab", "YQpi", "YQ=\n="} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, layer := range []socket.Protocol{socket.Lines{}, socket.LengthPrefix{}, socket.Base64{}} {
			if msg, n, err := layer.Decode(bytes.Clone(data)); err == nil && (n > len(data) || len(msg) > n) {
				t.Fatalf("%T took %d of %d bytes for a message of %d", layer, n, len(data), len(msg))
			}
		}
		for _, layer := range []socket.Protocol{socket.LengthPrefix{}, socket.Base64{}} {
			wire, err := layer.Encode(nil, data)
			must(t, err)
			if msg, _, err := layer.Decode(wire); err != nil || !bytes.Equal(msg, data) {
				t.Fatalf("%T turned %q into %q, %v", layer, data, msg, err)
			}
		}
	})
}
