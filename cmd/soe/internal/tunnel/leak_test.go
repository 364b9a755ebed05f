//go:build linux

package tunnel

import (
	"flag"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"
)

var connections = flag.Int("connections", 1000, "how many connections the test for leaks makes")

// usage is what the process holds.
type usage struct{ goroutines, descriptors, heap int }

func measure(t *testing.T) usage {
	runtime.GC()
	runtime.GC() // The second one empties the pools.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	descriptors, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return usage{runtime.NumGoroutine(), len(descriptors), int(memory.HeapAlloc)}
}

// visit makes one connection to an echo, and ends it in one of three ways.
func visit(address string, way int) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(testTimeout))
	if _, err := conn.Write([]byte{1}); err != nil || way == 0 {
		_ = conn.(*net.TCPConn).SetLinger(0) // a reset while the stream is opening
		return err
	}
	if _, err := conn.Read([]byte{0}); err != nil || way == 1 {
		_ = conn.(*net.TCPConn).SetLinger(0)
		return err
	}
	_ = conn.(*net.TCPConn).CloseWrite()
	_, err = io.ReadAll(conn)
	return err
}

// This test counts what the whole process holds, so it is not parallel.
func TestEndedConnectionsLeaveNothingBehind(t *testing.T) {
	f := newFixture(t)
	go func() {
		for {
			conn, err := f.service.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 1))
			}()
		}
	}()
	must(t, visit(f.port.Addr().String(), 2))
	before := measure(t)

	const users = 16
	var visiting sync.WaitGroup
	for range users {
		visiting.Go(func() {
			for i := range *connections / users {
				if err := visit(f.port.Addr().String(), i%3); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	visiting.Wait()

	// The provider keeps some idle workers, and buffers have grown to their working size.
	var after usage
	defer func() { t.Logf("before: %+v; after: %+v", before, after) }()
	eventually(t, "the process holds what it did before", func() bool {
		after = measure(t)
		return after.descriptors <= before.descriptors && after.goroutines <= before.goroutines+4*users && after.heap <= before.heap+2<<20
	})
}
