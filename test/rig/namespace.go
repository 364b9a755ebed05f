//go:build linux

package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// In an isolated cluster each node has a network namespace. One more namespace holds the
// clients and a bridge that joins them all. None has a link to the host's network, or a
// default route.
const (
	isolatedSubnet = "10.77.0."
	bridgeIP       = isolatedSubnet + "254"
	ownNamespace   = "/proc/thread-self/ns/net"
)

// A namespace is a network namespace. It has no name, so the kernel removes it with its
// last user. A nil *namespace is the host's own.
type namespace struct{ file *os.File }

// CheckIsolation returns the reason why Options.Isolated cannot work on this machine, or
// nil if it can.
func CheckIsolation() error {
	if os.Geteuid() != 0 {
		return errors.New("network namespaces need root")
	}
	ns, err := newNamespace()
	if err != nil {
		return fmt.Errorf("cannot make a network namespace: %w", err)
	}
	defer ns.file.Close()
	if err := errors.Join(ns.run("ip", "link add name probe type bridge"), ns.run("nft", "add table inet probe")); err != nil {
		return fmt.Errorf("partitions need iproute2 and nftables: %w", err)
	}
	return nil
}

// runOnThread calls enter, which moves the current thread to another namespace, and then
// f. It moves the thread back before other goroutines can use it.
func runOnThread(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	original, err := os.Open(ownNamespace)
	if err != nil {
		return err
	}
	defer original.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := unix.Setns(int(original.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(fmt.Sprint("rig: a thread is stuck in a network namespace: ", err))
		}
	}()
	return f()
}

func newNamespace() (ns *namespace, err error) {
	ns = &namespace{}
	err = runOnThread(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error {
		ns.file, err = os.Open(ownNamespace)
		return err
	})
	return ns, err
}

// do runs f so that the sockets and processes that it creates are in ns.
func (ns *namespace) do(f func() error) error {
	if ns == nil {
		return f()
	}
	return runOnThread(ns.enter, f)
}

// enter moves the current thread into ns. It fails once the namespace is closed, which
// can happen to a client that is still dialing when the test ends.
func (ns *namespace) enter() error {
	raw, err := ns.file.SyscallConn()
	if err != nil {
		return err
	}
	var setnsErr error
	controlErr := raw.Control(func(fd uintptr) { setnsErr = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	return errors.Join(controlErr, setnsErr)
}

// run runs "ip" or "nft" in ns, with the lines as its script.
func (ns *namespace) run(tool string, lines ...string) error {
	if ns == nil {
		return errors.New("rig: the cluster is not isolated")
	}
	cmd := exec.Command(tool, map[string]string{"ip": "-batch", "nft": "--file"}[tool], "-")
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	return ns.do(func() error {
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s %q: %w: %s", tool, lines, err, out)
		}
		return nil
	})
}

// newFilteredNamespace returns a namespace with an empty firewall chain, which
// DropPackets fills.
func (c *Cluster) newFilteredNamespace() *namespace {
	c.t.Helper()
	ns, err := newNamespace()
	Must(c.t, err)
	c.t.Cleanup(func() { ns.file.Close() })
	Must(c.t, ns.run("ip", "link set dev lo up"))
	// Dropping on arrival leaves the sender with silence, as a real network does.
	Must(c.t, ns.run("nft", "add table inet rig", "add chain inet rig drops { type filter hook input priority 0 ; }"))
	return ns
}

// createBridge creates the clients' namespace and the bridge in it.
func (c *Cluster) createBridge() {
	c.t.Helper()
	c.subnet, c.clientNS = isolatedSubnet, c.newFilteredNamespace()
	// A bridge without an address of its own changes it as ports are added.
	Must(c.t, c.clientNS.run("ip", "link add name bridge0 address 02:00:00:00:00:fe type bridge", "address add "+bridgeIP+"/24 dev bridge0", "link set dev bridge0 up"))
}

// attachToBridge gives n a namespace and links that to the bridge.
func (c *Cluster) attachToBridge(n *Node) {
	c.t.Helper()
	n.ns = c.newFilteredNamespace()
	Must(c.t, c.clientNS.run("ip",
		fmt.Sprintf("link add name %s type veth peer name eth0 netns /proc/%d/fd/%d", n.Name, os.Getpid(), n.ns.file.Fd()),
		"link set dev "+n.Name+" master bridge0 up"))
	Must(c.t, n.ns.run("ip", "address add "+n.Host+"/24 dev eth0", "link set dev eth0 up"))
}

// Clients returns a placeholder that stands for all clients in DropPackets.
func (c *Cluster) Clients() *Node { return &Node{Name: "clients", Host: bridgeIP, ns: c.clientNS} }

// DropPackets drops every packet that one of from sends to one of to, until Heal. The
// cluster must be isolated.
func (c *Cluster) DropPackets(from, to []*Node) {
	c.t.Helper()
	var rules []string
	for _, n := range from {
		rules = append(rules, "add rule inet rig drops ip saddr "+n.Host+" drop")
	}
	for _, n := range to {
		Must(c.t, n.ns.run("nft", rules...))
	}
}

// Heal undoes every DropPackets.
func (c *Cluster) Heal() {
	c.t.Helper()
	for _, n := range append([]*Node{c.Clients()}, c.Nodes...) {
		Must(c.t, n.ns.run("nft", "flush chain inet rig drops"))
	}
}
