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

type visitor struct {
	net.Conn
	t     *testing.T
	lines *bufio.Scanner
}

func join(t *testing.T, addr net.Addr, name string) visitor {
	t.Helper()
	nc, err := net.Dial("tcp", addr.String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { nc.Close() })
	_ = nc.SetDeadline(time.Now().Add(30 * time.Second))
	v := visitor{nc, t, bufio.NewScanner(nc)}
	v.hears("What is your name?")
	fmt.Fprint(v, name+"\r\n")
	v.hears("* " + name + " joined")
	return v
}

func (v visitor) hears(want ...string) {
	v.t.Helper()
	for _, line := range want {
		if !v.lines.Scan() || v.lines.Text() != line {
			v.t.Fatalf("heard %q, %v; want %q", v.lines.Text(), v.lines.Err(), line)
		}
	}
}

func TestGuestsHearEachOtherComeTalkAndGo(t *testing.T) {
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
	blue.hears("blue: 100% here", "* bye")
	red.hears("* blue joined", "blue: 100% here", "* blue left")

	fmt.Fprintln(red, strings.Repeat("a", 2000))
	red.hears("* that line was too long")
}
