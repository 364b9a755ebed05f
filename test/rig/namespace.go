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

// An isolated cluster is a namespace for each node, joined by a bridge in one
// more, the hub. None has a link to the host's network, or a default route.
const (
	isolatedSubnet = "10.77.0."
	hubHost        = isolatedSubnet + "254"
	ownNamespace   = "/proc/thread-self/ns/net"
)

// A namespace has no name, so it goes when its last user does. Nil is the host's.
type namespace struct{ file *os.File }

// CanIsolate says why Options.Isolated cannot work here, or returns nil.
func CanIsolate() error {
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

// visit runs f on a thread that enter has taken to another namespace.
func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(ownNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(fmt.Sprint("rig: a thread is stuck in a network namespace: ", err))
		}
	}()
	return f()
}

func newNamespace() (ns *namespace, err error) {
	ns = &namespace{}
	err = visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error {
		ns.file, err = os.Open(ownNamespace)
		return err
	})
	return ns, err
}

// within runs f so that the sockets and processes which it makes are in ns.
func (ns *namespace) within(f func() error) error {
	if ns == nil {
		return f()
	}
	return visit(ns.enter, f)
}

// enter fails once the namespace is closed, which a client's last dial may find.
func (ns *namespace) enter() error {
	raw, err := ns.file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) }); closed != nil {
		return closed
	}
	return err
}

// run gives ip or nft a script.
func (ns *namespace) run(tool string, lines ...string) error {
	if ns == nil {
		return errors.New("rig: the cluster is not isolated")
	}
	cmd := exec.Command(tool, map[string]string{"ip": "-batch", "nft": "--file"}[tool], "-")
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	return ns.within(func() error {
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s %q: %w: %s", tool, lines, err, out)
		}
		return nil
	})
}

func (c *Cluster) newHost() *namespace {
	c.t.Helper()
	ns, err := newNamespace()
	Must(c.t, err)
	c.t.Cleanup(func() { ns.file.Close() })
	Must(c.t, ns.run("ip", "link set dev lo up"))
	// Dropping on arrival leaves the sender with silence, as a real network does.
	Must(c.t, ns.run("nft", "add table inet rig", "add chain inet rig cuts { type filter hook input priority 0 ; }"))
	return ns
}

func (c *Cluster) makeHub() {
	c.t.Helper()
	c.subnet, c.hub = isolatedSubnet, c.newHost()
	// A bridge without an address of its own changes it as ports are added.
	Must(c.t, c.hub.run("ip", "link add name hub address 02:00:00:00:00:fe type bridge", "address add "+hubHost+"/24 dev hub", "link set dev hub up"))
}

func (c *Cluster) plugIn(n *Node) {
	c.t.Helper()
	n.ns = c.newHost()
	Must(c.t, c.hub.run("ip",
		fmt.Sprintf("link add name %s type veth peer name eth0 netns /proc/%d/fd/%d", n.Name, os.Getpid(), n.ns.file.Fd()),
		"link set dev "+n.Name+" master hub up"))
	Must(c.t, n.ns.run("ip", "address add "+n.Host+"/24 dev eth0", "link set dev eth0 up"))
}

// Isolated reports whether the cluster can be Cut.
func (c *Cluster) Isolated() bool { return c.hub != nil }

// Clients stands for all clients in a Cut.
func (c *Cluster) Clients() *Node { return &Node{Name: "clients", Host: hubHost, ns: c.hub} }

// Cut drops every packet that one of from sends to one of to, until Heal.
func (c *Cluster) Cut(from, to []*Node) {
	c.t.Helper()
	var rules []string
	for _, n := range from {
		rules = append(rules, "add rule inet rig cuts ip saddr "+n.Host+" drop")
	}
	for _, n := range to {
		Must(c.t, n.ns.run("nft", rules...))
	}
}

// Heal undoes every Cut.
func (c *Cluster) Heal() {
	c.t.Helper()
	for _, n := range append([]*Node{c.Clients()}, c.Nodes...) {
		Must(c.t, n.ns.run("nft", "flush chain inet rig cuts"))
	}
}
