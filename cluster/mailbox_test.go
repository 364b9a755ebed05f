package cluster

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/soe-router/soe/cluster/internal/mailstore"
	"github.com/soe-router/soe/cluster/internal/transport"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

// post stores messages for the built-in app, one in each entry, from the session of startSession.
func (b *testbed) post(count, size int) {
	for range count {
		p := mailbox.Post{
			App: fsm.ConsoleID, Session: 7, MessageID: uint32(b.serial.Add(1)), Retry: true,
			Message: mailbox.Message{Service: 1, Payload: make([]byte, size)},
		}
		must(b.t, b.onLeader(func(n *Node) error {
			_, err := n.Apply(b.t.Context(), fsm.Command{Mail: p.Append(nil)})
			return err
		}))
	}
}

func (b *testbed) wantMessages(want int) {
	b.t.Helper()
	b.converged()
	for _, name := range b.running() {
		got := 0
		_, _, err := b.node(name).State().Mail().Scan(mailbox.Queue(fsm.ConsoleID, 1), 0, func(uint64, *mailbox.Message) bool { got++; return true })
		if err != nil || got != want {
			b.t.Fatalf("%s has %d messages of %d: %v", name, got, want, err)
		}
	}
}

func TestMailboxesReachANewNodeBySnapshotAndSurviveARestart(t *testing.T) {
	b := threeNodes(t, shortLog)
	b.startSession()
	b.kill("n3")
	must(t, os.RemoveAll(b.folder("n3")))
	b.post(100, 10<<10)
	leader := b.node(b.leader())
	b.eventually("the log is cut", func() bool { first, _ := leader.logCache.FirstIndex(); return first > 20 })
	b.post(5, 100) // so that the mailboxes that are sent are ahead of their snapshot
	b.start("n3")
	b.healthy()
	b.wantMessages(105)
	b.eventually("no snapshot holds a copy of the messages", func() bool {
		list, _ := b.node("n3").store.Snapshots.List()
		return len(list) > 0 && list[0].Size < 10<<10
	})

	b.post(5, 100)
	must(t, b.node("n1").State().Mail().Flush())
	b.kill("n1", "n2", "n3")
	b.start("n1", "n2", "n3")
	b.wantMessages(110)

	b.kill("n3")
	must(t, os.Remove(onlyFile(t, b.folder("n3"), "raft-*/"+mailstore.FileName)))
	if _, err := b.open("n3"); !errors.Is(err, ErrDamaged) {
		t.Errorf("a node without its mailboxes gave %v", err)
	}
}

func TestTheLogIsBoundedByBytes(t *testing.T) {
	b := newTestbed(t)
	n := b.startWith("n1", alone)
	b.startSession()
	const size = 2 << 20
	b.post((snapshotBytes+trailingBytes)/size+4, size)
	b.eventually("the log is cut", func() bool { first, _ := n.logCache.FirstIndex(); return first > 5 })
}

func TestAFollowerCatchesUpOnLargeEntriesInPieces(t *testing.T) {
	b := threeNodes(t)
	b.startSession()
	b.kill("n3")
	b.post(9, transport.MaxRequestBytes/2)
	b.start("n3")
	b.wantMessages(9)
}

func TestRestoreAndRecoverKeepMailboxes(t *testing.T) {
	b := newTestbed(t)
	n := b.startWith("n1", alone)
	b.startSession()
	b.post(3, 100)
	must(t, n.raft.Snapshot().Error())
	b.post(2, 100)
	backup := b.backup()
	b.post(1, 100)
	b.kill("n1")

	recovered, err := Recover(b.folder("n1"))
	must(t, err)
	b.startWith("n1", alone)
	b.wantMessages(6)
	b.kill("n1")

	// As from a pipe, which cannot be checked ahead.
	if _, err := Restore(b.folder("n1"), io.LimitReader(bytes.NewReader(backup), int64(len(backup)-1))); !errors.Is(err, ErrDamaged) {
		t.Errorf("a backup that is cut short gave %v", err)
	}
	restored, err := Restore(b.folder("n1"), io.MultiReader(bytes.NewReader(backup)))
	must(t, err)
	b.startWith("n1", alone)
	b.startSession()
	b.post(2, 100)
	b.wantMessages(7)
	if recovered.Messages != 6 || restored.Messages != 5 {
		t.Errorf("the summaries are %+v and %+v", recovered, restored)
	}
}
