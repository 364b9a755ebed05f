package router_test

import (
	"bufio"
	"crypto/ed25519"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/soetest"
)

// A device has parsed its endpoint's key.
type device struct {
	certificate *endpointkey.Certificate
	private     ed25519.PrivateKey
}

// logIn returns a connection with a new session.
func (d device) logIn(address string, in *bufio.Reader) (net.Conn, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	in.Reset(conn)
	var hello wire.Hello
	if err := readControl(in, wire.OpHello, &hello); err != nil {
		return conn, err
	}
	l := loginOf(d.certificate.Address, "price")
	l.Certificate, l.Signature = d.certificate.Text, wire.Sign(d.private, d.certificate.Address, hello.Nonce)
	l.SDK, l.Features = "go", []string{wire.FeatureReceipts, wire.FeatureStreams, wire.FeatureEndpoints, wire.FeatureTrunks}
	if _, err := conn.Write(wire.AppendControl(nil, wire.KindRequest, wire.OpLogin, 1, l)); err != nil {
		return conn, err
	}
	return conn, readControl(in, wire.OpLogin-1, new(wire.Welcome))
}

func readControl(in *bufio.Reader, op int16, v any) error {
	length, err := in.Peek(4)
	if err != nil {
		return err
	}
	f := make(wire.Frame, 4+binary.BigEndian.Uint32(length))
	if _, err := io.ReadFull(in, f); err != nil {
		return err
	}
	if h := f.Header(); h.Service != op || h.Kind == wire.KindError {
		return fmt.Errorf("got ServiceId %d with %s", h.Service, f.Body())
	}
	return f.Decode(v)
}

func liveBytes() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only marks pooled buffers as old
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}

// BenchmarkEndpointLogins logs a crowd in to three nodes. The clients share the process,
// so the figures include their work and their sockets. Each login keeps two files open;
// run it with -benchtime 9000x.
func BenchmarkEndpointLogins(b *testing.B) {
	const atOnce = 256
	c := soetest.NewCluster(b, 3)
	till := c.AddApp("till")
	devices, conns := make([]device, b.N), make([]net.Conn, b.N)
	for i := range devices {
		devices[i].certificate, devices[i].private, _ = endpointkey.Parse(keyFor(b, till, fmt.Sprintf("shop-%06d", i)).Key)
	}
	b.Cleanup(func() {
		for _, conn := range conns {
			if conn != nil {
				_ = conn.Close()
			}
		}
	})
	before := liveBytes()
	b.ReportAllocs()
	b.ResetTimer()

	var taken atomic.Int64
	var clients sync.WaitGroup
	for range atOnce {
		clients.Go(func() {
			in := bufio.NewReader(nil)
			for i := int(taken.Add(1)) - 1; i < b.N && !b.Failed(); i = int(taken.Add(1)) - 1 {
				var err error
				if conns[i], err = devices[i].logIn(till.Seeds[i%len(till.Seeds)], in); err != nil {
					b.Error(err)
				}
			}
		})
	}
	clients.Wait()
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "logins/s")
	b.ReportMetric((liveBytes()-before)/float64(b.N), "live-B/session")
	runtime.KeepAlive(devices)
}
