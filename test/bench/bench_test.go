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

func TestReportGivesMediansAndAdmitsAMissedTarget(t *testing.T) {
	var res results
	s := shape{Name: "throughput", Title: "busy"}
	for _, calls := range []float64{150_000, 210_000, 200_000} {
		res.add(s, sysSOE, sample{Values: map[metric]float64{rate: calls, serverCPU: 5}})
		res.add(s, sysNATS, sample{Values: map[metric]float64{rate: 80_000, serverCPU: 10}})
	}
	for _, want := range []string{
		"| busy | soe | 200,000 ±15% |",
		"| calls/s | 2.50 × NATS | at least 2 | yes |",
		"| server CPU µs | 0.50 × NATS | at most 0.33 | **no** |",
	} {
		if got := res.markdown(); !strings.Contains(got, want) {
			t.Errorf("%q is not in\n%s", want, got)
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
