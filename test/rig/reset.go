//go:build linux

package rig

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// ResetConnectionsTo breaks every connection that the node has opened to the peer port of
// another, and returns how many there were. It borrows the sockets of the node's process,
// which a parent may do.
func (n *Node) ResetConnectionsTo(other *Node) (broken int) {
	t, pid, target := n.c.t, n.cmd.Process.Pid, netip.MustParseAddrPort(other.PeerAddress())
	t.Helper()
	process, err := unix.PidfdOpen(pid, 0)
	Must(t, err)
	defer unix.Close(process)
	files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	Must(t, err)
	for _, file := range files {
		number, _ := strconv.Atoi(file.Name())
		fd, err := unix.PidfdGetfd(process, number, 0)
		if err == unix.EBADF {
			continue // the node has closed it meanwhile
		}
		Must(t, err)
		name, _ := unix.Getpeername(fd)
		if peer, ok := name.(*unix.SockaddrInet4); ok && netip.AddrPortFrom(netip.AddrFrom4(peer.Addr), uint16(peer.Port)) == target {
			_ = unix.Shutdown(fd, unix.SHUT_RDWR)
			broken++
		}
		_ = unix.Close(fd)
	}
	return broken
}
