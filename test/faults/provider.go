//go:build linux

package faults

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/rig"
)

const (
	providerVariable = "FAULTS_PROVIDER"
	// victim is the number of the provider that is killed. Three others survive.
	victim = 4
)

type providerOrders struct {
	Seeds      []string
	App, Key   string
	CAFile     string
	Idempotent bool
}

// Main is [rig.Main] for a program that injects faults, which also runs itself
// as a provider to be killed.
func Main(run func() int) int {
	text, isProvider := os.LookupEnv(providerVariable)
	if !isProvider {
		return rig.Main(run)
	}
	fmt.Fprintln(os.Stderr, provide(text))
	return 1
}

// provide writes each run to standard output, and goes on with it only when a
// byte on standard input says that the checker has it.
func provide(text string) error {
	var orders providerOrders
	if err := json.Unmarshal([]byte(text), &orders); err != nil {
		return err
	}
	var mu sync.Mutex
	runs, failed := gob.NewEncoder(os.Stdout), make(chan error)
	services := verify.Services(orders.Idempotent, func(payload []byte) {
		mu.Lock()
		defer mu.Unlock()
		err := runs.Encode(payload)
		if err == nil {
			_, err = os.Stdin.Read(make([]byte, 1))
		}
		if err != nil {
			failed <- err
			select {} // an unrecorded run must not be answered
		}
	})
	cfg := client.Config{Seeds: orders.Seeds, App: orders.App, Key: orders.Key, Services: services}
	if orders.CAFile != "" {
		authority, err := os.ReadFile(orders.CAFile)
		if err != nil {
			return err
		}
		cfg.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		cfg.TLS.RootCAs.AppendCertsFromPEM(authority)
	}
	if _, err := client.Dial(context.Background(), cfg); err != nil {
		return err
	}
	return <-failed
}

// killProvider uses a load of its own, so that the arena's must still lose nothing.
func (a *Arena) killProvider(idempotent bool) {
	load := a.startLoad(verify.Options{Idempotent: idempotent})
	cfg := load.Provider()
	orders, err := json.Marshal(providerOrders{cfg.Seeds, cfg.App, cfg.Key, a.cluster.CAFile, idempotent})
	rig.Must(a.t, err)
	self, err := os.Executable()
	rig.Must(a.t, err)
	cmd := exec.Command(self)
	cmd.Env = []string{providerVariable + "=" + string(orders)}
	acks, err := cmd.StdinPipe()
	rig.Must(a.t, err)
	stdout, err := cmd.StdoutPipe()
	rig.Must(a.t, err)
	process := a.cluster.Spawn(cmd)
	watchdog := time.AfterFunc(rig.Patience, process.Kill)
	defer watchdog.Stop()

	// The last run gets no go-ahead, so at least one call has run and has no answer.
	runs := gob.NewDecoder(stdout)
	for left := 200 + a.random.IntN(200); left > 0; left-- {
		var payload []byte
		if err := runs.Decode(&payload); err != nil {
			a.t.Fatalf("the provider's process stopped: %v\n%s", err, &process.Stderr)
		}
		if load.Ran(victim, payload); left > 1 {
			_, err = acks.Write([]byte{1})
			rig.Must(a.t, err)
		}
	}
	load.Lap()
	process.Kill()
	a.settle(load)
	a.outcome.Gap = load.Lap()
	report, err := load.Stop(rig.Context(a.t))
	rig.Must(a.t, err)
	a.outcome.Counts = report.Counts
	if problem := judgeProviderDeath(report, idempotent); problem != "" {
		a.t.Errorf("%s: %s: %+v\n%s", a.outcome.Fault, problem, report.Counts, describe(report.Findings))
	}
}

func judgeProviderDeath(r verify.Report, idempotent bool) (problem string) {
	for _, f := range r.Findings {
		switch {
		case f.Kind == verify.Repeated && idempotent:
			if f.Provider != victim {
				return "a call of a living provider ran twice"
			}
		case f.Kind != verify.Lost || idempotent:
			return "a call was " + string(f.Kind)
		case f.Code != client.ErrOutcomeUnknown:
			return "a call failed, and not with outcome_unknown"
		case f.Provider != 0 && f.Provider != victim:
			return "a call of a living provider failed"
		}
	}
	if len(r.Findings) == 0 {
		return "the call that it was running neither failed nor ran again"
	}
	return ""
}
