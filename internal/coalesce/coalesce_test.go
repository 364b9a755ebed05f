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
	authority := certs.NewAuthority()
	near, far := net.Pipe()
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	socket = &countingConn{Conn: near}
	config := authority.Trust()
	config.ServerName = "soe.test"
	client = tls.Client(&Conn{Conn: socket}, config)
	server = tls.Server(far, authority.Trust(authority.Issue("soe.test")))
	go func() { _ = server.Handshake() }() // the client's fails with it
	if err := client.Handshake(); err != nil {
		t.Fatal(err)
	}
	socket.writes.Store(0)
	return client, server, socket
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
