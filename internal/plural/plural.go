// Package plural puts a count before its noun, so that no message says "1 bytes".
package plural

import "fmt"

// Count returns n with its noun, such as "1 app" or "2 apps". The noun must be one
// whose plural adds an s.
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
