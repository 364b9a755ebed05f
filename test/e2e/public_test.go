//go:build linux

package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/rig"
)

func metric(t *testing.T, n *rig.Node, name string) float64 {
	t.Helper()
	response, err := http.Get("http://" + n.HTTPAddress() + "/metrics")
	rig.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	m := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (.*)$`).FindSubmatch(body)
	if m == nil {
		t.Fatalf("there is no metric %s", name)
	}
	value, err := strconv.ParseFloat(string(m[1]), 64)
	rig.Must(t, err)
	return value
}

func mustBeClean(t *testing.T, load *verify.Load) {
	t.Helper()
	if report, err := load.Stop(rig.Context(t)); err != nil || report.Violations() > 0 || report.Calls == 0 {
		t.Errorf("got %+v, %v: %+v", report.Counts, err, report.Findings[:min(len(report.Findings), 5)])
	}
}

func TestUnderAMemoryCapAnAbusiveAppIsShedAndAGoodOneGoesOn(t *testing.T) {
	const limit, abusers = 256 << 20, 150
	c := rig.New(t, rig.Options{Nodes: 1, Args: []string{"--max-memory", fmt.Sprint(limit)}})
	c.StartAll()
	n := c.Nodes[0]
	p := newPair(t, c)
	sessions := p.sessions()
	good, err := verify.Start(rig.Context(t), c.Admin(), c.AdminConfig(), verify.Options{Callers: 8, Pause: time.Millisecond})
	rig.Must(t, err)

	// Each connection has calls echoed that it never reads, and then leaves a large
	// frame unfinished. Together that is five times the cap.
	abuser := c.AddApp("abuser", "echo")
	var abusing, flooding sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer abusing.Wait()
	defer stop()
	// Two flood at a time. All at once would starve the good clients of this process.
	turns, payload := make(chan struct{}, 2), make([]byte, 4<<20)
	for range abusers {
		conn, header, welcome := rawLogIn(t, c, abuser)
		context.AfterFunc(ctx, func() { conn.Close() })
		flooding.Add(1)
		// Writes fail once the node has shed the connection.
		keepAliveUntil := func(turn <-chan struct{}, sign []byte) bool {
			for {
				select {
				case <-turn:
					return true
				case <-ctx.Done():
					return false
				case <-time.After(500 * time.Millisecond):
					_, _ = conn.Write(sign)
				}
			}
		}
		abusing.Go(func() {
			if !keepAliveUntil(turns, wire.AppendControl(nil, wire.KindRequest, wire.OpHeartbeat, 1, nil)) {
				return
			}
			var frame []byte
			for slot := range uint16(20) {
				header.MessageID++
				stamp := wire.Stamp{Slot: slot, Epoch: welcome.Epoch, Timeout: 60_000}
				frame = wire.AppendCall(frame[:0], header, &wire.Envelope{Stamp: stamp, Payload: payload[:256<<10]})
				_, _ = conn.Write(frame)
			}
			_, _ = conn.Write(binary.BigEndian.AppendUint32(nil, uint32(len(payload)+1000)))
			_, _ = conn.Write(payload)
			turns <- struct{}{}
			flooding.Done()
			keepAliveUntil(nil, payload[:1])
		})
	}
	for range cap(turns) {
		turns <- struct{}{}
	}
	n.WaitFor("memory is short")
	rig.Must(t, good.Settle(rig.Context(t)))
	flooding.Wait()
	stop()
	n.WaitFor("memory is no longer short")
	// The abuser is served again once its earlier calls have drained.
	reformed := c.LogIn(abuser)
	rig.Eventually(t, func() error {
		_, err := reformed.Call(rig.Context(t), "echo", "echo", nil)
		return err
	})
	if p.sessions() != sessions {
		t.Error("the abused provider or its own caller lost its session")
	}
	mustBeClean(t, good)

	// The race detector's shadow memory is resident too, but is not the heap's.
	heap, resident := int(metric(t, n, "go_memstats_heap_sys_bytes")), n.PeakMemory()
	t.Logf("with a limit of %d MiB, the heap grew to %d MiB and the process to %d MiB", limit>>20, heap>>20, resident>>20)
	if container := limit * 3 / 2; heap > container || !rig.Race() && resident > container {
		t.Errorf("that is over the %d MiB that the manual asks for", container>>20)
	}
	if metric(t, n, `soe_connections_closed_total{reason="slow"}`) == 0 {
		t.Error("no connection was shed")
	}
}

// The steps are those of docs/security.md.
func TestEveryKeyIsRotatedWithoutDowntime(t *testing.T) {
	c := rig.Start(t, 3)
	p := newPair(t, c)
	oldAdmin, oldCluster, newAdmin, newCluster := c.AdminKey, c.ClusterKey, admin.NewKey(), admin.NewKey()
	ctx, stop := context.WithCancel(t.Context())
	var calling sync.WaitGroup
	defer calling.Wait()
	defer stop()
	calling.Go(func() {
		for ctx.Err() == nil {
			if _, err := p.consumer.Call(ctx, "echo", "echo", nil); err != nil && ctx.Err() == nil {
				t.Errorf("a call failed: %v", err)
			}
			time.Sleep(time.Millisecond)
		}
	})

	_, key, err := c.Admin().RotateKey(rig.Context(t), "echo", time.Hour)
	rig.Must(t, err)
	roll := func(args ...string) {
		for _, n := range c.Nodes {
			n.Stop()
			n.Args = args
			n.Start()
			n.WaitReady()
		}
	}
	roll("--admin-key", oldAdmin, "--admin-key-previous", newAdmin, "--cluster-key", newCluster, "--cluster-key-previous", oldCluster)
	c.LogIn(withEcho(client.Config{Seeds: c.Seeds(), App: "echo", Key: key}))
	rig.Must(t, p.provider.Shutdown(rig.Context(t)))
	withNew := c.DialAdmin(admin.Config{Seeds: c.Seeds(), Key: newAdmin})
	roll("--admin-key", newAdmin, "--admin-key-previous", oldAdmin, "--cluster-key", newCluster)
	roll("--admin-key", newAdmin, "--cluster-key", newCluster)

	if _, err := withNew.Apps(rig.Context(t)); err != nil {
		t.Errorf("with the new admin key: %v", err)
	}
	if _, err := admin.Dial(rig.Context(t), admin.Config{Seeds: c.Seeds(), Key: oldAdmin}); !errors.Is(err, client.ErrBadCredentials) {
		t.Errorf("with the old admin key: %v", err)
	}
	p.call()
	for _, n := range c.Nodes {
		for _, secret := range []string{oldAdmin, newAdmin, oldCluster, newCluster, key} {
			if strings.Contains(n.Stderr.String(), secret) {
				t.Errorf("a key is in the log of %s", n.Name)
			}
		}
	}
}
