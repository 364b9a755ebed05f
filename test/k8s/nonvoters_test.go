//go:build linux && k8s

package k8s

import (
	"fmt"
	"strings"

	"github.com/soe-router/soe/test/rig"
)

// nonVotersScaleFreely adds non-voters to an installation under load, and scales them up and down.
func nonVotersScaleFreely(s *installation, external netns) {
	s.run(install)
	step := s.underLoad()
	term := s.waitForMembers(3).Term
	scale := func(replicas int) {
		step(fmt.Sprint("to ", replicas, " non-voters"), 3+replicas, func() {
			s.kubectl(fmt.Sprint("scale statefulset soe-nonvoter --replicas ", replicas))
			s.kubectl("rollout status statefulset/soe-nonvoter")
		})
	}

	step("the overlay applied", 5, func() { s.run(install, "non-voters") })
	s.checkPorts(external, map[int]bool{7421: false})
	rig.Eventually(s.t, func() error {
		pods := s.kubectl("get endpointslices --selector kubernetes.io/service-name=soe-client -o jsonpath={..targetRef.name}")
		if len(strings.Fields(pods)) != 5 {
			return fmt.Errorf("the clients' Service leads to %s", pods)
		}
		return nil
	})
	if healthy := s.kubectl("get poddisruptionbudget soe -o jsonpath={.status.currentHealthy}"); healthy != "3" {
		s.t.Errorf("the budget of the voters counts %s pods", healthy)
	}
	scale(4) // more than the voters
	scale(0)
	scale(1)
	if now := s.waitForMembers(4).Term; now != term {
		s.t.Errorf("term %d became term %d", term, now)
	}
}
