//go:build linux

package faults

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/soe-router/soe/test/rig"
)

// CrowdOptions describe a crowd. Its clients have default settings.
type CrowdOptions struct {
	Size int
	// Providers makes the clients providers, 100 to an app. Otherwise they are consumers of one app.
	Providers bool
	// Busy makes each provider call its own app without a pause.
	Busy bool
	// Program is a build of test/crowd. The default is this tree's.
	Program string
}

const providersPerApp = 100

// A Crowd is thousands of clients in a process of their own. While it runs, an admin logs
// in again and again, and a caller makes calls. The test fails if either fails, if a
// session is lost, or if there is an election that no kill explains.
type Crowd struct {
	t          rig.T
	cluster    *rig.Cluster
	size       int
	process    *rig.Process
	bystanders *bystanders
	term       uint64 // the term in which all were last connected
}

// A CrowdOutcome is what a crowd took to connect.
type CrowdOutcome struct {
	// Took is the time until the last client was in, and Dials the mean for a client.
	Took  time.Duration
	Dials float64
	// SlowestAdmin is the longest that an admin took to log in and get the status, and
	// Gap the longest that a call of a client outside the crowd took.
	SlowestAdmin, Gap time.Duration
}

// crowdSettings and crowdReport are the input and the output of test/crowd.
type (
	crowdSettings struct {
		Seeds           []string
		CA              string
		Size            int
		Apps            []crowdApp
		Providers, Busy bool
	}
	crowdApp    struct{ Name, Key string }
	crowdReport struct {
		Connected                 map[uint64]int
		LostSessions              int
		Dials, Calls, FailedCalls int64
	}
)

// StartCrowd makes all clients dial a healthy cluster at once, and returns when they are in.
func StartCrowd(t rig.T, cluster *rig.Cluster, o CrowdOptions) (*Crowd, CrowdOutcome) {
	t.Helper()
	settings := crowdSettings{Seeds: cluster.Seeds(), Size: o.Size, Providers: o.Providers, Busy: o.Busy}
	if cluster.TLS != nil {
		ca, err := os.ReadFile(cluster.CAFile)
		rig.Must(t, err)
		settings.CA = string(ca)
	}
	apps := 1
	if o.Providers {
		apps = (o.Size + providersPerApp - 1) / providersPerApp
	}
	for i := range apps {
		name := fmt.Sprint("crowd-", i)
		settings.Apps = append(settings.Apps, crowdApp{name, cluster.AddApp(name, name).Key})
	}
	input, err := json.Marshal(settings)
	rig.Must(t, err)
	if o.Program == "" {
		o.Program = rig.Build(t, "test/crowd")
	}
	cmd := exec.Command(o.Program)
	cmd.Stdin = bytes.NewReader(input)

	c := &Crowd{t: t, cluster: cluster, size: o.Size, term: cluster.Status().Term, bystanders: startBystanders(t, cluster)}
	start := time.Now()
	c.process = cluster.Spawn(cmd)
	return c, c.awaitAll(start, 0, func() {})
}

// KillLeader kills the leader and restarts it after downtime. It returns when the whole
// crowd has resumed, and the cluster is healthy again.
func (c *Crowd) KillLeader(downtime time.Duration) CrowdOutcome {
	c.t.Helper()
	leader, dials := c.cluster.Leader(), c.report().Dials
	start := time.Now()
	leader.Kill()
	c.term = c.cluster.Status().Term
	outcome := c.awaitAll(start, dials, func() {
		if !leader.Up() && time.Since(start) >= downtime {
			leader.Start()
		}
	})
	c.cluster.StartAll()
	return outcome
}

// FreezeLeader stops the leader's process until the whole crowd has resumed elsewhere.
func (c *Crowd) FreezeLeader() CrowdOutcome {
	c.t.Helper()
	leader, dials := c.cluster.Leader(), c.report().Dials
	start := time.Now()
	leader.Freeze()
	defer leader.Thaw()
	rig.Eventually(c.t, func() error {
		term := c.cluster.Admin().Conn().Status().Term
		if term == c.term {
			return errors.New("there is no new leader")
		}
		c.term = term
		return nil
	})
	return c.awaitAll(start, dials, func() {})
}

// Hold lets the crowd run undisturbed, and returns the rate of its calls. The test fails
// unless all its clients are connected at the end.
func (c *Crowd) Hold(d time.Duration) (callsPerSecond float64) {
	c.t.Helper()
	before := c.report()
	time.Sleep(d)
	after := c.report()
	if after.Connected[c.term] != c.size {
		c.t.Errorf("the crowd of %d did not stay connected in term %d: %+v", c.size, c.term, after)
	}
	c.check()
	return float64(after.Calls-before.Calls) / d.Seconds()
}

// awaitAll waits until all clients are connected in c.term or later, and calls poll meanwhile.
func (c *Crowd) awaitAll(start time.Time, earlierDials int64, poll func()) CrowdOutcome {
	c.t.Helper()
	var r crowdReport
	rig.Eventually(c.t, func() error {
		poll()
		r = c.report()
		connected := 0
		for term, n := range r.Connected {
			if term >= c.term {
				connected += n
			}
		}
		if connected < c.size {
			return fmt.Errorf("%d of %d clients are in: %+v", connected, c.size, r)
		}
		return nil
	})
	outcome := CrowdOutcome{Took: time.Since(start), Dials: float64(r.Dials-earlierDials) / float64(c.size)}
	outcome.SlowestAdmin, outcome.Gap = c.bystanders.lap()
	c.check()
	return outcome
}

// check fails the test after a lost session, a failed call or a needless election.
func (c *Crowd) check() {
	c.t.Helper()
	if r := c.report(); r.LostSessions > 0 || r.FailedCalls > 0 {
		c.t.Errorf("%d of %d clients lost their sessions, and %d of their calls failed", r.LostSessions, c.size, r.FailedCalls)
	}
	if term := c.cluster.Status().Term; term != c.term {
		c.t.Errorf("the crowd caused an election: the term went from %d to %d", c.term, term)
		c.term = term
	}
}

// report returns the last line that the crowd has printed, or a zero report before the first.
func (c *Crowd) report() (r crowdReport) {
	c.t.Helper()
	if !c.process.Running() {
		c.t.Fatalf("the crowd's process ended:\n%s", &c.process.Stderr)
	}
	// Each line is one short write, so none is seen in part.
	lines := strings.TrimSpace(c.process.Stdout.String())
	last := lines[strings.LastIndexByte(lines, '\n')+1:]
	rig.Must(c.t, json.Unmarshal([]byte(cmp.Or(last, "{}")), &r))
	return r
}
