package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"runtime/pprof"
)

// jobVariable is the environment variable that holds a child process's job, as
// JSON. The children run this same program, except for the clients in another language.
const jobVariable = "BENCH_JOB"

// A role is the part that a process has in a trial.
type role string

const (
	roleServer   role = "server"
	roleProvider role = "provider"
	roleCaller   role = "caller"
	roleLink     role = "link"  // stands between the caller and the server
	roleIdle     role = "idle"  // holds connections that make no calls
	roleChurn    role = "churn" // keeps connecting and disconnecting
)

// A job is what a child is to do.
type job struct {
	Role    role
	System  string
	Shape   shape
	Server  serverInfo
	TLS     tlsFiles
	Profile string // a file for the CPU profile of the measured time
}

// A reply is one line of a child's output. The child sends one when it is ready,
// and one for each command. The commands are start and stop, around the measured
// time, and finish.
type reply struct {
	Server   serverInfo `json:",omitzero"`
	Count    int64      `json:",omitzero"`
	Seconds  float64    `json:",omitzero"`
	P50, P99 float64    `json:",omitzero"` // microseconds
}

// childMain runs a job and returns the exit code. An error goes to stderr.
func childMain(encoded string) int {
	var j job
	err := json.Unmarshal([]byte(encoded), &j)
	if err == nil {
		err = j.run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// run sets up the job, and then executes commands until stdin ends or the load
// fails.
func (j job) run() error {
	l := newLoad(j)
	ready, err := j.setUp(l)
	if err != nil {
		return err
	}
	commands := make(chan string)
	go func() {
		defer close(commands)
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			commands <- lines.Text()
		}
	}()
	replies := json.NewEncoder(os.Stdout)
	for r := ready; err == nil; {
		if err := replies.Encode(r); err != nil {
			return err
		}
		select {
		case err = <-l.failed:
		case command, ok := <-commands:
			if !ok {
				return nil
			}
			r, err = j.execute(command, l)
		}
	}
	return err
}

// setUp starts what the role calls for, and returns the reply that says it is ready.
func (j job) setUp(l *load) (r reply, err error) {
	switch j.Role {
	case roleServer:
		switch j.System {
		case sysNATS:
			r.Server, err = serveNATS(j.TLS)
		case sysStream, sysStreamSync:
			r.Server, err = j.Server.Node.serve(j.System == sysStreamSync)
		case sysProxy:
			err = serveProxy(j)
		default:
			r.Server, err = serveRelay()
		}
	case roleLink:
		r.Server = j.Server
		r.Server.Callers, err = j.Shape.Link.serve(j.Server.Callers)
	case roleProvider:
		for _, delay := range j.Shape.Delays {
			if _, err := l.system.provide(j, delay); err != nil {
				return r, err
			}
		}
	case roleCaller:
		err = l.startCallers()
	case roleIdle:
		err = l.startIdle()
	case roleChurn:
		l.startChurn()
	}
	return r, err
}

func (j job) execute(command string, l *load) (reply, error) {
	switch command {
	case "start":
		if j.Profile != "" {
			// The file stays open until the process exits.
			f, err := os.Create(j.Profile)
			if err != nil {
				return reply{}, err
			}
			if err := pprof.StartCPUProfile(f); err != nil {
				return reply{}, err
			}
		}
		l.startMeasuring()
		return reply{}, nil
	case "stop":
		return l.stopMeasuring(), nil
	case "finish":
		pprof.StopCPUProfile()
		return reply{}, l.finish()
	}
	return reply{}, fmt.Errorf("unknown command %q", command)
}
