package admin

import (
	"context"
	"io"
	"slices"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
)

// Transfer hands leadership to the named node, or to the best candidate if the name is
// empty. It returns the name of the new leader once that answers.
func (c *Client) Transfer(ctx context.Context, to string) (leader string, err error) {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	before, err := c.Status(ctx)
	if err != nil || before.Leader == to {
		return before.Leader, err
	}
	// A handover closes the connection, so its answer is often lost.
	if _, err := write[struct{}](ctx, c, adminapi.OpTransfer, adminapi.Name{Name: to}); err != nil && !inDoubt(err) {
		return "", err
	}
	for {
		now, err := c.Status(ctx)
		switch {
		case err != nil || now.Term == before.Term:
			if !pause(ctx) {
				return "", outcomeUnknown("no new leader answered in time")
			}
		case now.Leader == to || to == "" && now.Leader != before.Leader:
			return now.Leader, nil
		default:
			return "", client.Errorf(client.ErrConflict, "the handover failed, and %s won the election", now.Leader)
		}
	}
}

// RemoveNode takes a node out of the cluster for good. The cluster refuses if
// that would leave it without a quorum.
func (c *Client) RemoveNode(ctx context.Context, name string) error {
	_, err := write[struct{}](ctx, c, adminapi.OpRemoveNode, adminapi.Name{Name: name})
	if inDoubt(err) {
		// The answer was lost, but the list of members shows whether it worked.
		status, statusErr := c.Status(ctx)
		if statusErr == nil && !slices.ContainsFunc(status.Nodes, func(n NodeStatus) bool { return n.Name == name }) {
			return nil
		}
	}
	return err
}

// Backup writes a consistent copy of the cluster's state to w, for "soe restore",
// and returns its size. If it fails, as it does when the leader changes midway,
// what it wrote is of no use.
func (c *Client) Backup(ctx context.Context, w io.Writer) (int64, error) {
	c.backupMu.Lock()
	defer c.backupMu.Unlock()
	for size := int64(0); ; {
		piece, err := c.request(ctx, adminapi.OpBackup, adminapi.Backup{Offset: size}, func(err error) bool {
			return size == 0 && interrupted(err)
		})
		if interrupted(err) {
			return size, client.Errorf(client.ErrUnavailable, "the backup was cut off; make it again: %w", err)
		}
		if err != nil || len(piece) == 0 {
			return size, err
		}
		n, err := w.Write(piece)
		size += int64(n)
		if err != nil {
			return size, err
		}
	}
}
