//go:build !unix

package guard

import "math"

func fileLimit() int { return math.MaxInt32 }
