//go:build linux

package e2e

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/rig"
	"github.com/soe-router/soe/test/testrun"
)

// A rawClient writes calls to echo/echo as frames, and never reads their answers.
type rawClient struct {
	conn    net.Conn
	welcome wire.Welcome
	header  wire.Header // that of the latest call
}

// newRawClient logs in and looks up echo/echo. It asks for the longest heartbeat
// interval, so that the node does not drop it for silence while the test is slow.
func newRawClient(t *testing.T, c *rig.Cluster, cfg client.Config) *rawClient {
	t.Helper()
	conn, err := c.Dial(rig.Context(t), "tcp", c.Leader().Address())
	rig.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	rig.Must(t, conn.SetReadDeadline(time.Now().Add(rig.Timeout)))
	r, in := &rawClient{conn: conn}, bufio.NewReader(conn)
	read := func(v any) {
		length, err := in.Peek(4)
		rig.Must(t, err)
		f := make(wire.Frame, 4+binary.BigEndian.Uint32(length))
		if _, err := io.ReadFull(in, f); err != nil || f.Header().Kind == wire.KindError {
			t.Fatalf("got %q, %v", f, err)
		}
		rig.Must(t, f.Decode(v))
	}
	request := func(op int16, body, answer any) {
		rig.Must(t, r.write(wire.AppendControl(nil, wire.KindRequest, op, 1, body)))
		read(answer)
	}
	var (
		hello  wire.Hello
		routes wire.Routes
	)
	read(&hello)
	request(wire.OpLogin, wire.Login{
		Version: wire.Version, App: cfg.App, Token: admin.NewKey(), HeartbeatMS: 60_000,
		Signature: wire.Sign(wire.PrivateKey(cfg.Key), cfg.App, hello.Nonce),
	}, &r.welcome)
	request(wire.OpReload, wire.Reload{Apps: []string{"echo"}}, &routes)
	echo := routes.Apps[0]
	r.header = wire.Header{ToID: echo.ID, Service: echo.Services[0].ID, Kind: wire.KindRequest}
	return r
}

// write gives each write a deadline of its own. So it times out only if the node has
// stopped reading, and not because a intact flood takes long on a busy machine.
func (r *rawClient) write(data []byte) error {
	if err := r.conn.SetWriteDeadline(time.Now().Add(rig.Timeout)); err != nil {
		return err
	}
	_, err := r.conn.Write(data)
	return err
}

// appendCall appends the frame of the client's next call to dst.
func (r *rawClient) appendCall(dst, payload []byte) []byte {
	r.header.MessageID++
	stamp := wire.Stamp{Slot: uint16(int(r.header.MessageID) % r.welcome.Slots), Epoch: r.welcome.Epoch, Timeout: 60_000}
	return wire.AppendCall(dst, r.header, &wire.Envelope{Stamp: stamp, Payload: payload})
}

func TestAClientThatFloodsAndNeverReadsCostsBoundedMemory(t *testing.T) {
	// The flood is larger than the bound, so a node that kept it would fail.
	flood, bound := 1<<30, 400<<20
	if testrun.Race() {
		bound = 800 << 20 // the detector shadows the heap
	}
	c := rig.Start(t, 1)
	p, cfg := newEchoPair(t, c), c.AddApp("flooder", "echo")
	payload, frame := make([]byte, 64<<10), []byte(nil)
	drops := 0
	for sent := 0; sent < flood; {
		flooder := newRawClient(t, c, cfg)
		for ; sent < flood; sent += len(frame) {
			frame = flooder.appendCall(frame[:0], payload)
			err := flooder.write(frame)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal("the node neither reads nor closes")
			}
			if err != nil {
				drops++
				break
			}
			if flooder.header.MessageID%512 == 0 {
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

// abuse makes each client leave 5 MiB of answers unread and a frame of 4 MiB unfinished.
//
// It uses two goroutines, however many clients there are. The echo provider lives in this
// process, where a busy goroutine for each abuser would delay its heartbeats.
func abuse(abusers []*rawClient) {
	queue := make(chan *rawClient, len(abusers))
	for _, abuser := range abusers {
		queue <- abuser
	}
	close(queue)
	payload := make([]byte, 4<<20)
	var flooding sync.WaitGroup
	for range 2 {
		flooding.Go(func() {
			var frame []byte
			// Writes fail once the node has shed the connection, which is no error here.
			for abuser := range queue {
				for range 20 {
					frame = abuser.appendCall(frame[:0], payload[:256<<10])
					_ = abuser.write(frame)
				}
				_ = abuser.write(binary.BigEndian.AppendUint32(nil, uint32(len(payload)+1)))
				_ = abuser.write(payload)
			}
		})
	}
	flooding.Wait()
}

func TestUnderAMemoryCapAnAbusiveAppIsShedAndAGoodOneGoesOn(t *testing.T) {
	const limit = 256 << 20
	c := rig.New(t, rig.Options{Nodes: 1, Args: []string{"--max-memory", fmt.Sprint(limit)}})
	c.StartAll()
	n := c.Nodes[0]
	p := newEchoPair(t, c)
	sessions := p.sessions()
	good, err := verify.Start(rig.Context(t), c.Admin(), c.AdminConfig(), verify.Options{Callers: 8, Pause: time.Millisecond})
	rig.Must(t, err)

	// Together the abusers send five times the cap.
	abuserConfig, abusers := c.AddApp("abuser", "echo"), make([]*rawClient, 150)
	for i := range abusers {
		abusers[i] = newRawClient(t, c, abuserConfig)
	}
	var abusing sync.WaitGroup
	t.Cleanup(abusing.Wait)
	disconnect := func() {
		for _, abuser := range abusers {
			abuser.conn.Close()
		}
	}
	defer disconnect()
	abusing.Go(func() { abuse(abusers) })
	n.WaitFor("memory is short")
	rig.Must(t, good.Settle(rig.Context(t)))
	abusing.Wait()
	disconnect()

	// The pressure comes and goes during the flood, so the log alone cannot show that it is over.
	n.WaitFor("memory is no longer short")
	rig.Eventually(t, func() error {
		if n.Metric("soe_memory_pressure") != 0 {
			return errors.New("memory is still short")
		}
		return nil
	})
	// The abusive app is served again once its earlier calls have drained.
	wellBehaved := c.Login(abuserConfig)
	rig.Eventually(t, func() error {
		_, err := wellBehaved.Call(rig.Context(t), "echo", "echo", nil)
		return err
	})
	if p.sessions() != sessions {
		t.Error("the abused provider or its own caller lost its session")
	}
	mustBeClean(t, good)

	// The race detector's shadow memory is resident too, but is not the heap's.
	heap, resident := int(n.Metric("go_memstats_heap_sys_bytes")), n.PeakMemory()
	t.Logf("with a limit of %d MiB, the heap grew to %d MiB and the process to %d MiB", limit>>20, heap>>20, resident>>20)
	if container := limit * 3 / 2; heap > container || !testrun.Race() && resident > container {
		t.Errorf("that is over the %d MiB that the manual asks for", container>>20)
	}
	if n.Metric(`soe_connections_closed_total{reason="slow"}`) == 0 {
		t.Error("no connection was shed")
	}
}

func TestUnderAMemoryCapAFloodOfLargeMessagesCostsNeitherTheProviderNorItsOtherCaller(t *testing.T) {
	c := rig.New(t, rig.Options{Nodes: 1, Args: []string{"--max-memory", "64MiB"}})
	c.StartAll()
	p, cfg := newEchoPair(t, c), c.AddApp("flooder", "echo")
	ctx, stop := context.WithCancel(rig.Context(t))
	payload, flooders := make([]byte, 4_000_000), make([]*client.Client, 16)
	for i := range flooders {
		flooders[i] = c.Login(cfg)
	}
	var flooding sync.WaitGroup
	defer flooding.Wait()
	defer stop()
	for _, flooder := range flooders {
		flooding.Go(func() {
			for ctx.Err() == nil {
				_, _ = flooder.Call(ctx, "echo", "echo", payload) // most are refused
			}
		})
	}
	c.Nodes[0].WaitFor("memory is short")
	wasShed := func(app string) bool {
		closed, err := c.Admin().Sessions(ctx, admin.SessionQuery{App: app, Closed: true})
		rig.Must(t, err)
		return slices.ContainsFunc(closed, func(s admin.Session) bool { return s.Reason == wire.CodeSlow })
	}
	// The other caller goes on until the node has shed the flooder, and for five rounds more.
	for rounds := 0; rounds < 5; {
		if wasShed("flooder") {
			rounds++
		}
		p.call()
		_, err := p.consumer.Call(ctx, "echo", "echo", payload)
		rig.Must(t, err)
	}
	for _, app := range []string{"echo", "shop"} {
		if wasShed(app) {
			t.Errorf("a connection of %s was shed", app)
		}
	}
}
