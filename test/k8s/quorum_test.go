//go:build linux && k8s

package k8s

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/soe-router/soe/test/rig"
)

// cutOffPodCostsNoQuorum cuts the leader off from the other pods, while the kubelet
// still reaches it. It then rolls a bad update back, and stops and starts all pods.
func cutOffPodCostsNoQuorum(s *installation, _ netns) {
	s.run(install, "laptop")
	step := s.underLoad()

	step("an update while the leader is cut off", 3, func() {
		_, err := s.admin.Transfer(rig.Context(s.t), "soe-0")
		rig.Must(s.t, err)
		s.cutOff("soe-0")
		s.checkHeldBack("soe-0", func() {
			// The new pod has another IP. It must not need a second stop to get the update.
			s.expectReplaced(func() { s.kubectl("delete pod soe-0") }, "soe-0")
			if got := s.kubectl("get pod soe-0 -o jsonpath={.metadata.annotations}"); !strings.Contains(got, "restartedAt") {
				s.t.Fatalf("soe-0 came back without the update: %s", got)
			}
		})
	})
	step("a bad update rolled back", 3, func() {
		s.expectReplaced(func() {
			// The new soe-2 has a cluster key of its own, so it never gets ready.
			good := s.latest(s.namespace, "soe-2").Metadata.UID
			s.kubectl("set env statefulset/soe SOE_CLUSTER_KEY=not-the-key-of-this-cluster")
			rig.Eventually(s.t, func() error {
				if w := s.latest(s.namespace, "soe-2"); w.Metadata.UID == good || !strings.Contains(w.log.String(), "waiting for the cluster") {
					return errors.New("soe-2 does not run the bad update")
				}
				return nil
			})
			s.kubectl("rollout undo statefulset/soe")
		}, "soe-2")
	})
	step("scaled to 0 and back", 3, func() {
		s.expectReplaced(func() {
			s.kubectl("scale statefulset soe --replicas 0")
			s.kubectl("wait --for=delete --timeout 2m pod/soe-0 pod/soe-1 pod/soe-2")
			s.kubectl("scale statefulset soe --replicas 3")
		}, initialPods...)
	})
}

// fullDiskCostsNoQuorum fills the claim of soe-1.
func fullDiskCostsNoQuorum(s *installation, _ netns) {
	const size = 256 << 20 // The load's posts must not fill it again after the repair.
	// The claim is made ahead of its pod, so that a small disk can be mounted for it.
	s.kubectl("create namespace " + s.namespace)
	var claim struct{ Metadata metadata }
	rig.Must(s.t, s.do(http.MethodPost, pathOf(s.namespace, "persistentvolumeclaims", ""), object{
		"metadata": object{"name": "data-soe-1"},
		"spec":     object{"accessModes": []string{"ReadWriteOnce"}, "resources": object{"requests": object{"storage": size}}},
	}, &claim))
	disk := filepath.Join(s.claims, claim.Metadata.UID)
	rig.Must(s.t, os.Mkdir(disk, 0o755))
	rig.Must(s.t, syscall.Mount("claim", disk, "tmpfs", 0, fmt.Sprint("size=", size)))
	s.t.Cleanup(func() { rig.Must(s.t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	s.run(install, "laptop")
	step := s.underLoad()

	step("an update while a disk is full", 3, func() {
		filler := filepath.Join(disk, "filler")
		if err := os.WriteFile(filler, make([]byte, size), 0o600); !errors.Is(err, syscall.ENOSPC) {
			s.t.Fatalf("filling the disk: %v", err)
		}
		s.checkHeldBack("soe-1", func() { rig.Must(s.t, os.Remove(filler)) })
	})
}

// checkHeldBack checks that neither a drain nor an update stops soe-2 while another pod
// is broken, and that the update goes on by itself after the repair.
func (s *installation) checkHeldBack(broken string, repair func()) {
	s.t.Helper()
	s.kubectl("wait --for=condition=Ready=false --timeout 1m pod/" + broken)
	s.kubectl("wait --for=jsonpath={.status.currentHealthy}=2 --timeout 1m poddisruptionbudget/soe")
	if err := s.evict("soe-2"); err == nil || !strings.Contains(err.Error(), "disruption budget") {
		s.t.Fatalf("the eviction: %v", err)
	}
	s.expectReplaced(func() {
		spared := s.latest(s.namespace, "soe-2")
		s.kubectl("rollout restart statefulset/soe")
		rig.Eventually(s.t, func() error {
			if s.latest(s.namespace, "soe-2") != spared {
				s.t.Fatalf("the update stopped soe-2 while %s was not ready", broken)
			}
			if !strings.Contains(s.kubectl("get events --field-selector reason=FailedDelete"), "could cost the quorum") {
				return errors.New("the update has not been refused")
			}
			return nil
		})
		// Only a quorum can commit this.
		_, _, err := s.admin.AddApp(rig.Context(s.t), "with-a-quorum")
		rig.Must(s.t, err)
		repair()
		s.kubectl("rollout status statefulset/soe")
	}, initialPods...)
}

// cutOff drops all packets between a pod and other pods. The host still reaches it.
func (s *installation) cutOff(pod string) {
	ip := s.latest(s.namespace, pod).ip
	rig.Must(s.t, runWithInput([]string{
		"add table ip cut", "add chain ip cut pods { type filter hook forward priority 0 ; }",
		"add rule ip cut pods ip saddr " + ip + " drop", "add rule ip cut pods ip daddr " + ip + " drop",
	}, "nft", "--file", "-"))
}
