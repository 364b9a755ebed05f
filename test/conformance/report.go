//go:build linux

package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// An outcome is how a trial has ended.
type outcome string

const (
	passed      outcome = "passed"
	failed      outcome = "FAILED"
	unsupported outcome = "not supported"
	// notRun is for the trials that a failure of the cluster or the end of their driver has prevented, or left inconclusive.
	notRun outcome = "NOT RUN"
)

// A result is one cell of the report.
type result struct {
	outcome outcome
	// log explains a failure, or why a trial was inconclusive.
	log string
}

// report writes a table with a row for each check and a column for each driver. It returns
// whether all that is supported has passed, and each driver has passed something.
func report(w io.Writer, rows []row, drivers []*driver, results [][]result) bool {
	counts := map[outcome]int{}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "CHECK")
	for _, d := range drivers {
		fmt.Fprint(table, "\t", d.ready.Name)
	}
	for i, r := range rows {
		fmt.Fprint(table, "\n", r)
		for _, result := range results[i] {
			counts[result.outcome]++
			fmt.Fprint(table, "\t", result.outcome)
		}
	}
	fmt.Fprintln(table)
	_ = table.Flush() // the exit code still gives the verdict
	fmt.Fprintf(w, "\n%d passed, %d failed, %d not supported, %d not run\n", counts[passed], counts[failed], counts[unsupported], counts[notRun])
	ok := counts[failed]+counts[notRun] == 0
	for j, d := range drivers {
		if !slices.ContainsFunc(results, func(cells []result) bool { return cells[j].outcome != unsupported }) {
			fmt.Fprintf(w, "%s supports none of these checks, so nothing was checked for it\n", d.ready.Name)
			ok = false
		}
	}
	return ok
}
