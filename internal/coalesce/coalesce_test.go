package coalesce

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/internal/nonblocking"
	"github.com/soe-router/soe/test/certs"
)

type countingConn struct {
	net.Conn
	writes atomic.Int32
}

func (c *countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// connect returns the two ends of a TLS connection, and what counts the client's writes.
func connect(t *testing.T) (client, server *tls.Conn, socket *countingConn) {
	near, far := net.Pipe()
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	socket = &countingConn{Conn: near}
	client, server = shakeHands(t, &Conn{Conn: socket}, far)
	socket.writes.Store(0)
	return client, server, socket
}

func shakeHands(t *testing.T, near *Conn, far net.Conn) (client, server *tls.Conn) {
	authority := certs.NewAuthority()
	config := authority.Trust()
	config.ServerName = "soe.test"
	client = tls.Client(near, config)
	server = tls.Server(far, authority.Trust(authority.Issue("soe.test")))
	go func() { _ = server.Handshake() }() // the client's fails with it
	if err := client.Handshake(); err != nil {
		t.Fatal(err)
	}
	return client, server
}

func TestALargeWriteArrivesWholeInFewWrites(t *testing.T) {
	client, server, socket := connect(t)
	sent := make([]byte, 2*maxHeld+1)
	_, _ = rand.Read(sent)
	go func() {
		if n, err := Write(client, sent); n != len(sent) || err != nil {
			t.Errorf("wrote %d bytes: %v", n, err)
		}
		_ = socket.Close()
	}()
	got, err := io.ReadAll(server)
	if err != nil || !bytes.Equal(got, sent) || socket.writes.Load() != 3 {
		t.Errorf("got %d bytes in %d writes: %v", len(got), socket.writes.Load(), err)
	}
}

func TestCloseDoesNotWaitForAWriteThatNobodyReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _, _ := connect(t)
		failed := make(chan error)
		go func() {
			_, err := Write(client, make([]byte, maxHeld))
			failed <- err
		}()
		synctest.Wait()
		began := time.Now()
		_ = client.Close()
		if err := <-failed; err == nil || time.Since(began) > 0 {
			t.Errorf("after %v, the write gave %v", time.Since(began), err)
		}
	})
}

func TestTryWriteNeverWaitsAndKeepsTheOrder(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	near, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer near.Close()
	far, err := ln.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer far.Close()
	client, server := shakeHands(t, &Conn{Conn: near, Socket: nonblocking.New(near)}, far)
	if !CanTryWrite(client) {
		t.Skip("a socket cannot be written without waiting here")
	}

	// The server does not read yet, so the socket fills in the middle of some record.
	sent := make([]byte, 16<<20)
	_, _ = rand.Read(sent)
	rest := sent
	for n := 1; n > 0; rest = rest[n:] {
		n = TryWrite(client, rest[:min(len(rest), 20_000)])
	}
	if len(rest) == 0 || len(rest) == len(sent) {
		t.Fatalf("it left %d of %d bytes", len(rest), len(sent))
	}
	go func() {
		for _, part := range [][]byte{rest[:1], rest[1:]} {
			if _, err := Write(client, part); err != nil {
				t.Error(err)
			}
		}
		_ = client.Close()
	}()
	if got, err := io.ReadAll(server); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes, which differ: %v", len(got), err)
	}
}
