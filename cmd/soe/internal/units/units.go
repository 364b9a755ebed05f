// Package units reads and writes sizes and durations as users give them in flags and files.
package units

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	sizeSyntax = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?) ?([a-z]*)$`)
	sizeUnits  = map[string]float64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30,
	}
)

// ParseSize parses a whole number of bytes, written like 4MiB, of at most limit.
func ParseSize(text string, limit int64) (int64, error) {
	if m := sizeSyntax.FindStringSubmatch(strings.ToLower(text)); m != nil {
		n, _ := strconv.ParseFloat(m[1], 64) // Too large a number becomes +Inf, which the next line refuses.
		if unit, ok := sizeUnits[m[2]]; ok && n*unit <= float64(limit) && n*unit == math.Trunc(n*unit) {
			return int64(n * unit), nil
		}
	}
	return 0, fmt.Errorf("use a size such as 512, 64KiB or 4MiB, up to %s", FormatSize(limit))
}

// FormatSize writes a number of bytes exactly, in the largest unit that divides it.
func FormatSize(n int64) string {
	unit := ""
	for _, next := range []string{"KiB", "MiB", "GiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, next
	}
	return strconv.FormatInt(n, 10) + unit
}

// ParseDuration parses a duration that is not negative, and may be written in days.
func ParseDuration(text string) (time.Duration, error) {
	if n, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(n, 10, 16); err == nil {
			text = fmt.Sprintf("%dh", 24*days)
		}
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("use a duration such as 500ms, 10s, 2h or 7d")
	}
	return d, nil
}
