package cluster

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
)

// maxGossipStream bounds what is read from one TCP connection. A full exchange
// of state takes a few kilobytes.
const maxGossipStream = 256 << 10

// A gossipPort is memberlist's transport. Unlike the library's own, it can be
// bound before the cluster's id is known, and it bounds what strangers can send.
type gossipPort struct {
	tcp  net.Listener
	udp  net.PacketConn
	dial func(ctx context.Context, network, address string) (net.Conn, error)

	packets chan *memberlist.Packet
	streams chan net.Conn
	ctx     context.Context
	cancel  context.CancelFunc
	readers sync.WaitGroup
}

func listenGossip(address string, t tuning) (*gossipPort, error) {
	_, port, _ := net.SplitHostPort(address)
	p := &gossipPort{dial: t.dial, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
	// A port that the system picked for TCP may be taken for UDP.
	for tries := 1; p.udp == nil; tries++ {
		var err error
		if p.tcp, err = net.Listen("tcp", address); err != nil {
			return nil, err
		}
		if p.udp, err = net.ListenPacket("udp", p.tcp.Addr().String()); err != nil {
			if p.tcp.Close(); port != "0" || tries == 20 {
				return nil, err
			}
		}
	}
	if t.wrapPackets != nil {
		p.udp = t.wrapPackets(p.udp)
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p, nil
}

func (p *gossipPort) bound() *net.TCPAddr { return p.tcp.Addr().(*net.TCPAddr) }

func (p *gossipPort) serve() {
	p.readers.Go(p.readPackets)
	p.readers.Go(func() {
		var strangers lobby
		strangers.admitAll(p.ctx, p.tcp, func(conn net.Conn) {
			stream := &gossipStream{conn, io.LimitReader(conn, maxGossipStream), &strangers}
			select {
			case p.streams <- stream:
			case <-p.ctx.Done():
				stream.Close()
			}
		})
	})
}

func (p *gossipPort) readPackets() {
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

// A gossipStream stays in the lobby for its short life. Memberlist gives it a deadline.
type gossipStream struct {
	net.Conn
	limited io.Reader
	lobby   *lobby
}

func (s *gossipStream) Read(b []byte) (int, error) { return s.limited.Read(b) }

func (s *gossipStream) Close() error {
	s.lobby.leave(s.Conn)
	return s.Conn.Close()
}

func (p *gossipPort) FinalAdvertiseAddr(ip string, _ int) (net.IP, int, error) {
	return net.ParseIP(ip), p.bound().Port, nil
}

func (p *gossipPort) WriteTo(packet []byte, address string) (time.Time, error) {
	to, err := netip.ParseAddrPort(address)
	if err == nil {
		_, err = p.udp.WriteTo(packet, net.UDPAddrFromAddrPort(to))
	}
	return time.Now(), err
}

func (p *gossipPort) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	return p.dial(ctx, "tcp", address)
}

func (p *gossipPort) PacketCh() <-chan *memberlist.Packet { return p.packets }
func (p *gossipPort) StreamCh() <-chan net.Conn           { return p.streams }

func (p *gossipPort) Shutdown() error {
	p.cancel()
	p.tcp.Close()
	p.udp.Close()
	p.readers.Wait()
	return nil
}
