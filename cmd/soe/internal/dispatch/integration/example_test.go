//go:build unix

package integration

import (
	"slices"
	"testing"

	"github.com/soe-router/soe/client/admin"
)

func TestTheExampleChargesTheGoodOrders(t *testing.T) {
	s := newFixture(t, 1)
	s.cluster.AddApp("billing")
	s.cluster.AddApp("review")
	args := []string{"--jsonl", "../../../../../examples/dispatch/orders.jsonl", "--script", "../../../../../examples/dispatch/route.star"}
	s.start("d", args...).exits(0, "Posted 4 messages; the script dropped 1 message; set 2 invalid messages aside")
	s.start("d", args...).exits(0, "Posted 0 messages.")

	page, err := s.cluster.Admin().Peek(t.Context(), admin.MessageQuery{Selection: admin.Selection{App: "billing"}})
	s.must(err)
	var got []string
	for _, m := range page.Messages {
		got = append(got, m.Key+" "+string(m.Payload))
	}
	if want := []string{`ada {"cents":2500,"order":1}`, `bob {"cents":240000,"order":2}`, `ada {"cents":499,"order":6}`}; !slices.Equal(got, want) {
		t.Errorf("billing's mailbox has %q", got)
	}
}
