package server

import (
	"fmt"
	"math"

	"github.com/soe-router/soe/router"
)

// diskPerMailboxByte is how much disk the default limit over all mailboxes leaves
// for each of their bytes. Their file may take twice their size, a node that
// catches up has two such files, and the rest is for the log.
const diskPerMailboxByte = 5

// withMailboxLimit fills in the default of MailboxBytes, which depends on the member's disk.
func (n *Node) withMailboxLimit(limits router.Limits) (router.Limits, error) {
	if limits.MailboxBytes != 0 {
		return limits, nil
	}
	size, err := n.member.DiskSize()
	if err != nil {
		return limits, fmt.Errorf("find the size of the disk that has Config.DataDir: %w", err)
	}
	limits.MailboxBytes = int(min(size/diskPerMailboxByte, math.MaxInt))
	return limits, nil
}
