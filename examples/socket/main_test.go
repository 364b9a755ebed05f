package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"
)

type chatClient struct {
	net.Conn
	t     *testing.T
	lines *bufio.Scanner
}

func join(t *testing.T, addr net.Addr, name string) chatClient {
	t.Helper()
	nc, err := net.Dial("tcp", addr.String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { nc.Close() })
	_ = nc.SetDeadline(time.Now().Add(30 * time.Second))
	c := chatClient{nc, t, bufio.NewScanner(nc)}
	c.expect("What is your name?")
	fmt.Fprint(c, name+"\r\n")
	c.expect("* " + name + " joined")
	return c
}

// expect fails the test unless the next lines are the given ones.
func (c chatClient) expect(want ...string) {
	c.t.Helper()
	for _, line := range want {
		ok := c.lines.Scan()
		if !ok || c.lines.Text() != line {
			c.t.Fatalf("read %q, %v; want %q", c.lines.Text(), c.lines.Err(), line)
		}
	}
}

func TestMembersSeeEachOtherJoinTalkAndLeave(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- serve(ctx, ln) }()
	t.Cleanup(func() {
		stop()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})

	red, blue := join(t, ln.Addr(), "red"), join(t, ln.Addr(), "blue")
	fmt.Fprint(blue, "100% here\n/quit\n")
	blue.expect("blue: 100% here", "* bye")
	red.expect("* blue joined", "blue: 100% here", "* blue left")

	fmt.Fprintln(red, strings.Repeat("a", 2000))
	red.expect("* that line was too long")
}
