package gossip

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/soe-router/soe/cluster/internal/handshake"
)

// maxStreamBytes bounds what is read from one TCP connection. A full exchange of
// state takes a few kilobytes.
const maxStreamBytes = 256 << 10

// bindAttempts bounds the search for a port that is free for both TCP and UDP.
const bindAttempts = 20

// Network is how gossip reaches other nodes.
type Network struct {
	// Dial opens a TCP connection.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// WrapPackets, if set, wraps the UDP socket. Tests drop packets with it.
	WrapPackets func(net.PacketConn) net.PacketConn
}

// A port is a memberlist.Transport. Unlike the library's own, it can be bound
// before the cluster's id is known, and it bounds what a caller without the key
// can make it hold.
type port struct {
	tcp  net.Listener
	udp  net.PacketConn
	dial func(ctx context.Context, network, address string) (net.Conn, error)

	// packets and streams carry what arrives to memberlist.
	packets chan *memberlist.Packet
	streams chan net.Conn
	// ctx ends at Shutdown, which then waits for the readers.
	ctx     context.Context
	cancel  context.CancelFunc
	readers sync.WaitGroup
}

func listen(address string, network Network) (*port, error) {
	tcp, udp, err := bind(address)
	if err != nil {
		return nil, err
	}
	if network.WrapPackets != nil {
		udp = network.WrapPackets(udp)
	}
	p := &port{tcp: tcp, udp: udp, dial: network.Dial, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p, nil
}

// bind opens the same port for TCP and UDP. If the system picks the port, it may
// pick one that is taken for UDP, and is then asked for another.
func bind(address string) (net.Listener, net.PacketConn, error) {
	_, number, _ := net.SplitHostPort(address)
	for attempt := 1; ; attempt++ {
		tcp, err := net.Listen("tcp", address)
		if err != nil {
			return nil, nil, err
		}
		udp, err := net.ListenPacket("udp", tcp.Addr().String())
		if err == nil {
			return tcp, udp, nil
		}
		tcp.Close()
		if number != "0" || attempt == bindAttempts {
			return nil, nil, err
		}
	}
}

func (p *port) bound() *net.TCPAddr { return p.tcp.Addr().(*net.TCPAddr) }

// serve starts to pass packets and connections to memberlist.
func (p *port) serve() {
	p.readers.Go(p.readPackets)
	p.readers.Go(p.acceptStreams)
}

func (p *port) acceptStreams() {
	var limiter handshake.Limiter
	limiter.Serve(p.ctx, p.tcp, func(conn net.Conn) {
		s := &stream{Conn: conn, limited: io.LimitReader(conn, maxStreamBytes), limiter: &limiter}
		select {
		case p.streams <- s:
		case <-p.ctx.Done():
			s.Close()
		}
	})
}

func (p *port) readPackets() {
	buffer := make([]byte, 64<<10)
	for {
		size, from, err := p.udp.ReadFrom(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil || size == 0 {
			continue
		}
		select {
		case p.packets <- &memberlist.Packet{Buf: bytes.Clone(buffer[:size]), From: from, Timestamp: time.Now()}:
		case <-p.ctx.Done():
			return
		}
	}
}

// A stream is an accepted TCP connection. Only memberlist knows whether it has
// the key, so it counts as unauthenticated until it closes. Memberlist gives it
// a short deadline.
type stream struct {
	net.Conn
	limited io.Reader
	limiter *handshake.Limiter
}

func (s *stream) Read(b []byte) (int, error) { return s.limited.Read(b) }

func (s *stream) Close() error {
	s.limiter.Release(s.Conn)
	return s.Conn.Close()
}

// The methods below implement memberlist.Transport.

func (p *port) FinalAdvertiseAddr(ip string, _ int) (net.IP, int, error) {
	return net.ParseIP(ip), p.bound().Port, nil
}

func (p *port) WriteTo(packet []byte, address string) (time.Time, error) {
	to, err := netip.ParseAddrPort(address)
	if err == nil {
		_, err = p.udp.WriteTo(packet, net.UDPAddrFromAddrPort(to))
	}
	return time.Now(), err
}

func (p *port) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	return p.dial(ctx, "tcp", address)
}

func (p *port) PacketCh() <-chan *memberlist.Packet { return p.packets }
func (p *port) StreamCh() <-chan net.Conn           { return p.streams }

func (p *port) Shutdown() error {
	p.cancel()
	p.tcp.Close()
	p.udp.Close()
	p.readers.Wait()
	return nil
}
