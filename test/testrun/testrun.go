// Package testrun knows how a test binary was built, and how many of its tests to run at once.
package testrun

import (
	"flag"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
)

// Race reports whether this program has the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Overlap raises the default of -parallel to n. A TestMain calls it if its tests mostly wait
// for timers, and so would leave a small machine idle. The race detector keeps it busy anyway.
func Overlap(n int) {
	if !Race() && n > runtime.GOMAXPROCS(0) {
		_ = flag.Set("test.parallel", strconv.Itoa(n)) // a number always fits
	}
}
