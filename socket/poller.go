//go:build linux || darwin

package socket

import (
	"log/slog"
	"sync"
	"sync/atomic"
	_ "unsafe" // for go:linkname

	"github.com/cloudwego/netpoll"
)

// openPoll is netpoll's own constructor. netpoll exports the Poll and its
// operators but no way to make one, and its shared pollers can be neither
// sized per server nor stopped. Check the signature when raising its version.
//
//go:linkname openPoll github.com/cloudwego/netpoll.openPoll
func openPoll() (netpoll.Poll, error)

// pollers are a Server's threads. Sockets are dealt to them in turn.
type pollers struct {
	all     []*poller
	turn    atomic.Uint32
	running sync.WaitGroup
}

func startPollers(n int, log *slog.Logger) (*pollers, error) {
	ps := &pollers{}
	for range n {
		poll, err := openPoll()
		if err != nil {
			ps.stop()
			return nil, err
		}
		p := &poller{poll: poll, buf: make([]byte, maxRead)}
		p.hasRounds = hookRounds(p)
		ps.all = append(ps.all, p)
		ps.running.Go(func() {
			if err := poll.Wait(); err != nil {
				log.Error("poller failed", "error", err)
			}
		})
	}
	return ps, nil
}

func (ps *pollers) pick() *poller {
	return ps.all[ps.turn.Add(1)%uint32(len(ps.all))]
}

func (ps *pollers) stop() {
	for _, p := range ps.all {
		p.poll.Close()
	}
	ps.running.Wait()
}

// A poller works in rounds: it reads and processes every socket that is ready,
// and then flushes once. So many senders cost their receiver one write.
type poller struct {
	poll      netpoll.Poll
	hasRounds bool // endRound is called; without that, each read is flushed

	// Owned by the poller's goroutine.
	buf       []byte
	batch     Batch
	unflushed int // bytes read since the last flush

	roundEnd atomic.Pointer[chan struct{}] // set while someone waits for it
}

// afterRead flushes in mid-round once much has been read, while the output is
// still in the CPU's cache and before it piles up.
func (p *poller) afterRead(n int) {
	p.unflushed += n
	if p.unflushed >= maxRead/2 || !p.hasRounds {
		p.flush()
	}
}

func (p *poller) flush() {
	p.batch.Flush()
	p.unflushed = 0
}

// endRound reports whether a socket was released during the round.
func (p *poller) endRound() (released bool) {
	p.flush()
	if p.roundEnd.Load() == nil {
		return false
	}
	close(*p.roundEnd.Swap(nil))
	return true
}

func (p *poller) awaitRoundEnd() {
	if !p.hasRounds {
		return
	}
	fresh := make(chan struct{})
	for !p.roundEnd.CompareAndSwap(nil, &fresh) {
		if shared := p.roundEnd.Load(); shared != nil {
			<-*shared
			return
		}
	}
	if p.poll.Trigger() == nil {
		<-fresh
	}
}
