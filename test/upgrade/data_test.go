//go:build linux

package upgrade

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

const bannedRange = "203.0.113.0/24"

// sampleData is an example of each kind of state that an upgrade must preserve: apps
// with keys and permissions, a ban, and messages that wait in a mailbox.
type sampleData struct {
	t       *testing.T
	cluster *rig.Cluster
	// The app shop posts to the app mail, which is offline until mustDeliver.
	shop, mail client.Config
	waiting    []string
}

// addSampleData writes the sample to a cluster.
func addSampleData(t *testing.T, c *rig.Cluster) *sampleData {
	t.Helper()
	d := &sampleData{t: t, cluster: c, mail: c.AddApp("mail"), shop: c.AddApp("shop", "mail/send")}
	_, err := c.Admin().AddBans(rig.Context(t), admin.Ban{CIDR: bannedRange, Reason: "scanner"})
	rig.Must(t, err)
	d.post("first")
	d.post(strings.Repeat("large", 60_000))
	return d
}

// post logs in with the shop's key, and adds one waiting message.
func (d *sampleData) post(payload string) {
	d.t.Helper()
	ctx, shop := rig.Context(d.t), d.cluster.Login(d.shop)
	rig.Must(d.t, shop.Post(ctx, "mail", "send", []byte(payload), client.OrderKey("ada")))
	rig.Must(d.t, shop.Shutdown(ctx))
	d.waiting = append(d.waiting, payload)
}

// check returns what the present leader lacks of the sample, or nil.
func (d *sampleData) check() error {
	ctx, cluster := rig.Context(d.t), d.cluster.Admin()
	var problems []error
	shop, err := cluster.App(ctx, "shop")
	if err != nil || !slices.Equal(shop.PublicKey, admin.PublicKey(d.shop.Key)) || !slices.Equal(shop.MayCall, []string{"mail/send"}) {
		problems = append(problems, errors.Join(fmt.Errorf("the app shop is %+v", shop.App), err))
	}
	bans, err := cluster.Bans(ctx)
	if err != nil || !slices.Equal(bans, []admin.Ban{{CIDR: bannedRange, Reason: "scanner"}}) {
		problems = append(problems, errors.Join(fmt.Errorf("the bans are %+v", bans), err))
	}
	page, err := cluster.Peek(ctx, admin.MessageQuery{Selection: admin.Selection{App: "mail"}})
	var waiting []string
	for _, m := range page.Messages {
		waiting = append(waiting, string(m.Payload))
	}
	if err != nil || !slices.Equal(waiting, d.waiting) {
		problems = append(problems, errors.Join(fmt.Errorf("the waiting messages are %.20q, want %.20q", waiting, d.waiting), err))
	}
	return errors.Join(problems...)
}

// mustDeliver checks the sample, brings the app mail online, and requires its messages
// to arrive in order.
func (d *sampleData) mustDeliver() {
	d.t.Helper()
	rig.Must(d.t, d.check())
	ctx, delivered := rig.Context(d.t), make(chan string, len(d.waiting))
	mail := d.mail
	mail.Services = client.NewMux()
	mail.Services.Handle("send", func(_ context.Context, req *client.Request) ([]byte, error) {
		delivered <- string(req.Payload)
		return nil, nil
	})
	d.cluster.Login(mail)
	for _, want := range d.waiting {
		select {
		case got := <-delivered:
			if got != want {
				d.t.Fatalf("got the message %.20q, want %.20q", got, want)
			}
		case <-ctx.Done():
			d.t.Fatalf("the message %.20q was not delivered", want)
		}
	}
}

func TestTheDataCheckFindsEachKindOfLoss(t *testing.T) {
	c := rig.Start(t, 1)
	ctx, data := rig.Context(t), addSampleData(t, c)
	rig.Must(t, data.check())

	_, _, keyErr := c.Admin().RotateKey(ctx, "shop", 0)
	_, banErr := c.Admin().RemoveBans(ctx, admin.Ban{CIDR: bannedRange})
	rig.Must(t, errors.Join(keyErr, banErr))
	data.waiting = append(data.waiting, "never stored")
	mustContain(t, fmt.Sprint(data.check()), "the app shop", "the bans", "the waiting messages")
}

func mustContain(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in: %s", part, text)
		}
	}
}
