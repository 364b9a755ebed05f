package scheduler

import (
	"fmt"
	"slices"
	"testing"

	"github.com/soe-router/soe/internal/adminapi"
)

func TestSumsByLabelAreBoundedAndLoseNoCountOfALabelThatStays(t *testing.T) {
	var sums labelSums
	for i := range 1000 {
		labels := map[string]string{"host": fmt.Sprint(i), "version": fmt.Sprint(i % 2)}
		if i%4 == 1 {
			labels["zone"] = "a"
		}
		sums.addDeparted(adminapi.InstanceStats{Labels: labels, Calls: 5, Errors: uint64(i % 2), Latency: adminapi.Histogram{0, 5}})
	}
	if n := len(sums.byName["host"]); n != 1+maxDepartedValues {
		t.Errorf("%d sums are kept for hosts", n)
	}
	live := sums.clone()
	for i := range maxLabelStats {
		live.add(map[string]string{"host": fmt.Sprint("live", i), "version": "1"}, adminapi.LabelStats{Instances: 1})
	}
	var got []string
	for _, s := range live.list("version") {
		got = append(got, fmt.Sprint(s.Name, "=", s.Value, " ", s.Instances, s.Calls, s.Errors, s.Latency))
	}
	if want := []string{"version=0 0 2500 0 [0 2500]", "version=1 64 2500 500 [0 2500]", "zone= 64 3750 250 [0 3750]", "zone=a 0 1250 250 [0 1250]"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if slices.ContainsFunc(live.list("host"), func(s adminapi.LabelStats) bool { return s.Name != "host" || s.Instances == 0 }) {
		t.Error("the split's label and its live instances do not come first")
	}
}
