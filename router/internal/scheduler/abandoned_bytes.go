package scheduler

import "slices"

// A request cannot be taken back from its instance's output. If giving it up freed its
// bytes at once, a caller that sends and cancels could fill the output of a slow
// provider, which would then be closed. So until an abandoned request has left the
// output, it counts against the bytes of its instance and the memory of its caller's app.

// setUnsent changes how many bytes an abandoned call that is pending counts for.
func (c *call) setUnsent(size int) {
	if change := size - c.unsent; change != 0 {
		c.unsent = size
		c.instance.bytes += change
		c.instance.unsentBytes += change
		c.caller.hold(int64(change))
	}
}

// unsentOutput returns the bytes that wait to be written to the instance.
func (in *instance) unsentOutput() int {
	if in.conn == nil {
		return 0
	}
	return in.conn.Unsent()
}

// releaseSent stops counting the abandoned requests that have left the output. A request
// has left if those that were sent after it are enough to make up the whole output.
func (in *instance) releaseSent() {
	if in.unsentBytes == 0 {
		return
	}
	output, later := in.unsentOutput(), in.bytes
	for c := range in.pending.All {
		later -= len(c.frame) + c.unsent
		if later < output {
			return
		}
		c.setUnsent(0)
	}
}

// noteAbandoned has the next tick look at an instance whose call was abandoned.
func (a *app) noteAbandoned(in *instance) {
	if !in.hasAbandoned {
		in.hasAbandoned, a.withAbandoned = true, append(a.withAbandoned, in)
	}
}

// reviewAbandoned fills the room that abandoned calls have freed without an answer.
func (a *app) reviewAbandoned(b Batch) {
	a.withAbandoned = slices.DeleteFunc(a.withAbandoned, func(in *instance) bool {
		in.releaseSent()
		a.fillWindow(b, in) // this abandons no pending call, so the slice does not grow
		in.hasAbandoned = in.unsentBytes > 0
		return !in.hasAbandoned
	})
}
