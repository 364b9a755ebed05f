// Socket is a line-based chat room on the socket package, with no SOE in it.
// Run it, and join from a few terminals with "nc 127.0.0.1 7000".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"sync"

	"github.com/soe-router/soe/socket"
)

func main() {
	addr := flag.String("listen", "127.0.0.1:7000", "address to listen on")
	flag.Parse()
	ln, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", ln.Addr())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err = serve(ctx, ln)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// serve runs one room on ln until ctx ends.
func serve(ctx context.Context, ln net.Listener) error {
	server, err := socket.NewServer(socket.Config{MaxOutput: 1 << 20})
	if err != nil {
		return err
	}
	defer server.Close()
	defer context.AfterFunc(ctx, server.Close)()

	r := &room{members: map[*member]struct{}{}}
	err = server.Serve(ln, func(c *socket.Conn) ([]socket.Protocol, socket.Processor) {
		_ = c.Send(nil, []byte("What is your name?"))
		return []socket.Protocol{socket.Lines{Max: 1024}}, &member{room: r, conn: c}
	})
	if errors.Is(err, socket.ErrServerClosed) {
		return nil
	}
	return err
}

// A room is the set of members who have given their names.
type room struct {
	mu      sync.Mutex // guards members
	members map[*member]struct{}
}

// broadcast sends a line to every member. Send and Close never block, so the
// lock can be held throughout, and all members see the lines in the same order.
func (r *room) broadcast(b *socket.Batch, format string, args ...any) {
	line := fmt.Appendf(nil, format, args...)
	r.mu.Lock()
	defer r.mu.Unlock()
	for m := range r.members {
		if err := m.conn.Send(b, line); errors.Is(err, socket.ErrSlow) {
			m.conn.Close(err, []byte("* you fell too far behind"))
		}
	}
}

// A member is one connection's Processor. Its first line is its name.
type member struct {
	room *room
	conn *socket.Conn
	name string
}

// Process handles one line from the member.
func (m *member) Process(b *socket.Batch, line []byte) {
	switch {
	case len(line) == 0:
	case string(line) == "/quit":
		m.conn.Close(nil, []byte("* bye"))
	case m.name == "":
		m.name = string(line)
		m.room.mu.Lock()
		m.room.members[m] = struct{}{}
		m.room.mu.Unlock()
		m.room.broadcast(b, "* %s joined", m.name)
	default:
		m.room.broadcast(b, "%s: %s", m.name, line)
	}
}

// Malformed tells the member why the connection is about to end.
func (m *member) Malformed(b *socket.Batch, _ error) {
	_ = m.conn.Send(b, []byte("* that line was too long"))
}

// Closed takes the member out of the room. The server passes it no Batch, so it
// flushes one of its own.
func (m *member) Closed(error) {
	if m.name == "" {
		return
	}
	m.room.mu.Lock()
	delete(m.room.members, m)
	m.room.mu.Unlock()

	var b socket.Batch
	m.room.broadcast(&b, "* %s left", m.name)
	b.Flush()
}
