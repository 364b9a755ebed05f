package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wait"
)

// A trial is one measurement of one shape on one system, with fresh processes.
type trial struct {
	options
	shape  shape
	system string
	round  int
	dir    string
	tls    tlsFiles

	processes []*process
	abort     context.CancelCauseFunc // ends the trial when a process exits
}

func (t *trial) name() string { return fmt.Sprintf("%s.%s.%d", t.shape.Name, t.system, t.round) }

// run measures, and then kills every process that it started.
func (t *trial) run(ctx context.Context) (sample, error) {
	if err := os.Mkdir(t.dir, 0o755); err != nil {
		return sample{}, err
	}
	defer os.RemoveAll(t.dir)
	if t.shape.TLS {
		files, err := writeTLSFiles(t.dir)
		if err != nil {
			return sample{}, err
		}
		t.tls = files
	}
	ctx, t.abort = context.WithCancelCause(ctx)
	defer func() {
		t.abort(nil)
		for _, p := range slices.Backward(t.processes) {
			p.kill()
		}
	}()
	s, err := t.measure(ctx)
	// A process that ended explains whatever went wrong after it.
	return s, cmp.Or(context.Cause(ctx), err)
}

// measure starts the server and the clients that the shape needs, and takes the
// sample.
func (t *trial) measure(ctx context.Context) (sample, error) {
	server, err := systemFor(t.shape, t.system).start(ctx, t)
	if err != nil {
		return sample{}, err
	}
	provider, _, err := t.startChild(ctx, roleProvider, server)
	if err != nil {
		return sample{}, err
	}
	if t.shape.Op == opIdle {
		return t.measureIdle(ctx, server)
	}
	if t.shape.Link != (link{}) {
		_, ready, err := t.startChild(ctx, roleLink, server)
		if err != nil {
			return sample{}, err
		}
		server = ready.Server
	}
	clients := []*process{provider}
	for _, next := range []struct {
		role   role
		needed bool
	}{{roleIdle, t.shape.Idle > 0}, {roleChurn, t.shape.Churn}, {roleCaller, true}} {
		if next.needed {
			p, _, err := t.startChild(ctx, next.role, server)
			if err != nil {
				return sample{}, err
			}
			clients = append(clients, p)
		}
	}
	return t.measureLoad(ctx, clients)
}

// measureLoad lets the clients warm up, and then measures their rate, latency
// and CPU time.
func (t *trial) measureLoad(ctx context.Context, clients []*process) (sample, error) {
	if !wait.Sleep(ctx, t.shape.WarmUp) {
		return sample{}, context.Cause(ctx)
	}
	_, before, err := t.commandAll(ctx, clients, "start")
	if err != nil {
		return sample{}, err
	}
	s := sample{Values: map[metric]float64{}}
	if t.shape.Churn {
		if err := t.sampleMemory(ctx, &s); err != nil {
			return sample{}, err
		}
	} else if !wait.Sleep(ctx, t.duration) {
		return sample{}, context.Cause(ctx)
	}
	replies, after, err := t.commandAll(ctx, clients, "stop")
	if err != nil {
		return sample{}, err
	}
	if _, _, err := t.commandAll(ctx, clients, "finish"); err != nil {
		return sample{}, err
	}

	r := replies[roleCaller]
	if r.Count == 0 {
		return sample{}, errors.New("no call ended in the measured time")
	}
	if t.shape.Op == opBulk {
		s.Values[megabytes] = float64(r.Count) * bulkBlockSize / 1e6 / r.Seconds
		return s, nil
	}
	s.Values[rate] = float64(r.Count) / r.Seconds
	if t.shape.Op != opSend { // Send returns before the message has gone anywhere
		s.Values[p50], s.Values[p99] = r.P50, r.P99
	}
	if t.shape.Tunnel {
		return s, nil // socat and sshd do their work in child processes, whose CPU time is not counted
	}
	if t.shape.Unread > 0 {
		for m, who := range map[metric]role{serverMemory: roleServer, callerMemory: roleCaller, providerMemory: roleProvider} {
			s.Values[m] = float64(after[who].resident) / (1 << 20)
		}
	}
	for m, who := range map[metric]role{serverCPU: roleServer, callerCPU: roleCaller, providerCPU: roleProvider} {
		s.Values[m] = (after[who].cpu - before[who].cpu).Seconds() * 1e6 / float64(r.Count)
	}
	if t.shape.Churn {
		s.Values[churnedSessions] = float64(replies[roleChurn].Count)
	}
	return s, nil
}

// commandAll gives every client a command, the caller last, and then reads the usage.
func (t *trial) commandAll(ctx context.Context, clients []*process, command string) (map[role]reply, map[role]usage, error) {
	replies := map[role]reply{}
	for _, p := range clients {
		r, err := p.command(ctx, command)
		if err != nil {
			return nil, nil, err
		}
		replies[p.role] = r
	}
	used, err := t.usage()
	return replies, used, err
}

// measureIdle measures what the server's resident memory grows by, garbage
// included, and what its idle connections cost it in CPU.
func (t *trial) measureIdle(ctx context.Context, server serverInfo) (sample, error) {
	empty, err := t.usageAfter(ctx, t.shape.WarmUp)
	if err != nil {
		return sample{}, err
	}
	if _, _, err := t.startChild(ctx, roleIdle, server); err != nil {
		return sample{}, err
	}
	// NATS pings a new connection after about two seconds, which is not a lasting cost.
	before, err := t.usageAfter(ctx, 3*time.Second)
	if err != nil {
		return sample{}, err
	}
	began := time.Now()
	period := t.duration
	if t.system == sysSOE && !t.shape.IdleStreams {
		// Idle clients are paced to 5 ms for each, and a part of that period would not be typical.
		period = max(period, min(time.Duration(t.shape.Idle)*5*time.Millisecond, 55*time.Second))
	}
	after, err := t.usageAfter(ctx, period)
	if err != nil {
		return sample{}, err
	}
	return sample{Values: map[metric]float64{
		idleMemory: float64(after.resident-empty.resident) / 1024 / float64(t.shape.Idle),
		idleCPU:    100 * (after.cpu - before.cpu).Seconds() / time.Since(began).Seconds(),
	}}, nil
}

// sampleMemory reads resident memory throughout a soak. It compares the last
// fifth with the second, because caches that keep entries for a minute or two
// are still filling during the first.
func (t *trial) sampleMemory(ctx context.Context, s *sample) error {
	const readings = 100
	s.Resident = map[role][]float64{}
	for range readings {
		if !wait.Sleep(ctx, t.soak/readings) {
			return context.Cause(ctx)
		}
		used, err := t.usage()
		if err != nil {
			return err
		}
		for _, who := range []role{roleServer, roleProvider, roleCaller} {
			s.Resident[who] = append(s.Resident[who], float64(used[who].resident)/(1<<20))
		}
	}
	server := s.Resident[roleServer]
	s.Values[earlyMemory] = summarize(server[readings/5 : 2*readings/5]).Median
	s.Values[lateMemory] = summarize(server[4*readings/5:]).Median
	return nil
}

// usage sums by role, so a cluster's nodes count as one server.
func (t *trial) usage() (map[role]usage, error) {
	sums := map[role]usage{}
	for _, p := range t.processes {
		u, err := p.usage()
		if err != nil {
			return nil, err
		}
		sums[p.role] = usage{sums[p.role].cpu + u.cpu, sums[p.role].resident + u.resident}
	}
	return sums, nil
}

// usageAfter waits, and returns the server's usage.
func (t *trial) usageAfter(ctx context.Context, d time.Duration) (usage, error) {
	if !wait.Sleep(ctx, d) {
		return usage{}, context.Cause(ctx)
	}
	used, err := t.usage()
	return used[roleServer], err
}

// startChild runs this program, or the clients of the shape's language, in a role,
// and waits until it is ready.
func (t *trial) startChild(ctx context.Context, r role, server serverInfo) (*process, reply, error) {
	j := job{TLS: t.tls, Role: r, System: t.system, Shape: t.shape, Server: server}
	if t.profile && (r == roleCaller || r == roleProvider) {
		j.Profile = filepath.Join(t.out, fmt.Sprintf("%s.%s.pprof", t.name(), r))
	}
	encoded, err := json.Marshal(j)
	if err != nil {
		return nil, reply{}, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, reply{}, err
	}
	program := []string{self}
	if t.shape.Language != "" && r != roleServer {
		program = t.clients[t.shape.Language]
	}
	cmd := exec.Command(program[0], program[1:]...)
	cmd.Env = append(os.Environ(), jobVariable+"="+string(encoded))
	p, err := t.spawn(r, cmd)
	if err != nil {
		return nil, reply{}, err
	}
	ready, err := p.awaitReply(ctx)
	return p, ready, err
}

// spawn starts a process, and aborts the trial if that process exits.
func (t *trial) spawn(r role, cmd *exec.Cmd) (*process, error) {
	p, err := startProcess(r, cmd, filepath.Join(t.dir, fmt.Sprintf("%d.log", len(t.processes))))
	if err != nil {
		return nil, err
	}
	t.processes = append(t.processes, p)
	go func() {
		<-p.exited
		t.abort(p.failure())
	}()
	return p, nil
}
