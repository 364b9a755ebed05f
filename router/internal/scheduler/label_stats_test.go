package scheduler

import (
	"fmt"
	"slices"
	"testing"

	"github.com/soe-router/soe/internal/adminapi"
)

func TestSumsByLabelAreBoundedAndKeepTheLabelsThatMatter(t *testing.T) {
	a := new(app)
	for i := range 2 * maxDepartedSets {
		labels := map[string]string{"host": fmt.Sprint(i), "version": fmt.Sprint(i % 2)}
		if i%4 == 0 {
			labels["zone"] = "a"
		}
		for range 2 {
			a.keepCounts(adminapi.InstanceStats{Labels: labels, Calls: 5, Errors: uint64(i % 2), Latency: adminapi.Histogram{0, 5}})
		}
	}
	sums := sumByLabel(a.departedCounts, "version")
	if len(a.departedCounts) != maxDepartedSets || len(sums) != maxLabelStats {
		t.Fatalf("%d sets of labels give %d sums", len(a.departedCounts), len(sums))
	}
	var got []string
	for _, s := range sums[len(sums)-4:] {
		got = append(got, fmt.Sprint(s.Name, "=", s.Value, " ", s.Calls, s.Errors, s.Latency))
	}
	if want := []string{"version=0 1280 0 [0 1280]", "version=1 1280 256 [0 1280]", "zone= 1920 256 [0 1920]", "zone=a 640 0 [0 640]"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if slices.ContainsFunc(sumByLabel(a.departedCounts, "host"), func(s adminapi.LabelStats) bool { return s.Name != "host" }) {
		t.Error("the split's label does not come first")
	}
}
