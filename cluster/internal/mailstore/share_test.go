package mailstore

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/soe-router/soe/fsm/mailbox"
)

// flood posts as an endpoint until a post is refused, and returns how many were stored.
func flood(t *testing.T, s *mailbox.State, from string, size int, to func(i int) string) int {
	t.Helper()
	for i := 0; ; i++ {
		p := postTo(to(i), uint32(i), "")
		p.From, p.FromEndpoint = []byte("chat"), []byte(from)
		p.Payload = make([]byte, size-p.Size())
		if status := apply(t, s, p.Append(nil)).Posts[0]; status != mailbox.Stored {
			if status != mailbox.OverShare {
				t.Errorf("post %d of %s has the status %d", i, from, status)
			}
			return i
		}
	}
}

func TestOneEndpointCannotFillAMailboxOrAQueue(t *testing.T) {
	const size = 100
	invented := func(i int) string { return fmt.Sprint("nobody", i) }
	for name, c := range map[string]struct {
		limit []byte // which is 512 messages
		to    func(int) string
	}{
		"the app's own queue":  {mailbox.Limits{Messages: 512}.Append(nil, app), func(int) string { return "" }},
		"invented names":       {mailbox.Limits{Bytes: 512 * size}.Append(nil, app), invented},
		"all mailboxes":        {mailbox.AppendTotalLimit(nil, 512*(size+mailbox.MessageOverhead)), invented},
		"another user's queue": {mailbox.Limits{Messages: 512}.AppendEndpoint(nil, app, "", false), func(int) string { return "bob" }},
	} {
		t.Run(name, func(t *testing.T) {
			s, imported := open(t, t.TempDir(), Options{}), open(t, t.TempDir(), Options{})
			apply(t, s, c.limit)
			eve, ann := flood(t, s, "eve", size, c.to), flood(t, s, "ann", size, c.to)
			if eve != 256 || ann != 2 {
				t.Errorf("eve has posted %d, and ann %d", eve, ann)
			}
			must(t, imported.Import(bytes.NewReader(export(t, s))))
			// A parked message still counts, and one that is gone does not.
			queue := mailbox.Queue(app, 1)
			if c.to(0) != "" {
				queue = shared
			}
			seqs, _ := contents(t, imported, queue)
			apply(t, imported, mailbox.Op{Kind: mailbox.KindPark, Queue: queue, Seq: seqs[256]}.Append(nil))
			apply(t, imported, mailbox.Op{Kind: mailbox.KindDone, Queue: queue, Seq: seqs[257]}.Append(nil))
			if eve, ann := flood(t, imported, "eve", size, c.to), flood(t, imported, "ann", size, c.to); eve != 0 || ann != 1 {
				t.Errorf("after an import eve has posted %d more, and ann %d", eve, ann)
			}
			if status := apply(t, imported, postTo(c.to(0), 0, "from an app").Append(nil)).Posts[0]; status != mailbox.Stored {
				t.Errorf("an app's post has the status %d", status)
			}
		})
	}
}

func TestOneEndpointCannotFillAMailboxThroughFallbacks(t *testing.T) {
	s := mailbox.New()
	apply(t, s, mailbox.Limits{Messages: 10}.Append(nil, pushApp))
	for i := range uint32(10) {
		p := postTo("bob", i, "")
		p.FromEndpoint, p.Fallback = []byte("eve"), push
		apply(t, s, p.Append(nil))
		seqs, _ := contents(t, s, shared)
		apply(t, s, mailbox.Op{Kind: mailbox.KindFallBack, Queue: shared, Seq: seqs[0]}.Append(nil))
	}
	if pushed, parked := s.Describe(pushApp).Messages, s.Describe(app).Parked; pushed != 5 || parked != 5 {
		t.Errorf("%d fell back, and %d are parked", pushed, parked)
	}
}
