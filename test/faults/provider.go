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
	// providerVariable holds the providerSettings as JSON, and makes this program a provider.
	providerVariable = "FAULTS_PROVIDER"
	// killedProvider is the number of the provider that is killed, and its instance number,
	// since it logs in after the three that survive.
	killedProvider = 4
)

// providerSettings tell the child process how to log in and what to provide.
type providerSettings struct {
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

// provide is the child process. It writes each run of its handler to standard output,
// and answers the call only once a byte on standard input says that the parent has
// recorded the run. So no run goes unrecorded when it is killed.
func provide(text string) error {
	var settings providerSettings
	if err := json.Unmarshal([]byte(text), &settings); err != nil {
		return err
	}
	var mu sync.Mutex // keeps each run and its acknowledgement together
	runs, failed := gob.NewEncoder(os.Stdout), make(chan error)
	services := verify.Services(settings.Idempotent, func(payload []byte) {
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
	cfg := client.Config{Seeds: settings.Seeds, App: settings.App, Key: settings.Key, Services: services}
	if settings.CAFile != "" {
		authority, err := os.ReadFile(settings.CAFile)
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

// killProvider kills a provider's process while it runs calls and has a stream. Some
// of those must suffer, so they belong to a second load. The main load must still lose nothing.
func (in *Injector) killProvider(idempotent bool) {
	load := in.startLoad(verify.Options{Idempotent: idempotent})
	cfg := load.Provider()
	settings, err := json.Marshal(providerSettings{cfg.Seeds, cfg.App, cfg.Key, in.cluster.CAFile, idempotent})
	rig.Must(in.t, err)
	self, err := os.Executable()
	rig.Must(in.t, err)
	cmd := exec.Command(self)
	cmd.Env = []string{providerVariable + "=" + string(settings)}
	acks, err := cmd.StdinPipe()
	rig.Must(in.t, err)
	stdout, err := cmd.StdoutPipe()
	rig.Must(in.t, err)
	process := in.cluster.Spawn(cmd)
	watchdog := time.AfterFunc(rig.Timeout, process.Kill)
	defer watchdog.Stop()

	runs := gob.NewDecoder(stdout)
	recordRun := func() (payload []byte) {
		if err := runs.Decode(&payload); err != nil {
			in.t.Fatalf("the provider's process stopped: %v\n%s", err, &process.Stderr)
		}
		load.Ran(killedProvider, payload)
		return payload
	}
	// The first run shows that the provider has logged in. The last is a call that is not
	// acknowledged, so at least one call has run and has no answer.
	last := recordRun()
	streaming := load.HoldStream(killedProvider)
	for left := 200 + in.random.IntN(200); left > 0 || verify.IsStream(last) || !isClosed(streaming); left-- {
		_, err = acks.Write([]byte{1})
		rig.Must(in.t, err)
		last = recordRun()
	}
	load.Lap()
	process.Kill()
	in.settle(load)
	in.outcome.Gap = load.Lap().Gap
	report, err := load.Stop(rig.Context(in.t))
	rig.Must(in.t, err)
	in.outcome.Counts = report.Counts
	if problem := checkProviderKill(report, idempotent); problem != "" {
		in.t.Errorf("%s: %s: %+v\n%s", in.outcome.Fault, problem, report.Counts, formatFindings(report.Findings))
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// checkProviderKill describes what is wrong with the report of a load whose provider was
// killed, or returns "". Only that provider's calls may fail, with outcome_unknown, or
// run again if they are idempotent. Only its streams may fail, and never end cleanly. At
// least one call and one stream must have suffered.
func checkProviderKill(r verify.Report, idempotent bool) (problem string) {
	var calls, streams int
	for _, f := range r.Findings {
		if f.Stream && f.Provider == killedProvider {
			streams++
		} else if !f.Stream {
			calls++
		}
		switch {
		case f.Stream:
			if problem := checkEndedStream(f); problem != "" {
				return problem
			}
		case f.Kind == verify.Repeated && idempotent:
			if f.Provider != killedProvider {
				return "a call of a living provider ran twice"
			}
		case f.Kind != verify.Lost || idempotent:
			return "a call was " + string(f.Kind)
		case f.Code != client.ErrOutcomeUnknown:
			return "a call failed, and not with outcome_unknown"
		case f.Provider != 0 && f.Provider != killedProvider:
			return "a call of a living provider failed"
		}
	}
	if calls == 0 {
		return "the call that it was running neither failed nor ran again"
	}
	if streams == 0 {
		return "the stream that it had did not fail"
	}
	return ""
}

// checkEndedStream describes what is wrong with a finding about a stream, or returns "".
func checkEndedStream(f verify.Finding) (problem string) {
	switch {
	case f.Kind != verify.Lost:
		return "a stream was " + string(f.Kind)
	case f.Provider != 0 && f.Provider != killedProvider:
		return "a stream of a living provider failed"
	case f.Provider == 0 && f.Code == client.ErrNotFound:
		return "" // The held stream was opened again, at an instance that is gone.
	case f.Code != client.ErrOutcomeUnknown:
		return "a stream failed, and not with outcome_unknown"
	}
	return ""
}
