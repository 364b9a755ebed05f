//go:build linux && k8s

package k8s

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/certs"
	"github.com/soe-router/soe/test/rig"
)

const install = "deploy/k8s/install.sh"

func TestTheManifests(t *testing.T) {
	startNetwork(t)
	k := startKubelet(t, startControlPlane(t))
	external := netns{"external", externalIP}
	rig.Must(t, external.create())
	for name, scenario := range map[string]func(*installation, netns){
		"base": baseLosesNoCall, "laptop": laptopLosesNoCall, "public": publicServesExternalClients,
		"cut-off": cutOffPodCostsNoQuorum, "full-disk": fullDiskCostsNoQuorum, "non-voters": nonVotersScaleFreely,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(newInstallation(t, k, name), external)
		})
	}
}

// underLoad logs in through the clients' Service, and starts calls that last until the
// test ends. The function that it returns makes a change, and checks the calls made meanwhile.
func (s *installation) underLoad() (step func(name string, size int, change func())) {
	t := s.t
	s.login("soe-client."+s.namespace+".svc:7420", nil)
	cluster := s.waitForMembers(3).Cluster
	load, err := verify.Start(rig.Context(t), s.admin, s.config, verify.Options{Callers: 8, Pause: 20 * time.Millisecond})
	rig.Must(t, err)
	t.Cleanup(func() {
		report, err := load.Stop(rig.Context(t))
		if err != nil || report.Violations() > 0 {
			t.Errorf("at the end: %v: %+v", err, report.Findings)
		}
	})
	return func(name string, size int, change func()) {
		t.Helper()
		began, before := time.Now(), load.Counts()
		change()
		if now := s.waitForMembers(size).Cluster; now != cluster {
			t.Fatalf("%s: cluster %s became %s", name, cluster, now)
		}
		rig.Must(t, load.Settle(rig.Context(t)))
		counts := load.Counts().Since(before)
		if counts.Violations() > 0 || counts.Calls == 0 {
			t.Fatalf("%s: %+v: %+v", name, counts, load.Report().Findings)
		}
		t.Logf("%s: %v, %d calls, longest gap %v", name, time.Since(began).Round(time.Second), counts.Calls, load.Lap().Gap.Round(time.Millisecond))
	}
}

var initialPods = []string{"soe-0", "soe-1", "soe-2"}

// baseLosesNoCall updates, scales and breaks the base installation under load.
func baseLosesNoCall(s *installation, external netns) {
	s.run(install)
	step := s.underLoad()
	s.checkPorts(external, map[int]bool{7420: false, 7421: false, 7480: false, 7490: false})
	s.mustRefuse(`violates PodSecurity "restricted`, "kubectl", "--namespace", s.namespace, "run", "careless", "--image=soe")

	step("a rolling update to a new cluster key", 3, func() {
		keys, err := s.secret(s.namespace, "soe-keys")
		rig.Must(s.t, err)
		rig.Must(s.t, s.do(http.MethodPatch, pathOf(s.namespace, "secrets", "soe-keys"),
			object{"data": object{"cluster-key": []byte(rand.Text()), "cluster-key-previous": keys["cluster-key"]}}, nil))
		s.expectReplaced(func() {
			s.kubectl("rollout restart statefulset/soe")
			s.kubectl("rollout status statefulset/soe")
		}, initialPods...)
	})
	step("all pods on new IPs", 3, func() {
		s.expectReplaced(func() { s.kubectl("delete pod --selector app.kubernetes.io/name=soe") }, initialPods...)
	})
	step("the first pod's claim lost", 3, func() {
		s.expectReplaced(func() {
			s.kubectl("delete persistentvolumeclaim data-soe-0 --wait=false")
			s.kubectl("delete pod soe-0")
		}, "soe-0")
		if s.latest(s.namespace, "soe-0").mounts[0] == s.previous("soe-0").mounts[0] {
			s.t.Fatal("soe-0 has its old disk")
		}
	})
	step("from 3 to 5", 5, func() {
		s.kubectl("scale statefulset soe --replicas 5")
		s.kubectl("rollout status statefulset/soe")
	})
	for _, size := range []int{4, 3} {
		step(fmt.Sprint("down to ", size), size, func() {
			s.kubectl(fmt.Sprint("scale statefulset soe --replicas ", size))
			s.kubectl(fmt.Sprint("wait --for=delete --timeout 2m pod/soe-", size))
			s.exec("soe-0", fmt.Sprint("node remove --yes soe-", size))
		})
	}
	step("the leader killed", 3, func() { s.crashLeader() })
}

// laptopLosesNoCall evicts, stops and reinstalls the laptop overlay under load.
func laptopLosesNoCall(s *installation, _ netns) {
	s.run(install, "laptop")
	step := s.underLoad()

	step("the leader's pod deleted", 3, func() { s.deleteLeader() })
	step("a drain of two hosts", 3, func() {
		s.expectReplaced(func() {
			rig.Eventually(s.t, func() error { return s.evict("soe-1") })
			if err := s.evict("soe-2"); err == nil || !strings.Contains(err.Error(), "disruption budget") {
				s.t.Fatalf("the second eviction: %v", err)
			}
		}, "soe-1")
	})
	step("the quorum lost and regained", 3, func() {
		s.kubectl("scale statefulset soe --replicas 1")
		s.kubectl("wait --for=delete --timeout 2m pod/soe-1 pod/soe-2")
		rig.Eventually(s.t, func() error {
			if !strings.Contains(s.kubectl("get --raw "+pathOf(s.namespace, "pods", "soe-0:7480")+"/proxy/metrics"), "soe_raft_has_leader 0") {
				return errors.New("soe-0 still has a leader")
			}
			return nil
		})
		alone := s.latest(s.namespace, "soe-0")
		c := alone.Spec.Containers[0]
		liveness := *c.LivenessProbe
		liveness.FailureThreshold = 1
		alone.watch(s.t.Context(), c, &liveness, func(err error) bool {
			rig.Must(s.t, err)
			return false
		})
		s.expectReplaced(func() { s.kubectl("scale statefulset soe --replicas 3") }, "soe-1", "soe-2")
	})
	// The script must keep the keys, since the load's admin logs in with the old one.
	step("a cold start on the old claims", 3, func() {
		s.expectReplaced(func() {
			s.kubectl("delete --kustomize deploy/k8s/overlays/laptop --cascade=foreground")
			s.run(install, "laptop")
		}, initialPods...)
	})
}

// publicServesExternalClients checks what the public overlay exposes, and that a client
// outside the cluster survives failovers.
func publicServesExternalClients(s *installation, external netns) {
	t, dir, authority := s.t, s.t.TempDir(), certs.NewAuthority()
	s.mustRefuse("First add the certificate", install, "public")
	cert, key, err := authority.Issue(publicName).Write(dir, "tls")
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(dir, "ca.crt"), authority.CertPEM, 0o644))
	s.kubectl("create secret generic soe-tls --from-file " + cert + " --from-file " + key + " --from-file " + dir + "/ca.crt")
	s.run(install, "public")
	// A cloud would do this. From here on, kube-proxy spreads connections to that address over the pods.
	rig.Must(t, s.do(http.MethodPatch, pathOf(s.namespace, "services", "soe-public")+"/status",
		object{"status": object{"loadBalancer": object{"ingress": []object{{"ip": balancerIP}}}}}, nil))
	const seed = "tls://" + publicName + ":7420"
	s.login(seed, authority.Trust())
	s.waitForMembers(3)

	s.checkPorts(external, map[int]bool{7420: true, 7421: false, 7422: false, 7480: false, 7490: true})
	if ports := s.kubectl("get service soe-public -o jsonpath={.spec.ports[*].targetPort}"); ports != "client gateway" {
		t.Errorf("the balancer leads to %q", ports)
	}
	response, err := (&http.Client{Timeout: rig.Timeout, Transport: &http.Transport{TLSClientConfig: authority.Trust()}}).Get("https://" + publicName + "/readyz")
	rig.Must(t, err)
	response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Errorf("the gateway answers %s", response.Status)
	}

	// With no search domains, it cannot resolve the names that the nodes advertise.
	externalSandbox := sandbox{
		netns: external, hostname: "external", resolver: "nameserver " + hostIP + "\n",
		env: []string{"SOE_SEEDS=" + seed, "SOE_TLS_CA=/tls/ca.crt", "SOE_ADMIN_KEY=" + s.config.Key}, mounts: []mount{{dir, "/tls", true}},
	}
	var stdout, stderr rig.Output
	load, err := externalSandbox.start(t.Context(), &stdout, &stderr, "verify", "--callers=8", "--pause=20ms", "--timeout=1m", "-o=json")
	rig.Must(t, err)
	rig.Eventually(t, func() error {
		sessions, err := s.admin.Sessions(rig.Context(t), admin.SessionQuery{})
		if err != nil {
			return err
		}
		if !strings.Contains(stderr.String(), "at work") || !slices.ContainsFunc(sessions, func(session admin.Session) bool {
			return strings.HasPrefix(session.App, "verify-") && strings.HasPrefix(session.Address, externalIP)
		}) {
			return fmt.Errorf("no session has the external address: %+v\n%s", sessions, &stderr)
		}
		return nil
	})
	s.crashLeader()
	s.deleteLeader(seed)

	rig.Must(t, load.Process.Signal(syscall.SIGINT))
	var report struct {
		verify.Counts
		LongestGap int `json:"longest_gap_ms"`
	}
	err = load.Wait()
	if err == nil {
		err = json.Unmarshal([]byte(stdout.String()), &report)
	}
	if err != nil || report.Calls == 0 {
		t.Fatalf("soe verify from outside: %v\n%s%s", err, &stderr, &stdout)
	}
	t.Logf("from outside: %d calls, longest gap %d ms\n%s", report.Calls, report.LongestGap, &stderr)
}

func (s *installation) evict(pod string) error {
	return s.do(http.MethodPost, pathOf(s.namespace, "pods", pod)+"/eviction",
		object{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": object{"name": pod}}, nil)
}

// crashLeader returns when there has been an election, and the container is back. It
// checks that the election made no other pod unready.
func (s *installation) crashLeader() {
	before := s.waitForMembers(3)
	rig.Must(s.t, s.latest(s.namespace, before.Leader).crash())
	rig.Eventually(s.t, func() error {
		if s.waitForMembers(3).Term == before.Term {
			return fmt.Errorf("it is still term %d", before.Term)
		}
		return nil
	})
	for _, pod := range initialPods {
		if log := s.latest(s.namespace, pod).log.String(); strings.Contains(log, "does not help to make a quorum") {
			s.t.Errorf("an election made %s unready:\n%s", pod, tail(log))
		}
	}
}
