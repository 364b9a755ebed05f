// Package spelling suggests what a user meant by a misspelled flag or key.
package spelling

import (
	"slices"
	"strings"
)

// Nearest returns the known word that is the fewest edits away from word, or the first
// such word in a tie. known must not be empty.
func Nearest(word string, known []string) string {
	word = strings.ToLower(word[:min(len(word), 100)])
	return slices.MinFunc(known, func(a, b string) int { return distance(word, a) - distance(word, b) })
}

// distance returns the Levenshtein distance between a and b, counted in bytes.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
