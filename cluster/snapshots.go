package cluster

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

// A snapshot is a stream of the mailboxes followed by the rest of the state.
// In one that a node takes itself, the first part is only a mark, since its
// mailboxes are on its disk already. So taking one costs the same with any backlog.

// writeSnapshot first makes the mark true.
func writeSnapshot(w io.Writer, mail *mailbox.State, mailIndex uint64, rest *fsm.Snapshot) error {
	if err := mail.Flush(); err != nil {
		return err
	}
	if _, err := w.Write(mailbox.Mark(mailIndex)); err != nil {
		return err
	}
	return rest.Write(w)
}

func readSnapshot(r io.Reader, state *fsm.State) error {
	if err := state.Mail().Import(r); err != nil {
		return err
	}
	return state.Restore(r)
}

// outgoing is the snapshot store as Raft sees it. It puts the mailboxes in the
// place of a mark, as they are now: the receiver then passes over the commands
// that they already cover, as it does after a restart.
type outgoing struct {
	raft.SnapshotStore
	mail *mailbox.State
	// open counts the snapshots that are being sent or installed.
	open atomic.Int32
}

func (o *outgoing) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, file, err := o.SnapshotStore.Open(id)
	if err != nil {
		return nil, nil, err
	}
	in := bufio.NewReader(file)
	opened := &openSnapshot{Reader: in, closers: []io.Closer{file}, count: &o.open}
	o.open.Add(1)
	markSize := mailbox.SkipMark(in)
	if markSize == 0 {
		return meta, opened, nil
	}
	export, err := o.mail.Export()
	if err != nil {
		return nil, nil, errors.Join(err, opened.Close())
	}
	opened.Reader, opened.closers = io.MultiReader(export, in), append(opened.closers, export)
	whole := *meta
	whole.Size += export.Size - int64(markSize)
	return &whole, opened, nil
}

type openSnapshot struct {
	io.Reader
	closers []io.Closer
	count   *atomic.Int32
}

func (s *openSnapshot) Close() (err error) {
	if s.closers != nil {
		s.count.Add(-1)
	}
	for _, c := range s.closers {
		err = errors.Join(err, c.Close())
	}
	s.Reader, s.closers = bytes.NewReader(nil), nil
	return err
}
