package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// A metric is a measured figure. Its name, which ends in its unit, is its key in the JSON.
type metric string

const (
	rate            metric = "calls_per_s"
	megabytes       metric = "mb_per_s"
	serverMemory    metric = "server_mib"
	callerMemory    metric = "caller_mib"
	providerMemory  metric = "provider_mib"
	p50             metric = "p50_us"
	p99             metric = "p99_us"
	serverCPU       metric = "server_cpu_us"
	callerCPU       metric = "caller_cpu_us"
	providerCPU     metric = "provider_cpu_us"
	idleMemory      metric = "connection_kib"
	idleCPU         metric = "idle_cpu_percent"
	earlyMemory     metric = "early_mib"
	lateMemory      metric = "late_mib"
	churnedSessions metric = "sessions"
)

// A sample is what one trial measured.
type sample struct {
	Round    int                `json:"round"`
	Values   map[metric]float64 `json:"values"`
	Resident map[role][]float64 `json:"resident_mib,omitempty"` // at even steps through a soak
}

func (s sample) String() string {
	var parts []string
	for _, m := range slices.Sorted(maps.Keys(s.Values)) {
		parts = append(parts, fmt.Sprintf("%s=%s", m, formatNumber(s.Values[m])))
	}
	return strings.Join(parts, " ")
}

// A summary is one metric over the rounds.
type summary struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func summarize(values []float64) summary {
	v := slices.Sorted(slices.Values(values))
	return summary{Median: (v[(len(v)-1)/2] + v[len(v)/2]) / 2, Min: v[0], Max: v[len(v)-1]}
}

// A row is one shape on one system.
type row struct {
	Shape   string             `json:"shape"`
	Title   string             `json:"title"`
	System  string             `json:"system"`
	Base    string             `json:"base,omitempty"`
	Summary map[metric]summary `json:"summary"`
	Samples []sample           `json:"samples"`
}

// results is everything that a run measured, as written to results.json.
type results struct {
	Machine  string   `json:"machine"`
	Versions string   `json:"versions"`
	Rounds   int      `json:"rounds"`
	Seconds  float64  `json:"seconds"`
	Soak     float64  `json:"soak_seconds"`
	Nodes    int      `json:"nodes"`
	Rows     []*row   `json:"rows"`
	Failures []string `json:"failures,omitempty"`
}

func newResults(o options) *results {
	return &results{Machine: machine(), Versions: versions(), Rounds: o.rounds, Seconds: o.duration.Seconds(), Soak: o.soak.Seconds(), Nodes: o.nodes}
}

// add records one trial's sample, and updates the summary of its row.
func (res *results) add(s shape, system string, measured sample) {
	r := res.find(s.Name, system)
	if r == nil {
		r = &row{Shape: s.Name, Title: s.Title, System: system, Base: s.Base, Summary: map[metric]summary{}}
		res.Rows = append(res.Rows, r)
	}
	r.Samples = append(r.Samples, measured)
	for m := range measured.Values {
		r.Summary[m] = summarize(r.values(m))
	}
}

func (res *results) find(shape, system string) *row {
	for _, r := range res.Rows {
		if r.Shape == shape && r.System == system {
			return r
		}
	}
	return nil
}

// machine describes the hardware and the system.
func machine() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	_, rest, _ := strings.Cut(string(info), "model name")
	model, _, _ := strings.Cut(rest, "\n")
	model = cmp.Or(strings.Trim(model, "\t :"), "unknown model")
	return fmt.Sprintf("%d CPUs (%s), %s/%s", runtime.NumCPU(), model, runtime.GOOS, runtime.GOARCH)
}

// versions lists the versions of Go and NATS.
func versions() string {
	parts := []string{runtime.Version()}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if name, ok := strings.CutPrefix(dep.Path, "github.com/nats-io/nats"); ok {
				parts = append(parts, "nats"+strings.TrimSuffix(name, "/v2")+" "+dep.Version)
			}
		}
	}
	return strings.Join(parts, ", ")
}
