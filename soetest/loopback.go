package soetest

import (
	"fmt"
	"math/rand/v2"
	"runtime"
)

// loopbackHost gives a cluster an address of its own where all of 127/8 is
// loopback. The ports of a stopped node then stay free for its restart, since
// outgoing connections and other tests take theirs on other addresses.
func loopbackHost() string {
	if runtime.GOOS != "linux" {
		return "127.0.0.1"
	}
	return fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(254), rand.IntN(256), 1+rand.IntN(254))
}
