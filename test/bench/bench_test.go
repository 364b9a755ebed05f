package main

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if job := os.Getenv(jobVariable); job != "" {
		os.Exit(childMain(job))
	}
	os.Exit(m.Run())
}

func runWith(t *testing.T, args ...string) (res results, out string, err error) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("the benchmark needs Linux")
	}
	out = t.TempDir()
	o, err := parseFlags(append(args, "-rounds", "1", "-duration", "500ms", "-out", out))
	if err != nil {
		t.Fatal(err)
	}
	err = run(t.Context(), o, io.Discard, t.Output())
	data, readErr := os.ReadFile(filepath.Join(out, "results.json"))
	if readErr != nil || json.Unmarshal(data, &res) != nil {
		t.Fatalf("no results: %v, after %v", readErr, err)
	}
	return res, out, err
}

func TestEverySystemIsMeasuredInRealProcesses(t *testing.T) {
	res, out, err := runWith(t, "-shapes", "latency")
	if err != nil {
		t.Fatal(err)
	}
	for _, system := range callSystems {
		for _, m := range []metric{rate, p50, p99, serverCPU, callerCPU, providerCPU} {
			if r := res.find("latency", system); r == nil || r.Summary[m].Median <= 0 {
				t.Errorf("%s has no %s", system, m)
			}
		}
	}
	chart, err := os.ReadFile(filepath.Join(out, "chart.svg"))
	var svg struct {
		Rects []struct{} `xml:"rect"`
	}
	if err != nil || xml.Unmarshal(chart, &svg) != nil || len(svg.Rects) != 1+len(callSystems) {
		t.Fatalf("the chart lacks a bar per system: %v\n%s", err, chart)
	}
}

func TestPostsAreMeasuredOnThreeNodesOfEachSystem(t *testing.T) {
	res, _, err := runWith(t, "-shapes", "post")
	if err != nil || len(res.Rows) != 3 || !strings.Contains(res.markdown(), "× "+sysStreamSync) {
		t.Fatalf("%v\n%s", err, res.markdown())
	}
}

func TestServerThatExitsFailsItsTrialAlone(t *testing.T) {
	res, _, err := runWith(t, "-shapes", "latency", "-systems", "soe,relay", "-soe", "false")
	if err == nil || len(res.Failures) != 1 || !strings.Contains(res.Failures[0], "the server ended") || res.find("latency", sysRelay) == nil {
		t.Fatalf("error %v, failures %q, %d rows", err, res.Failures, len(res.Rows))
	}
}

func TestAnswerToAnEarlierCallIsCaught(t *testing.T) {
	var first []byte
	op := checkedCall(16, func(payload []byte) ([]byte, error) {
		if first == nil {
			first = append(first, payload...)
		}
		return first, nil
	})
	if fresh, stale := op(), op(); fresh != nil || stale == nil {
		t.Fatalf("fresh: %v, stale: %v", fresh, stale)
	}
}

func TestAnUploadThatLosesAByteIsCaught(t *testing.T) {
	for lost := range int64(2) {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer ln.Close()
		go acceptAll(ln, func(nc net.Conn) {
			defer nc.Close()
			_, _ = io.CopyN(io.Discard, nc, lost)
			_ = sink(nc)
		})
		c, err := tunnel(nil).dial(job{Server: serverInfo{Callers: ln.Addr().String()}})
		if err != nil {
			t.Fatal(err)
		}
		u, _ := startUpload(c)
		if err := errors.Join(u.writeBlock(), u.finish(), c.close()); (err != nil) != (lost > 0) {
			t.Errorf("with %d bytes lost: %v", lost, err)
		}
	}
}

func TestReportPairsTheRoundsAndAdmitsAMissedTarget(t *testing.T) {
	var res results
	s := shape{Name: "throughput", Title: "busy"}
	// The machine's speed varies threefold, while the ratio within a round hardly does.
	for round, speed := range []float64{1, 3, 2, 1, 2, 3} {
		res.add(s, sysSOE, sample{Round: round, Values: map[metric]float64{rate: speed * (500_000 + 1000*float64(round)), serverCPU: 5}})
		res.add(s, sysNATS, sample{Round: round, Values: map[metric]float64{rate: speed * 100_000, serverCPU: 10}})
	}
	res.add(s, sysSOE, sample{Round: 6, Values: map[metric]float64{rate: 1e6, serverCPU: 1}}) // its peer's trial has failed
	for _, want := range []string{
		"| nats | 200,000 ±50% |",
		"| calls/s | 5.03 (5.00 to 5.05) × NATS | at least 4 | yes |",
		"| server CPU µs | 0.50 × NATS | at most 0.33 | **no** |",
	} {
		if got := res.markdown(); !strings.Contains(got, want) {
			t.Errorf("%q is not in\n%s", want, got)
		}
	}
}

// The ranks are those of the usual tables for the sign test.
func TestTheIntervalOfAMedianHasTheRanksOfTheSignTest(t *testing.T) {
	for n, want := range map[int]estimate{
		5:  {3, 1, 5, false},
		6:  {3.5, 1, 6, true},
		12: {6.5, 3, 10, true},
		20: {10.5, 6, 15, true},
	} {
		var values []float64
		for rank := n; rank > 0; rank-- {
			values = append(values, float64(rank))
		}
		if got := estimateMedian(values); got != want {
			t.Errorf("%d values: got %#v, want %#v", n, got, want)
		}
	}
}

func TestABoundWithinTheIntervalIsNeitherMetNorMissed(t *testing.T) {
	e := estimate{median: 2.1, low: 1.9, high: 2.2, confident: true}
	for _, atMost := range []bool{false, true} {
		if got := (target{bound: 2, atMost: atMost}).verdict(e); got != "unclear" {
			t.Errorf("at most %v: %s", atMost, got)
		}
	}
}

func TestUnknownNamesAreRefused(t *testing.T) {
	for _, args := range [][]string{{"-shapes", "fast"}, {"-systems", "kafka"}, {"-shapes", "keyed", "-systems", "nats"}, {"-rounds", "0"}, {"growth"}} {
		if _, err := parseFlags(args); err == nil {
			t.Errorf("%q was accepted", args)
		}
	}
}
