package verify

import (
	"testing"
	"time"
)

func TestTheCheckerFindsEachFaultOfAMailbox(t *testing.T) {
	for name, c := range map[string]struct {
		arrivals []uint64
		want     Counts
	}{
		"in order":   {[]uint64{1, 2, 3, 4, 5, 6, 7, 8}, Counts{Messages: 8}},
		"repeated":   {[]uint64{1, 2, 2, 3, 4, 5, 6, 7, 8}, Counts{Messages: 8, Repeated: 1}},
		"reordered":  {[]uint64{1, 3, 2, 4, 5, 6, 7, 8}, Counts{Messages: 7, Reordered: 1}},
		"skipped":    {[]uint64{1, 2, 4, 5, 6, 7, 8}, Counts{Messages: 7, Lost: 1}},
		"cut short":  {[]uint64{1, 2, 3, 4, 5, 6}, Counts{Messages: 6, Lost: 2}},
		"not posted": {[]uint64{1, 2, 3, 4, 5, 6, 7, 8, 9}, Counts{Messages: 8, Wrong: 1}},
	} {
		checker := newChecker(1, time.Hour, nil)

		checker.posted(checker.beginPosts(0), nil)
		for _, number := range c.arrivals {
			_ = checker.delivered(callID{0, number}.payload(), 2) // only a first attempt fails
		}
		checker.endMail()
		if checker.Counts() != c.want {
			t.Errorf("%s: %+v", name, checker.Report())
		}
	}
}
