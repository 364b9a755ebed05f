//go:build linux && k8s

package k8s

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// An installation is one SOE cluster, in a Kubernetes namespace of its own.
type installation struct {
	*kubelet
	t         *testing.T
	namespace string
	config    admin.Config
	admin     *admin.Client
}

func newInstallation(t *testing.T, k *kubelet, namespace string) *installation {
	t.Cleanup(func() {
		for _, w := range k.workersOf(namespace) {
			if t.Failed() {
				t.Logf("%s at %s:\n%s", w.Metadata.Name, w.ip, tail(w.log.String()))
			}
		}
	})
	return &installation{kubelet: k, t: t, namespace: namespace}
}

// try runs a program as an operator would, from the top of the repository.
func (s *installation) try(name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(s.healthy, 3*rig.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "../..", append(os.Environ(), "NAMESPACE="+s.namespace), time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %q: %w\n%s", name, args, err, out)
	}
	return string(out), err
}

// run is like try, but ends the test if the program fails.
func (s *installation) run(name string, args ...string) string {
	s.t.Helper()
	out, err := s.try(name, args...)
	rig.Must(s.t, err)
	return out
}

func (s *installation) kubectl(args string) string {
	s.t.Helper()
	return s.run("kubectl", strings.Fields("--namespace "+s.namespace+" "+args)...)
}

// mustRefuse checks that a program fails, for the right reason.
func (s *installation) mustRefuse(reason, name string, args ...string) {
	s.t.Helper()
	if out, err := s.try(name, args...); err == nil || !strings.Contains(out, reason) {
		s.t.Fatalf("%s %q was not refused with %q: %s", name, args, reason, out)
	}
}

// exec stands in for "kubectl exec POD -- soe ARGS".
func (s *installation) exec(pod, args string) {
	s.t.Helper()
	var out rig.Output
	cmd, err := s.latest(s.namespace, pod).start(rig.Context(s.t), &out, &out, strings.Fields(args)...)
	rig.Must(s.t, err)
	if err := cmd.Wait(); err != nil {
		s.t.Fatalf("soe %s in %s: %v\n%s", args, pod, err, &out)
	}
}

// login connects the admin client, with the key from the installation's Secret.
func (s *installation) login(seed string, trust *tls.Config) {
	s.t.Helper()
	keys, err := s.secret(s.namespace, "soe-keys")
	rig.Must(s.t, err)
	s.config = admin.Config{Seeds: []string{seed}, Key: string(keys["admin-key"]), TLS: trust}
	s.admin, err = admin.Dial(rig.Context(s.t), s.config)
	rig.Must(s.t, err)
	s.t.Cleanup(func() { s.admin.Close() })
}

// waitForMembers waits until the members are size pods, all alive and ready. Those of the
// StatefulSet soe must be voters, and no others.
func (s *installation) waitForMembers(size int) (status admin.Status) {
	s.t.Helper()
	rig.Eventually(s.t, func() (err error) {
		status, err = s.admin.Status(rig.Context(s.t))
		if err != nil {
			return err
		}
		for _, n := range status.Nodes {
			if len(status.Nodes) != size || n.Voter == strings.HasPrefix(n.Name, "soe-nonvoter-") || !n.Alive || !s.latest(s.namespace, n.Name).ready.Load() {
				return fmt.Errorf("want %d live and ready members, have %+v", size, status.Nodes)
			}
		}
		return nil
	})
	return status
}

// expectReplaced runs change, and waits until each of the pods has a ready successor on another IP.
func (s *installation) expectReplaced(change func(), pods ...string) {
	s.t.Helper()
	old := map[string]string{}
	for _, name := range pods {
		old[name] = s.latest(s.namespace, name).ip
	}
	change()
	for name, ip := range old {
		rig.Eventually(s.t, func() error {
			if w := s.latest(s.namespace, name); w.ip == ip || !w.ready.Load() {
				return fmt.Errorf("%s has no ready successor", name)
			}
			return nil
		})
	}
}

// checkPorts checks which ports of soe-0 the NetworkPolicies open to a network namespace.
func (s *installation) checkPorts(from netns, want map[int]bool) {
	s.t.Helper()
	target := s.latest(s.namespace, "soe-0").ip
	for port, open := range want {
		err := from.do(func() error {
			conn, err := net.DialTimeout("tcp", fmt.Sprint(target, ":", port), rig.Timeout)
			if err == nil {
				conn.Close()
			}
			return err
		})
		if open != (err == nil) {
			s.t.Errorf("port %d from %s: want open=%v, got %v", port, from.ip, open, err)
		}
	}
}

// deleteLeader runs delete-leader.sh, which also tests the Job that the script starts.
func (s *installation) deleteLeader(args ...string) {
	s.t.Helper()
	leader := s.waitForMembers(3).Leader
	s.expectReplaced(func() {
		out := s.run("deploy/k8s/delete-leader.sh", args...)
		s.t.Log(out)
		if !strings.Contains(out, "Deleted the leader, "+leader+".") {
			s.t.Fatalf("the leader was %s", leader)
		}
	}, leader)
	if log := s.previous(leader).log.String(); strings.Contains(log, "without a handover") {
		s.t.Errorf("%s did not hand over:\n%s", leader, log)
	}
}

// previous returns the podWorker of the Pod that the present one of the name replaced.
func (s *installation) previous(name string) *podWorker {
	var all []*podWorker
	for _, w := range s.workersOf(s.namespace) {
		if w.Metadata.Name == name {
			all = append(all, w)
		}
	}
	return all[len(all)-2]
}
