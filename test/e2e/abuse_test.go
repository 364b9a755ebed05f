//go:build linux

package e2e

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/rig"
)

// rawLogIn returns a logged-in connection, and the header of a call to echo/echo.
func rawLogIn(t *testing.T, c *rig.Cluster, cfg client.Config) (net.Conn, wire.Header, wire.Welcome) {
	t.Helper()
	conn, err := c.Dial(rig.Context(t), "tcp", c.Leader().Address())
	rig.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	rig.Must(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	in := bufio.NewReader(conn)
	read := func(v any) {
		length, err := in.Peek(4)
		rig.Must(t, err)
		f := make(wire.Frame, 4+binary.BigEndian.Uint32(length))
		if _, err = io.ReadFull(in, f); err != nil || f.Header().Kind == wire.KindError {
			t.Fatalf("got %q, %v", f, err)
		}
		rig.Must(t, f.Decode(v))
	}
	ask := func(op int16, request, answer any) {
		_, err := conn.Write(wire.AppendControl(nil, wire.KindRequest, op, 1, request))
		rig.Must(t, err)
		read(answer)
	}
	var (
		hello   wire.Hello
		welcome wire.Welcome
		routes  wire.Routes
	)
	read(&hello)
	signature := wire.Sign(wire.PrivateKey(cfg.Key), cfg.App, hello.Nonce)
	ask(wire.OpLogin, wire.Login{Version: wire.Version, App: cfg.App, Signature: signature, Token: admin.NewKey()}, &welcome)
	ask(wire.OpReload, wire.Reload{Apps: []string{"echo"}}, &routes)
	echo := routes.Apps[0]
	return conn, wire.Header{ToID: echo.ID, Service: echo.Services[0].ID, Kind: wire.KindRequest}, welcome
}

func TestAClientThatFloodsAndNeverReadsCostsBoundedMemory(t *testing.T) {
	// The flood is larger than the bound, so a node that kept it would fail.
	flood, bound := 1<<30, 400<<20
	if rig.Race() {
		bound = 800 << 20 // the detector shadows the heap
	}
	c := rig.Start(t, 1)
	p, cfg := newPair(t, c), c.AddApp("flooder", "echo")
	payload, frame := make([]byte, 64<<10), []byte(nil)
	drops := 0
	for sent := 0; sent < flood; {
		conn, header, welcome := rawLogIn(t, c, cfg)
		for ; sent < flood; sent += len(frame) {
			header.MessageID++
			stamp := wire.Stamp{Slot: uint16(int(header.MessageID) % welcome.Slots), Epoch: welcome.Epoch, Timeout: 60_000}
			frame = wire.AppendCall(frame[:0], header, &wire.Envelope{Stamp: stamp, Payload: payload})
			if _, err := conn.Write(frame); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal("the node neither reads nor closes")
			} else if err != nil {
				drops++
				break
			}
			if header.MessageID%512 == 0 {
				p.call()
			}
		}
	}
	p.call()
	peak := c.Nodes[0].PeakMemory()
	t.Logf("a flood of %d MiB was cut off %d times, and the node's peak was %d MiB", flood>>20, drops, peak>>20)
	if peak > bound {
		t.Errorf("that is over %d MiB", bound>>20)
	}
}

// The checker takes another client's bytes for a wrong answer, and the rig looks for races.
func TestRandomDisconnectsUnderLoadMixUpNoBytes(t *testing.T) {
	c := rig.Start(t, 1)
	links, cfg := c.NewLinks(), c.AdminConfig()
	cfg.Dialer = links.Dial
	var loads []*verify.Load
	for _, cfg := range []admin.Config{cfg, c.AdminConfig()} {
		load, err := verify.Start(rig.Context(t), c.Admin(), cfg, verify.Options{Callers: 16})
		rig.Must(t, err)
		loads = append(loads, load)
	}
	// Some resets fall amid calls, and some amid the login and the resends after the last.
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 150 {
		time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond)
		if links.Reset(); i%10 == 0 {
			rig.Must(t, loads[0].Settle(rig.Context(t)))
		}
	}
	for _, load := range loads {
		if report, err := load.Stop(rig.Context(t)); err != nil || report.Violations() > 0 || report.Calls == 0 {
			t.Errorf("got %+v, %v: %+v", report.Counts, err, report.Findings[:min(len(report.Findings), 5)])
		}
	}
}
