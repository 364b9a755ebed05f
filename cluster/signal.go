package cluster

import "context"

// A signal wakes one goroutine. Raising it twice before that wakes it once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

// raise never blocks.
func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait returns true once the signal is raised, or false once ctx has ended.
func (s signal) wait(ctx context.Context) bool {
	select {
	case <-s:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// A broadcast wakes every goroutine that waits for it. Unlike a sync.Cond, it can
// be used in a select. The lock of the struct that holds it guards it.
type broadcast struct{ ch chan struct{} }

// next returns a channel that the next fire closes.
func (b *broadcast) next() <-chan struct{} {
	if b.ch == nil {
		b.ch = make(chan struct{})
	}
	return b.ch
}

func (b *broadcast) fire() {
	if b.ch != nil {
		close(b.ch)
		b.ch = nil
	}
}

// A condition reports whether it holds, and gives a channel that is closed when
// that may have changed.
type condition func() (holds bool, changed <-chan struct{})

// waitUntil waits for a condition. It returns errClosed if the node closes first.
func (n *Node) waitUntil(ctx context.Context, check condition) error {
	for {
		holds, changed := check()
		if holds {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-n.ctx.Done():
			return errClosed
		}
	}
}
