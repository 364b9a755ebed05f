package main

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
)

var headings = map[metric]string{
	rate:            "calls/s",
	megabytes:       "MB/s",
	serverMemory:    "server MiB",
	callerMemory:    "caller MiB",
	providerMemory:  "provider MiB",
	p50:             "p50 µs",
	p99:             "p99 µs",
	serverCPU:       "server CPU µs",
	callerCPU:       "caller CPU µs",
	providerCPU:     "provider CPU µs",
	idleMemory:      "KiB for each",
	idleCPU:         "server CPU, % of one core",
	earlyMemory:     "server MiB, second fifth",
	lateMemory:      "server MiB, last fifth",
	churnedSessions: "sessions that came and went",
}

func (res *results) markdown() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s; %s.\nSOE nodes: %d. Rounds: %d, of %g s each. CPU is per call.\n",
		res.Machine, res.Versions, res.Nodes, res.Rounds, res.Seconds)
	b.WriteString("A figure is the median of the rounds, and a ratio is taken within each round. With six rounds or more, the ± or the parentheses give the 95% confidence interval, and otherwise the range.\n")
	b.WriteString("A target is met or missed only if the whole interval is.\n")
	table(&b, "Calls", res.metricTable(rate, p50, p99, serverCPU, callerCPU, providerCPU))
	table(&b, "Bulk", res.metricTable(megabytes))
	table(&b, "Memory beside unread streams", res.metricTable(serverMemory, callerMemory, providerMemory))
	table(&b, "Idle connections and streams", res.metricTable(idleMemory, idleCPU))
	table(&b, "Targets", res.targetTable())
	table(&b, "Growth", res.growthTable())
	table(&b, fmt.Sprintf("Memory over %g s", res.Soak), res.metricTable(earlyMemory, lateMemory, churnedSessions))
	if len(res.Failures) > 0 {
		fmt.Fprintf(&b, "\n### Failed trials\n\n```\n%s\n```\n", strings.Join(res.Failures, "\n"))
	}
	return b.String()
}

// table writes a Markdown table whose heading is the first line. It writes
// nothing if there is no other line.
func table(b *strings.Builder, title string, lines [][]string) {
	if len(lines) < 2 {
		return
	}
	fmt.Fprintf(b, "\n### %s\n\n", title)
	for i, cells := range lines {
		fmt.Fprintf(b, "| %s |\n", strings.Join(cells, " | "))
		if i == 0 {
			fmt.Fprintf(b, "|%s\n", strings.Repeat("---|", len(cells)))
		}
	}
}

// metricTable has a column for each metric, and a line for each row that has the first.
func (res *results) metricTable(metrics ...metric) [][]string {
	lines := [][]string{{"Shape", "System"}}
	for _, m := range metrics {
		lines[0] = append(lines[0], headings[m])
	}
	var last string
	for _, r := range res.Rows {
		if _, ok := r.Summary[metrics[0]]; !ok {
			continue
		}
		cells := []string{r.Title, r.System}
		if r.Shape == last {
			cells[0] = ""
		}
		last = r.Shape
		for _, m := range metrics {
			cells = append(cells, r.cell(m))
		}
		lines = append(lines, cells)
	}
	return lines
}

// cell formats a metric's median, with half of its interval as a percentage.
func (r *row) cell(m metric) string {
	if _, ok := r.Summary[m]; !ok {
		return ""
	}
	e := estimateMedian(r.values(m))
	if len(r.Samples) == 1 || e.median == 0 {
		return formatNumber(e.median)
	}
	return fmt.Sprintf("%s ±%.0f%%", formatNumber(e.median), 50*(e.high-e.low)/e.median)
}

// targetTable says for each measured target whether it was met.
func (res *results) targetTable() [][]string {
	lines := [][]string{{"Shape", "Figure", "SOE", "Target", "Met"}}
	for _, t := range targets {
		soe, peer := res.find(t.shape, sysSOE), res.find(t.shape, cmp.Or(t.peer, sysNATS))
		if soe == nil || peer == nil && !t.absolute {
			continue
		}
		values, unit := soe.values(t.metric), ""
		if !t.absolute {
			values, unit = soe.ratios(t.metric, peer), " × "+cmp.Or(t.peer, "NATS")
		}
		if len(values) == 0 {
			continue
		}
		side := "at least"
		if t.atMost {
			side = "at most"
		}
		e := estimateMedian(values)
		lines = append(lines, []string{soe.Title, headings[t.metric], e.String() + unit, fmt.Sprintf("%s %g", side, math.Round(100*t.bound)/100), t.verdict(e)})
	}
	return lines
}

// verdict is yes or no only if the whole interval is on one side of the bound.
func (t target) verdict(e estimate) string {
	best, worst := e.high >= t.bound, e.low >= t.bound
	if t.atMost {
		best, worst = e.low <= t.bound, e.high <= t.bound
	}
	verdict := "**no**"
	switch {
	case worst:
		verdict = "yes"
	case best:
		verdict = "unclear"
	}
	if !e.confident {
		verdict += ", in few rounds"
	}
	return verdict
}

// growthTable compares the server's CPU time in each shape with that in its base shape.
func (res *results) growthTable() [][]string {
	lines := [][]string{{"Shape", "System", "server CPU µs at a tenth", "server CPU µs", "Ratio"}}
	for _, r := range res.Rows {
		base := res.find(r.Base, r.System)
		if base == nil {
			continue
		}
		if ratios := r.ratios(serverCPU, base); len(ratios) > 0 {
			lines = append(lines, []string{r.Title, r.System, base.cell(serverCPU), r.cell(serverCPU), estimateMedian(ratios).String()})
		}
	}
	return lines
}

// formatNumber keeps about three digits, which is more than the rounds agree on.
func formatNumber(v float64) string {
	switch {
	case v >= 100:
		step := math.Pow(10, math.Floor(math.Log10(v))-2)
		return formatThousands(math.Round(v/step) * step)
	case v >= 10:
		return strconv.FormatFloat(v, 'f', 1, 64)
	default:
		return strconv.FormatFloat(v, 'f', 2, 64)
	}
}

// formatThousands rounds v to an integer, with commas between the thousands.
func formatThousands(v float64) string {
	s := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}
