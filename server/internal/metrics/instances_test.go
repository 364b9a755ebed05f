package metrics

import (
	"fmt"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/soe-router/soe/router"
)

func TestTheSeriesOfInstancesAndLabelsAreBounded(t *testing.T) {
	var apps []router.AppStats
	for i := range maxApps {
		apps = append(apps, router.AppStats{Name: fmt.Sprint("app", i)})
	}
	out := make(chan prometheus.Metric, 1<<20)
	scrape{out}.instances(apps, func(string) router.SteeringStats {
		return router.SteeringStats{Instances: make([]router.InstanceStats, 255), Labels: make([]router.LabelStats, 64)}
	})
	// Three apps' instances fit, with six metrics each, and four apps' labels, with seven.
	if want := 3*255*6 + 4*64*7; len(out) != want {
		t.Errorf("there are %d metrics, and should be %d", len(out), want)
	}
}
