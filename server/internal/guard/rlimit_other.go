//go:build !unix

package guard

import "math"

// fileLimit stands for no limit, on systems that have no RLIMIT_NOFILE.
func fileLimit() int { return math.MaxInt32 }
