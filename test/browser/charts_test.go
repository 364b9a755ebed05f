//go:build browser

package browser

import (
	"fmt"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/test/rig"
)

// readings is an expression for the figures in the headings of the charts.
const readings = `[...document.querySelectorAll(".reading b")].map(e => e.textContent)`

func TestChartsNameTheLatestLeaderAndShowOnlyCurrentFigures(t *testing.T) {
	c := rig.New(t, rig.Options{Nodes: 3})
	for i, n := range c.Nodes {
		n.Name = longName(names.MaxApp-1, "node") + fmt.Sprint(i)
	}
	c.StartAll()
	provide(c, c.AddApp("billing"), echo)
	keepCalling(t, c.Login(c.AddApp("shop", "billing")), "billing")
	first := c.Leader()
	watched, second := c.Others(first)[0], c.Others(first)[1]
	tab := newSignedInTab(t, watched, c.AdminKey)
	tab.WaitUntil(readings + `[0] > 0`)

	for i, leader := range []*rig.Node{second, first} {
		_, err := c.Admin().Transfer(rig.Context(t), leader.Name)
		rig.Must(t, err)
		tab.WaitUntil(fmt.Sprintf(`document.querySelectorAll(".chart:first-child .change").length > %d`, i))
		tab.WaitUntil(fmt.Sprintf(`[...document.querySelectorAll(".change text")].at(-1)?.textContent.endsWith("%s leads")`, leader.Name[names.MaxApp-1:]))
	}
	checkLayout(t, tab, "leaders")
	tab.Click("Cluster")
	tab.WaitForText("Make leader")
	checkLayout(t, tab, "nodes")

	tab.Click("Overview")
	tab.Click("1 hour")
	const onTheHour = `location.hash.includes("range=1h") && document.querySelector("[aria-pressed=true]")?.textContent == "1 hour"`
	for _, label := range []string{"Apps", "billing", "Overview"} {
		tab.Click(label)
		tab.WaitUntil(`document.querySelector("h1")?.textContent.startsWith(` + string(quote(label)) + `)`)
		if label != "Apps" {
			tab.WaitUntil(onTheHour)
		}
	}

	// The charts and the tiles are loaded apart, so one more load may pass before they agree.
	tab.WaitUntil(readings + `[0] > 0`)
	first.Kill()
	second.Kill()
	tab.WaitForText("no current figures")
	Eval[bool](tab, `performance.clearResourceTimings(), true`)
	tab.WaitUntil(requests("/history") + " >= 2")
	if got := fmt.Sprint(Eval[[]string](tab, readings)); got != "[– – – –]" {
		t.Errorf("without a leader, the headings show %s", got)
	}
}

func TestAnAppThatIsAddedAgainHasEmptyCharts(t *testing.T) {
	c := rig.Start(t, 1)
	n := c.Nodes[0]
	provide(c, c.AddApp("billing"), echo)
	keepCalling(t, c.Login(c.AddApp("shop", "billing")), "billing")
	tab := newSignedInTab(t, n, c.AdminKey)
	tab.Open(page(n, "/apps/billing"))
	const latencyLine = `document.querySelector(".line.violet")`
	tab.WaitUntil(latencyLine + " && " + readings + `[0] > 0`)

	old, err := c.Admin().App(rig.Context(t), "billing")
	rig.Must(t, err)
	rig.Must(t, c.Admin().RemoveApp(rig.Context(t), "billing"))
	_, err = c.Admin().PutApps(rig.Context(t), admin.App{Name: "billing", ID: old.ID, PublicKey: admin.PublicKey(admin.NewKey())})
	rig.Must(t, err)
	tab.WaitUntil(readings + `[3] == "–" && !` + latencyLine)

	// A page that cannot load has no current figures either.
	tab.WaitUntil(readings + `[0] >= 0`)
	n.Kill()
	tab.WaitUntil(readings + `.join("") == "––––"`)
}
