package fsm

import (
	"cmp"
	"slices"
)

// An IDSet is a set of service ids, as sorted ranges that do not touch. Each
// range is its first and its last id.
type IDSet [][2]int16

// Has reports whether the id is in the set.
func (s IDSet) Has(id int16) bool {
	i, _ := slices.BinarySearchFunc(s, id, func(r [2]int16, id int16) int { return cmp.Compare(r[1], id) })
	return i < len(s) && s[i][0] <= id
}

func (s IDSet) len() (n int) {
	for _, r := range s {
		n += int(r[1]-r[0]) + 1
	}
	return n
}

// with returns a new set that also has the services' ids, none of which is in s.
func (s IDSet) with(services []Service) (merged IDSet) {
	ranges := slices.Clone(s)
	for _, service := range services {
		ranges = append(ranges, [2]int16{service.ID, service.ID})
	}
	slices.SortFunc(ranges, func(a, b [2]int16) int { return cmp.Compare(a[0], b[0]) })
	for _, r := range ranges {
		if last := len(merged) - 1; last >= 0 && merged[last][1] == r[0]-1 {
			merged[last][1] = r[1]
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}
