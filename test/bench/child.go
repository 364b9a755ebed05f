package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"runtime/pprof"
)

// jobVariable holds a child's job. This program is its own children.
const jobVariable = "BENCH_JOB"

type role string

const (
	roleServer   role = "server"
	roleProvider role = "provider"
	roleCaller   role = "caller"
	roleIdle     role = "idle"
	roleChurn    role = "churn"
)

// A job is what a child is to do.
type job struct {
	Role    role
	System  string
	Shape   shape
	At      endpoint
	TLS     tlsFiles
	Profile string // a file for the CPU profile of the measured time
}

// A reply is a line from a child. It sends one when it is ready, and one for
// each command: start and stop, around the measured time, and finish. It
// exits with an error on stderr if anything fails, and when its input ends.
type reply struct {
	At       endpoint `json:",omitzero"`
	Count    int64    `json:",omitzero"`
	Seconds  float64  `json:",omitzero"`
	P50, P99 float64  `json:",omitzero"` // microseconds
}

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

func (j job) run() error {
	l := newLoad(j)
	ready, err := j.begin(l)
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
			r, err = j.obey(command, l)
		}
	}
	return err
}

func (j job) begin(l *load) (r reply, err error) {
	switch j.Role {
	case roleServer:
		switch j.System {
		case sysNATS:
			r.At, err = serveNATS(j.TLS)
		case sysStream, sysStreamSync:
			r.At, err = j.At.Node.serve(j.System == sysStreamSync)
		default:
			r.At, err = serveRelay()
		}
	case roleProvider:
		for _, delay := range j.Shape.Delays {
			if _, err := l.system.provide(j, delay); err != nil {
				return r, err
			}
		}
	case roleCaller:
		err = l.startCallers()
	case roleIdle:
		err = l.connect(j.Shape.Idle)
	case roleChurn:
		l.startChurn()
	}
	return r, err
}

func (j job) obey(command string, l *load) (reply, error) {
	switch command {
	case "start":
		if j.Profile != "" {
			// The file is closed by the process's end.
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
