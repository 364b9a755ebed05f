//go:build linux

package upgrade

import (
	"errors"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// A released leader would ignore labels and selectors, and send a call to any instance.
func TestLabelsAndSelectorsWaitForTheUpgrade(t *testing.T) {
	withoutStreams(t, func(t *testing.T, release, tree version) {
		c, ctx := startCluster(t, release, 3), rig.Context(t)
		upgraded, released := c.Nodes[0], c.Nodes[1]
		upgraded.Stop()
		upgraded.Binary = tree.binary
		c.StartAll()
		makeLeader(t, c, released)
		labelled := c.AddApp("billing")
		labelled.Labels = map[string]string{"zone": "a"}
		shop := c.Login(c.AddApp("shop", "billing"))
		post := func() error { return shop.Post(ctx, "billing", "charge", nil, client.Select("version", "2")) }

		_, err := client.Dial(ctx, labelled)
		mustBeUnsupported(t, err, "upgrade the cluster")
		mustBeUnsupported(t, post(), "upgrade the cluster")

		makeLeader(t, c, upgraded)
		rig.Eventually(t, func() error {
			if err := post(); !errors.Is(err, client.ErrUnavailable) {
				return errors.Join(errors.New("the post was not refused as unavailable"), err)
			}
			return nil
		})
		c.CompareStates()
	})
}
