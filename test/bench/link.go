package main

import (
	"net"
	"time"
)

// A link is a slow network between the caller and the server. The zero link is loopback.
type link struct {
	RoundTrip time.Duration
	// Megabits is its rate in each direction, or 0 for no limit. What it has not taken
	// yet waits in the sender's socket buffers, as it would in a router's queue.
	Megabits int
}

// serve passes each connection to a new address on to target, and returns that address.
func (l link) serve(target string) (string, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	go acceptAll(ln, func(from net.Conn) {
		to, err := net.Dial("tcp", target)
		if err != nil {
			from.Close()
			return
		}
		go l.carry(from, to)
		l.carry(to, from)
	})
	return ln.Addr().String(), nil
}

// carry copies one direction, at the link's rate and after half of its round trip.
func (l link) carry(to, from net.Conn) {
	type packet struct {
		data    []byte
		arrives time.Time
	}
	underWay := make(chan packet, 1<<16)
	go func() {
		defer to.Close()
		for p := range underWay {
			time.Sleep(time.Until(p.arrives))
			_, _ = to.Write(p.data) // after an error, the other direction closes from
		}
	}()
	defer close(underWay)
	// A sleep ends late, so the link may catch up by this much.
	const burst = 2 * time.Millisecond
	var free time.Time // when the link has sent all that it has read
	for buffer := make([]byte, relayBuffer); ; {
		size := len(buffer)
		if l.Megabits > 0 {
			size = min(size, l.Megabits*1000/8) // a millisecond's worth
			time.Sleep(time.Until(free))
		}
		n, err := from.Read(buffer[:size])
		if err != nil {
			return
		}
		now := time.Now()
		if l.Megabits > 0 {
			free = free.Add(max(now.Sub(free)-burst, 0) + time.Duration(8*n)*time.Microsecond/time.Duration(l.Megabits))
		}
		underWay <- packet{append([]byte(nil), buffer[:n]...), now.Add(l.RoundTrip / 2)}
	}
}
