//go:build linux

package main

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/test/rig"
)

var enabled = flag.Bool("conformance", false, "run the tests that start clusters. They need Node 22 or later, and the Java and Python clients built")

// ownDrivers has the command of each client of this repository, as run from its root.
var ownDrivers = []string{
	"go",
	"node client/js/test/driver.js",
	// These flags spare a JVM that lives for seconds most of its CPU time.
	"java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -jar client/java/conformance/target/driver.jar",
	"client/python/.venv/bin/python client/python/conformance/driver.py",
}

func TestMain(m *testing.M) { os.Exit(rig.Main(m.Run)) }

func skipUnlessEnabled(t *testing.T) {
	t.Helper()
	if !*enabled {
		t.Skip(`this test starts a cluster; run "make conformance"`)
	}
}

// runSuite runs the command, and returns all its output with each run of spaces made one.
func runSuite(t *testing.T, wantCode int, args ...string) string {
	t.Helper()
	var output rig.Output
	if code := run(args, &output, &output); code != wantCode {
		t.Errorf("%q exited with %d, want %d:\n%s", args, code, wantCode, &output)
	}
	return regexp.MustCompile(" +").ReplaceAllString(output.String(), " ")
}

func TestEveryClientOfThisRepositoryConforms(t *testing.T) {
	skipUnlessEnabled(t)
	t.Chdir("../..")
	if run(ownDrivers, t.Output(), t.Output()) != 0 {
		t.Fail()
	}
}

func TestTheReportHasEachOutcomeAndExplainsAFailure(t *testing.T) {
	skipUnlessEnabled(t)
	const crashes = `echo '{"event":"ready","name":"broken","transport":"tcp"}'; read command; echo out of order >&2`
	output := runSuite(t, 1, "-run", "^calls/envelope:caller|^posts/stored-once", "go", crashes)
	for _, want := range []string{
		"--- broken failed calls/envelope:caller", "the driver has exited", "out of order", "(broken):\n none",
		"calls/envelope:caller passed FAILED\n", "posts/stored-once:caller passed not supported\n", "2 passed, 1 failed, 1 not supported",
	} {
		if !strings.Contains(output, want) {
			t.Errorf("the report lacks %q:\n%s", want, output)
		}
	}
}

func TestAClusterThatDoesNotStartFailsTheRun(t *testing.T) {
	skipUnlessEnabled(t)
	if output := runSuite(t, 1, "-soe", filepath.Join(t.TempDir(), "missing"), "-run", "^calls/wait", "go"); !strings.Contains(output, "calls/wait:caller NOT RUN") {
		t.Errorf("the report must say that the check has not run:\n%s", output)
	}
}

func TestAWrongCommandLineIsExplained(t *testing.T) {
	for want, args := range map[string][]string{
		"Usage:":             {},
		"no check's name":    {"-run", "nothing", "go"},
		"missing closing":    {"-run", "(", "go"},
		"before the drivers": {"go", "-run", "calls"},
		"above 0":            {"-timeout", "0", "go"},
	} {
		if output := runSuite(t, 2, args...); !strings.Contains(output, want) {
			t.Errorf("%q must say %q:\n%s", args, want, output)
		}
	}
}

func TestADriverThatDoesNotStartProperlyIsExplained(t *testing.T) {
	for command, want := range map[string]string{
		"echo no such module >&2":             "no such module",
		"echo Hello":                          `the driver wrote "Hello"`,
		`echo '{"id":5}'`:                     "nothing waits for",
		`echo '{"event":"ready"}'; read line`: "needs a name",
		`echo '{"event":"ready","name":"x","transport":"tcp","features":["stream"]}'; read line`: `no feature "stream"`,
	} {
		var log strings.Builder
		if rig.RunStandalone(&log, func(t rig.T) { startDriver(t, command, rig.Timeout) }) || !strings.Contains(log.String(), want) {
			t.Errorf("%s must fail with %q:\n%s", command, want, &log)
		}
	}
}

func TestASilentDriverIsToldWhatIsExpected(t *testing.T) {
	var log strings.Builder
	if rig.RunStandalone(&log, func(t rig.T) { startDriver(t, "cat", time.Millisecond) }) || !strings.Contains(log.String(), "event ready in 1ms. A driver must flush") {
		t.Errorf("the start must fail with advice:\n%s", &log)
	}
}

func TestAnEchoedCommandIsNoReply(t *testing.T) {
	d := startDriver(t, `echo '{"event":"ready","name":"x","transport":"tcp"}'; cat`, rig.Timeout)
	_, reply := d.send(command{Op: "connect"})
	select {
	case <-reply:
		t.Error("the command passed as its own reply")
	case <-d.exited:
		if err := context.Cause(d.ctx); !strings.Contains(err.Error(), "a reply has no op") {
			t.Errorf("the driver ended with: %v", err)
		}
	}
}

func TestTheRunUnderLoadFindsEachKindOfFault(t *testing.T) {
	for runs, want := range map[string]string{"a a b": "a was repeated", "a": "b was lost", "b a": "b ran out of order", "a b c": "c was never sent"} {
		if err := compareRuns([]string{"a", "b"}, strings.Fields(runs), true); err == nil || err.Error() != want {
			t.Errorf("the runs %s gave %v, want %s", runs, err, want)
		}
	}
	if err := compareRuns([]string{"a", "b"}, []string{"b", "a"}, false); err != nil {
		t.Errorf("calls without a key have no order, but: %v", err)
	}
}
