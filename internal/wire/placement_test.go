package wire

import (
	"fmt"
	"testing"
)

func TestNamesSpreadByWeightAndMoveOnlyWithTheirNode(t *testing.T) {
	const names = 8000
	all := Placement{{"n1", "10.0.0.1:7420", 100}, {"n2", "10.0.0.2:7420", 100}, {"n3", "10.0.0.3:7420", 200}}
	held := map[Place]int{}
	for i := range names {
		name := fmt.Sprintf("shop-%d@till", i)
		home := all.Home(name)
		held[home]++
		if without := all[1:].Home(name); home != all[0] && without != home {
			t.Fatalf("%s moves from %s to %s when n1 goes", name, home.Node, without.Node)
		}
	}
	for _, place := range all {
		if want := names * place.Weight / 400; held[place] < want*95/100 || held[place] > want*105/100 {
			t.Errorf("%s has %d names, want about %d", place.Node, held[place], want)
		}
	}
	if home := (Placement{{"n1", "a:1", 0}, {"n2", "b:1", -1}}).Home("a@b"); home != (Place{}) {
		t.Errorf("a place without a positive weight was chosen: %+v", home)
	}
}
