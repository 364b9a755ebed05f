//go:build linux

package faults

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/rig"
)

// loginsAtOnce is how many logins MeasureLogins has under way.
const loginsAtOnce = 256

// MeasureLogins logs endpoints in at every node, each with a key of its own, and keeps them
// online. They speak the protocol themselves, so as to leave the processors to the nodes.
func MeasureLogins(t rig.T, c *rig.Cluster, size int) Cost {
	t.Helper()
	app, seeds, devices := c.AddApp("till"), c.Seeds(), make([]device, size)
	for i := range devices {
		key, err := client.NewEndpointKey(app.Key, client.KeySpec{Address: fmt.Sprint("shop-", i, "@till"), Expires: time.Now().Add(time.Hour)})
		rig.Must(t, err)
		devices[i].certificate, devices[i].private, err = endpointkey.Parse(key)
		rig.Must(t, err)
	}
	t.Cleanup(func() {
		for _, d := range devices {
			if d.conn != nil {
				_ = d.conn.Close()
			}
		}
	})

	ctx, meter := rig.Context(t), startCostMeter(c)
	var taken atomic.Int64
	var workers sync.WaitGroup
	failures := make([]error, loginsAtOnce)
	for w := range failures {
		workers.Go(func() {
			in := bufio.NewReader(nil)
			for i := int(taken.Add(1)) - 1; i < size && failures[w] == nil; i = int(taken.Add(1)) - 1 {
				failures[w] = devices[i].logIn(ctx, seeds[i%len(seeds)], in)
			}
		})
	}
	workers.Wait()
	rig.Must(t, errors.Join(failures...))
	return meter.stop(float64(size))
}

// A device is an endpoint that can do nothing but log in.
type device struct {
	certificate *endpointkey.Certificate
	private     ed25519.PrivateKey
	conn        net.Conn
}

// logIn starts a session at the node, and reads through in.
func (d *device) logIn(ctx context.Context, node string, in *bufio.Reader) (err error) {
	if d.conn, err = (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", node); err != nil {
		return err
	}
	in.Reset(d.conn)
	var hello wire.Hello
	if err := readControl(in, wire.OpHello, &hello); err != nil {
		return err
	}
	login := wire.Login{
		Version: wire.Version, Token: rand.Text(), SDK: "go", HeartbeatMS: 60_000, Services: []wire.Offer{{Name: "price"}},
		Features: []string{wire.FeatureReceipts, wire.FeatureStreams, wire.FeatureEndpoints, wire.FeatureTrunks},
	}
	login.Endpoint, login.App = names.SplitAddress(d.certificate.Address)
	login.Certificate, login.Signature = d.certificate.Text, wire.Sign(d.private, d.certificate.Address, hello.Nonce)
	if _, err := d.conn.Write(wire.AppendControl(nil, wire.KindRequest, wire.OpLogin, 1, login)); err != nil {
		return err
	}
	return readControl(in, wire.OpLogin-1, new(wire.Welcome))
}

// readControl decodes the next frame into v. Any frame but the expected one is an error.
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
