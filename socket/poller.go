//go:build linux || darwin

package socket

import (
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/cloudwego/netpoll"
)

// A pollerGroup is the pollers of one Server. Sockets are assigned to them round-robin.
type pollerGroup struct {
	pollers  []*poller
	assigned atomic.Uint32 // how many sockets have been assigned
	running  sync.WaitGroup
}

// startPollers starts cfg.Pollers pollers. If the build does not have the tested
// version of netpoll, it logs that and returns nil without touching netpoll.
func startPollers(cfg Config, build *debug.BuildInfo) (*pollerGroup, error) {
	if linked := linkedNetpoll(build); linked != testedNetpoll {
		log := cfg.Logger.Warn
		if linked == unknownVersion && isTestBinary(build) {
			// This is normal in the tests of another module, which can do nothing about it.
			log = cfg.Logger.Debug
		}
		log("netpoll is not the tested version, so TCP is served through net.Conn", "linked", linked, "tested", testedNetpoll)
		return nil, nil
	}

	g := &pollerGroup{}
	for range cfg.Pollers {
		poll, err := openPoll()
		if err != nil {
			g.stop()
			return nil, err
		}
		p := &poller{poll: poll, readBuf: make([]byte, maxRead)}
		p.hasRounds = hookRounds(p)
		g.pollers = append(g.pollers, p)
		g.running.Go(func() {
			if err := poll.Wait(); err != nil {
				cfg.Logger.Error("poller failed", "error", err)
			}
		})
	}
	return g, nil
}

// next returns the poller for a new socket.
func (g *pollerGroup) next() *poller {
	return g.pollers[g.assigned.Add(1)%uint32(len(g.pollers))]
}

// stop ends the pollers and waits for their goroutines.
func (g *pollerGroup) stop() {
	for _, p := range g.pollers {
		p.poll.Close()
	}
	g.running.Wait()
}

// awaitRounds returns once each poller has finished the round that it is in.
func (g *pollerGroup) awaitRounds() {
	for _, p := range g.pollers {
		p.awaitRoundEnd()
	}
}

// A poller is one event loop. In each round it reads and processes every socket
// that is ready, and then flushes once. So the messages of many senders reach
// their receiver in one write.
type poller struct {
	poll      netpoll.Poll
	hasRounds bool // whether endRound is called; if not, each read is flushed by itself

	// Only the poller's goroutine uses these fields.
	readBuf   []byte // shared by all of the poller's sockets
	batch     Batch
	unflushed int // bytes read since the last flush

	// roundEnd is set while a goroutine waits in awaitRoundEnd. endRound closes it.
	roundEnd atomic.Pointer[chan struct{}]
}

// afterRead counts n bytes of input. Once much has been read it flushes in the
// middle of the round, while the output is small and still in the CPU's cache.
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

// endRound flushes the round's output and wakes the callers of awaitRoundEnd. It
// reports whether there were any, which means that a socket has been released.
func (p *poller) endRound() (released bool) {
	p.flush()
	if p.roundEnd.Load() == nil {
		return false
	}
	close(*p.roundEnd.Swap(nil))
	return true
}

// awaitRoundEnd returns once the poller has handled every event that it had
// already fetched. Concurrent callers share one channel, and the first of them
// wakes the poller in case it is asleep.
func (p *poller) awaitRoundEnd() {
	if !p.hasRounds {
		return
	}
	ended := make(chan struct{})
	for {
		first := p.roundEnd.CompareAndSwap(nil, &ended)
		if first {
			break
		}
		if shared := p.roundEnd.Load(); shared != nil {
			<-*shared
			return
		}
	}
	if err := p.poll.Trigger(); err == nil {
		<-ended
	}
}
