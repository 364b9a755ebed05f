//go:build linux

package main

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// progressInterval is the time between two lines that count the results.
const progressInterval = 5 * time.Second

// A progress explains each failure as it happens, so that an interrupted run is still of use.
// It is safe for concurrent use.
type progress struct {
	total int

	mu       sync.Mutex // guards the fields below
	failures io.Writer
	done     int
	// ended has the drivers whose end has been explained.
	ended map[*driver]bool
}

func newProgress(failures io.Writer, total int) *progress {
	return &progress{total: total, failures: failures, ended: map[*driver]bool{}}
}

// record stores a job's result, and writes its explanation. A driver that ends takes all
// its remaining trials with it, so only the first of them counts as a failure.
func (p *progress) record(j job, r result) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.outcome == failed && j.subject.ctx.Err() != nil {
		if p.ended[j.subject] {
			r = result{outcome: notRun}
		}
		p.ended[j.subject] = true
	}
	*j.result = r
	p.done++
	if r.log == "" {
		return
	}
	verb := "failed"
	if r.outcome == notRun {
		verb = "met an unplanned election in"
	}
	fmt.Fprintf(p.failures, "--- %s %s %s\n    %s\n\n", j.subject.ready.Name, verb, j.row, strings.ReplaceAll(strings.TrimSpace(r.log), "\n", "\n    "))
}

// countDuring runs f, and meanwhile writes at intervals how many results there are.
func (p *progress) countDuring(w io.Writer, f func()) {
	var counting sync.WaitGroup
	defer counting.Wait()
	finished := make(chan struct{})
	defer close(finished)
	counting.Go(func() {
		for {
			select {
			case <-finished:
				return
			case <-time.After(progressInterval):
				p.mu.Lock()
				fmt.Fprintf(w, "%d of %d checks done\n", p.done, p.total)
				p.mu.Unlock()
			}
		}
	})
	f()
}
