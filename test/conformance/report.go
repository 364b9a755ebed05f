//go:build linux

package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// An outcome is how a trial has ended.
type outcome string

const (
	passed      outcome = "passed"
	failed      outcome = "FAILED"
	unsupported outcome = "not supported"
	// notRun is for the trials that a failure of the cluster has prevented, or left inconclusive.
	notRun outcome = "NOT RUN"
)

// A result is one cell of the report.
type result struct {
	outcome outcome
	// log explains a failure, or why a trial was inconclusive.
	log string
}

// report writes the failures, and then a table with a row for each check and a column
// for each driver. It returns whether all that is supported has passed.
func report(w io.Writer, rows []row, drivers []*driver, results [][]result) bool {
	counts := map[outcome]int{}
	for i, r := range rows {
		for j, result := range results[i] {
			counts[result.outcome]++
			if result.log != "" {
				verb := "failed"
				if result.outcome == notRun {
					verb = "met an unplanned election in"
				}
				fmt.Fprintf(w, "--- %s %s %s\n    %s\n\n", drivers[j].ready.Name, verb, r, strings.ReplaceAll(strings.TrimSpace(result.log), "\n", "\n    "))
			}
		}
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "CHECK")
	for _, d := range drivers {
		fmt.Fprint(table, "\t", d.ready.Name)
	}
	for i, r := range rows {
		fmt.Fprint(table, "\n", r)
		for _, result := range results[i] {
			fmt.Fprint(table, "\t", result.outcome)
		}
	}
	fmt.Fprintln(table)
	_ = table.Flush() // the exit code still gives the verdict
	fmt.Fprintf(w, "\n%d passed, %d failed, %d not supported\n", counts[passed], counts[failed]+counts[notRun], counts[unsupported])
	return counts[failed]+counts[notRun] == 0
}
