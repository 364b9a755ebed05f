package discovery

import (
	"sync"
	"time"
)

// One process may hold thousands of clients. If all of them shook hands at once, they
// would share its CPUs, advance at the same pace and time out together, again and again.
// So their attempts wait in one queue, and an attempt's timeout starts when it leaves that.

const (
	// maxDialsAtOnce is few enough that even a slow CPU finishes their handshakes in time.
	maxDialsAtOnce = 64
	// maxSlotTime keeps attempts at a silent address from holding up the others for long.
	// If it were shorter, new handshakes could start faster than a slow CPU finishes them.
	maxSlotTime = 3 * time.Second
)

// dialSlots is a semaphore for the attempts of this process whose Pace is Queued.
var dialSlots = make(chan struct{}, maxDialsAtOnce)

// holdDialSlot is called by an attempt that has taken one of dialSlots. The slot is
// given back when the attempt calls release, or after maxSlotTime.
func holdDialSlot() (release func()) {
	giveBack := sync.OnceFunc(func() { <-dialSlots })
	timer := time.AfterFunc(maxSlotTime, giveBack)
	return func() {
		timer.Stop()
		giveBack()
	}
}
