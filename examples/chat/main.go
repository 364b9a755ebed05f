// Chat is a line-based chat room on the socket package, with no SOE in it.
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

func serve(ctx context.Context, ln net.Listener) error {
	server, err := socket.NewServer(socket.Config{MaxOutput: 1 << 20})
	if err != nil {
		return err
	}
	defer server.Close()
	defer context.AfterFunc(ctx, server.Close)()

	r := &room{guests: map[*guest]struct{}{}}
	err = server.Serve(ln, func(c *socket.Conn) ([]socket.Protocol, socket.Processor) {
		_ = c.Send(nil, []byte("What is your name?"))
		return []socket.Protocol{socket.Lines{Max: 1024}}, &guest{room: r, conn: c}
	})
	if errors.Is(err, socket.ErrServerClosed) {
		return nil
	}
	return err
}

type room struct {
	mu     sync.Mutex
	guests map[*guest]struct{}
}

// say tells everyone. Send and Close never block, so the lock can be held
// throughout, which gives all guests the same order.
func (r *room) say(b *socket.Batch, format string, args ...any) {
	line := fmt.Appendf(nil, format, args...)
	r.mu.Lock()
	defer r.mu.Unlock()
	for g := range r.guests {
		if err := g.conn.Send(b, line); errors.Is(err, socket.ErrSlow) {
			g.conn.Close(err, []byte("* you fell too far behind"))
		}
	}
}

// A guest is one connection's Processor. Its first line is its name.
type guest struct {
	room *room
	conn *socket.Conn
	name string
}

func (g *guest) Process(b *socket.Batch, line []byte) {
	switch {
	case len(line) == 0:
	case string(line) == "/quit":
		g.conn.Close(nil, []byte("* bye"))
	case g.name == "":
		g.name = string(line)
		g.room.mu.Lock()
		g.room.guests[g] = struct{}{}
		g.room.mu.Unlock()
		g.room.say(b, "* %s joined", g.name)
	default:
		g.room.say(b, "%s: %s", g.name, line)
	}
}

func (g *guest) Malformed(b *socket.Batch, _ error) {
	_ = g.conn.Send(b, []byte("* that line was too long"))
}

func (g *guest) Closed(error) {
	if g.name == "" {
		return
	}
	g.room.mu.Lock()
	delete(g.room.guests, g)
	g.room.mu.Unlock()

	var b socket.Batch
	g.room.say(&b, "* %s left", g.name)
	b.Flush()
}
