//go:build linux

package main

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// maxTrials bounds the trials that run at once on the steady cluster. Most of their time is spent waiting.
const maxTrials = 24

// A row is a check in one role. The run under load has no role.
type row struct {
	*check
	role role
}

func (r row) String() string { return strings.TrimSuffix(r.name+":"+string(r.role), ":") }

// selectRows returns the rows whose names match, in the order of the report.
func selectRows(pattern *regexp.Regexp) (rows []row) {
	checks := slices.Concat(loginChecks, callChecks, failoverChecks, leavingChecks, messageChecks, streamChecks, endpointChecks, faultChecks(), []check{loadCheck})
	for i := range checks {
		for _, role := range checks[i].roles {
			if r := (row{&checks[i], role}); pattern.MatchString(r.String()) {
				rows = append(rows, r)
			}
		}
	}
	return rows
}

// A suite has what all trials share.
type suite struct {
	top rig.T
	// binary is the soe program, or "" for this tree's.
	binary string
	seed   uint64
	// timeout gives the limit of a wait, by what is awaited.
	timeout func(what string) time.Duration
	// reference is the Go driver that plays the other end.
	reference *driver
	// lastTrial numbers the trials' apps.
	lastTrial *atomic.Int64
	// progress is told of each result while run is under way.
	progress *progress
}

// A cluster is a running cluster, with an admin client that trials may share.
type cluster struct {
	*rig.Cluster
	admin *admin.Client
}

func newSuite(t rig.T, binary string, seed uint64, timeout func(what string) time.Duration) *suite {
	s := &suite{top: t, binary: binary, seed: seed, timeout: timeout, lastTrial: new(atomic.Int64)}
	s.reference = s.startDriver("go", rig.Timeout)
	return s
}

// startDriver starts a driver by its shell command, or "go".
func (s *suite) startDriver(command string, timeout time.Duration) *driver {
	if command == "go" {
		command = "exec '" + rig.Build(s.top, "test/conformance/godriver") + "'"
	}
	return startDriver(s.top, command, timeout)
}

func (s *suite) startCluster(nodes int) *cluster {
	c := rig.New(s.top, rig.Options{Nodes: nodes, Binary: s.binary})
	c.StartAll()
	return &cluster{c, c.Admin()}
}

// lazyCluster returns a function that starts a cluster at its first call, for one goroutine at a
// time. sync.OnceValue would turn a failure to start, which ends the goroutine, into a panic.
func (s *suite) lazyCluster(nodes int) func() *cluster {
	var c *cluster
	return func() *cluster {
		if c == nil {
			c = s.startCluster(nodes)
		}
		return c
	}
}

// A job is a trial to run, with the place for its result.
type job struct {
	row
	subject *driver
	result  *result
}

// run returns a result for each row and each driver.
//
// Most checks break only their own links. They share a steady cluster of one node, which has
// no elections. Meanwhile the others go through the faults of a second cluster together.
func (s *suite) run(rows []row, drivers []*driver, p *progress) [][]result {
	s.progress = p
	results := make([][]result, len(rows))
	jobs := map[stage][]job{}
	for i, r := range rows {
		results[i] = make([]result, len(drivers))
		for j, d := range drivers {
			if d.has(r.needs) {
				results[i][j].outcome = notRun
				jobs[r.stage] = append(jobs[r.stage], job{r, d, &results[i][j]})
			} else {
				p.record(job{r, d, &results[i][j]}, result{outcome: unsupported})
			}
		}
	}
	steady, faulty := s.lazyCluster(1), s.lazyCluster(3)
	var clusters sync.WaitGroup
	clusters.Go(func() { s.runSideBySide(steady, jobs[onSteadyCluster]) })
	clusters.Go(func() {
		for _, f := range faults {
			s.runThroughFault(faulty, f, jobs[f.stage])
		}
		s.runLoad(faulty, jobs[underLoad])
	})
	clusters.Wait()
	s.runSideBySide(steady, jobs[afterAllOthers])
	return results
}

// runSideBySide runs jobs that do not disturb each other. It starts no cluster if there are none.
func (s *suite) runSideBySide(start func() *cluster, jobs []job) {
	var running sync.WaitGroup
	places := make(chan struct{}, maxTrials)
	for _, j := range jobs {
		c := start()
		places <- struct{}{}
		running.Go(func() {
			s.progress.record(j, s.try(c, j, func(*trial) {}))
			<-places
		})
	}
	running.Wait()
}

// try runs one trial, which prepare may first change.
func (s *suite) try(c *cluster, j job, prepare func(*trial)) result {
	var log strings.Builder
	t := &trial{suite: s, cluster: c, subject: j.subject, role: j.role, nodes: c.Seeds()}
	ok := rig.RunStandalone(&log, func(standalone rig.T) {
		t.T = standalone
		t.Cleanup(t.finish)
		prepare(t)
		t.addApps()
		j.run(t)
	})
	switch {
	case t.inconclusive:
		return result{notRun, log.String()}
	case !ok:
		return result{failed, log.String()}
	case t.unsupported:
		return result{outcome: unsupported}
	}
	return result{outcome: passed}
}
