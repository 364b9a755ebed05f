//go:build linux && k8s

package k8s

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/soe-router/soe/test/rig"
)

// The test's own network namespace is the host. It routes between the namespaces of
// the pods and of one external client. Nothing has a route beyond them.
const (
	hostIP       = "10.240.0.1"
	podRange     = "10.244.0.0/16"
	serviceRange = "10.96.0.0/16"
	balancerIP   = "203.0.113.1"
	externalIP   = "198.51.100.7"
	publicName   = "soe.example.com"
)

// startNetwork sets up the host's routes and resolver, inside the test's own namespaces.
func startNetwork(t *testing.T) {
	rig.Must(t, unix.Mount("proc", "/proc", "proc", 0, ""))
	rig.Must(t, os.MkdirAll("/run/netns", 0o755))
	rig.Must(t, unix.Mount("tmpfs", "/run/netns", "tmpfs", 0, ""))
	rig.Must(t, runWithInput([]string{
		"link set dev lo up",
		"link add name void type bridge", "address add " + hostIP + "/32 dev void", "link set dev void arp off up",
		// What kube-proxy does not redirect, or is sent to a pod that has gone, is dropped.
		"route add " + serviceRange + " dev void", "route add " + podRange + " dev void", "route add " + balancerIP + " dev void",
	}, "ip", "-batch", "-"))
	rig.Must(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))

	// The test's own clients resolve names as a pod does.
	resolver := filepath.Join(t.TempDir(), "resolv.conf")
	rig.Must(t, os.WriteFile(resolver, []byte(resolvConf("default")), 0o644))
	rig.Must(t, unix.Mount(resolver, "/etc/resolv.conf", "", unix.MS_BIND, ""))
}

// A netns is a named network namespace with one address.
type netns struct{ name, ip string }

// create creates the namespace and links it to the host.
func (n netns) create() error {
	err := runWithInput([]string{
		"netns add " + n.name, "link add name " + n.name + " type veth peer name eth0 netns " + n.name,
		"address add " + hostIP + "/32 dev " + n.name, "link set dev " + n.name + " up", "route add " + n.ip + " dev " + n.name,
	}, "ip", "-batch", "-")
	if err != nil {
		return err
	}
	return runWithInput([]string{
		"link set dev lo up", "address add " + n.ip + "/32 dev eth0", "link set dev eth0 up",
		"route add default via " + hostIP + " dev eth0 onlink",
	}, "ip", "-netns", n.name, "-batch", "-")
}

func (n netns) remove() error {
	return runWithInput([]string{"link delete dev " + n.name, "netns delete " + n.name}, "ip", "-batch", "-")
}

// do runs f on a thread in the namespace. The thread is never unlocked, so it ends with
// f, and f may change it further.
func (n netns) do(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- func() error {
			ns, err := os.Open("/run/netns/" + n.name)
			if err != nil {
				return err
			}
			defer ns.Close()
			if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
				return err
			}
			return f()
		}()
	}()
	return <-result
}

// The main thread cannot end, so it must never be the one that netns.do takes.
func init() { runtime.LockOSThread() }

// firewall turns NetworkPolicies into nftables rules. As in a real cluster, what
// the host itself sends passes.
func firewall(policies []networkPolicy, pods []*podWorker) []string {
	lines := []string{
		"add table ip guard", "add chain ip guard pods { type filter hook forward priority 10 ; }", "flush chain ip guard pods",
		"add rule ip guard pods ct state established,related accept",
	}
	var denyRules []string
	add := func(to *[]string, format string, args ...any) {
		*to = append(*to, "add rule ip guard pods "+fmt.Sprintf(format, args...))
	}
	for _, policy := range policies {
		for _, target := range pods {
			if target.Metadata.Namespace != policy.Metadata.Namespace || !policy.Spec.PodSelector.matches(target.Metadata.Labels) {
				continue
			}
			add(&denyRules, "ip daddr %s meta l4proto tcp reject with tcp reset", target.ip)
			add(&denyRules, "ip daddr %s drop", target.ip)
			for _, rule := range policy.Spec.Ingress {
				var sources []string
				if len(rule.From) == 0 {
					sources = []string{"0.0.0.0/0"}
				}
				for _, from := range rule.From {
					for _, source := range pods {
						namespace := source.Metadata.Namespace
						namespaceMatches := namespace == policy.Metadata.Namespace
						if from.NamespaceSelector != nil {
							namespaceMatches = from.NamespaceSelector.matches(map[string]string{"kubernetes.io/metadata.name": namespace})
						}
						if namespaceMatches && (from.PodSelector == nil || from.PodSelector.matches(source.Metadata.Labels)) {
							sources = append(sources, source.ip)
						}
					}
				}
				for _, port := range rule.Ports {
					if len(sources) > 0 {
						add(&lines, "ip saddr { %s } ip daddr %s %s dport %d accept", strings.Join(sources, ", "), target.ip, strings.ToLower(port.Protocol), port.Port)
					}
				}
			}
		}
	}
	return slices.Concat(lines, denyRules)
}
