//go:build browser

package browser

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/soe-router/soe/test/rig"
)

func TestANonVoterShowsWithItsEndpointsAndIsNoCandidate(t *testing.T) {
	c := rig.New(t, rig.Options{Nodes: 1, Gateway: true})
	c.StartAll()
	holder := c.AddNode()
	holder.Args, holder.Peers = append(holder.Args, "--voter=false"), []string{c.Nodes[0].PeerAddress()}
	holder.Start()
	holder.WaitReady()
	till := asEndpoint(t, c.AddApp("till"), "shop-1")
	till.Seeds = []string{"ws://" + holder.GatewayAddress()}
	c.Login(till)

	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	tab.Do(chromedp.EmulateViewport(1280, 800))
	tab.WaitForText("Healthy", "2 of 2 nodes up")
	tab.Click("Endpoints")
	tab.WaitForText(holder.Name + " 127.")
	tab.Click("Cluster")
	tab.WaitForText("Voters up 1 of 1", holder.Name+" non-voter alive")
	tab.WaitUntil(`document.querySelector("tr[data-key^='` + holder.Name + ` ']").innerText.includes("1 endpoint")`)
	tab.WaitForNoText("Make leader")
	checkLayout(t, tab, "non-voter")
	tab.Screenshot("cluster.png")
}
