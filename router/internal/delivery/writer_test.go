package delivery

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// openRegistry knows every app and session.
type openRegistry struct{}

func (openRegistry) IsRetired(mailbox.QueueID) bool { return false }
func (openRegistry) HasApp(uint16) bool             { return true }
func (openRegistry) AppName(uint16) string          { return "mail" }
func (openRegistry) HasSession(uint64) bool         { return true }

func TestGroupsAreCutIntoSmallEntriesThatApplyOnceAndInOrderDespiteErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const posts, largePost, largeSize = 700, 300, 3 * entryBytes
		w, state, queue := NewWriter(), mailbox.New(), mailbox.Queue(2, 1)
		var sent, answered []*scheduler.PendingPost
		for i := range uint16(posts) {
			post := mailbox.Post{App: 2, Session: 1, Message: mailbox.Message{Service: 1, FromID: i, Payload: make([]byte, 1000)}}
			if i == largePost {
				post.Payload = make([]byte, largeSize)
			}
			sent = append(sent, new(scheduler.PendingPost))
			w.Enqueue(sent[i], post)
		}

		attempts, mostEntries := 0, 0
		commit := func(commands [][]byte) (outcomes []mailbox.Outcome, err error) {
			attempts++
			mostEntries = max(mostEntries, len(commands))
			for i, command := range commands {
				if i == attempts%5 {
					return outcomes, errors.New("the rest was not appended")
				}
				out, err := state.Apply(state.Index()+1, 0, command, openRegistry{})
				if err != nil || len(command) > entryBytes && len(out.Posts)+len(out.Events) != 1 {
					t.Errorf("an entry has %d bytes and %d posts: %v", len(command), len(out.Posts), err)
				}
				outcomes = append(outcomes, out)
			}
			return outcomes, nil
		}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		allAnswered := make(chan struct{})
		go w.Run(ctx, commit, func(out mailbox.Outcome, pending []*scheduler.PendingPost) {
			if len(out.Posts) != len(pending) {
				t.Errorf("%d posts have %d statuses", len(pending), len(out.Posts))
			}
			answered = append(answered, pending...)
			if len(pending) > 0 && len(answered) == posts {
				close(allAnswered)
			}
		})
		<-allAnswered

		var purges []mailbox.Op
		_, _, err := state.Scan(queue, 0, func(seq uint64, m *mailbox.Message) bool {
			if int(m.FromID) != len(purges) {
				t.Errorf("post %d is stored at place %d", m.FromID, len(purges))
			}
			purges = append(purges, mailbox.Op{Kind: mailbox.KindPurge, Queue: queue, Seq: seq})
			return true
		})
		if err != nil || len(purges) != posts || !slices.Equal(answered, sent) || mostEntries < groupBytes/entryBytes {
			t.Fatalf("%d posts are stored and %d answered, with up to %d entries at once: %v", len(purges), len(answered), mostEntries, err)
		}
		// The second purge of each message finds nothing.
		if found, err := w.Do(ctx, slices.Concat(purges, purges)); found != posts || err != nil {
			t.Errorf("the purges found %d messages: %v", found, err)
		}
	})
}

func TestOnlyALargeGroupEndsInSmallEntries(t *testing.T) {
	const size = 1 << 10
	for posts, want := range map[int][]int{1: {1}, 32: {32}, 33: {29, 1, 1, 1, 1}, 140: {64, 64, 8, 1, 1, 1, 1}} {
		var g group
		for range posts {
			g.extend(append(g.data, make([]byte, size)...))
		}
		var got []int
		for _, entry := range g.entries() {
			got = append(got, len(entry)/size)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%d posts are cut into entries of %v, want %v", posts, got, want)
		}
	}
}
