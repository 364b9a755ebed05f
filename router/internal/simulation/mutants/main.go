// Command mutants shows that the simulation can fail. It breaks one rule at a
// time, in a build overlay. For a failover rule it expects a call to run twice or out
// of order, and for a rule of streams or large calls a stream to be corrupted, to hang or to fail.
// Run it from the root of the repository, as "make mutants" does.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// A ruleSet is one list of rules in the docs.
type ruleSet struct {
	name       string
	mutations  []mutation
	simulation simulation
}

// A simulation is a test that runs seeded schedules.
type simulation struct {
	// search returns the arguments of go test that run so many schedules, and replay those that run one.
	search func(schedules int) []string
	replay func(seed string) []string
}

// ofCalls is the simulation of calls and streams, in which only these kinds of violation count.
func ofCalls(violations ...string) simulation {
	test := []string{"./router/internal/simulation", "-run", "Promise"}
	return simulation{
		search: func(schedules int) []string {
			return append(test, "-only", strings.Join(violations, ","), "-schedules", strconv.Itoa(schedules))
		},
		replay: func(seed string) []string { return append(test, "-seed", seed) },
	}
}

// ofMailboxes is the simulation of messages for endpoints.
func ofMailboxes() simulation {
	const slowdown = 20 // one of its schedules takes about as long as this many of the other's
	test := []string{"./router/internal/delivery", "-run", "AnySchedule"}
	return simulation{
		search: func(schedules int) []string { return append(test, "-seeds", strconv.Itoa(schedules/slowdown)) },
		replay: func(seed string) []string { return append(test, "-from", seed, "-seeds", "1") },
	}
}

var ruleSets = []ruleSet{
	{"failover", mutations, ofCalls("duplicate", "misorder")},
	{"expiry", expiryMutations, ofCalls("denied run")},
	{"stream", streamMutations, ofCalls("corrupt stream", "duplicate", "forbidden", "hang", "malformed frame", "needless failure", "overrun")},
	{"edge", edgeMutations, ofCalls("denied run", "duplicate", "hang", "misorder")},
	{"endpoint", endpointMutations, ofCalls("denied run", "duplicate", "hang", "misorder", "mix-up", "needless failure", "overrun")},
	{"large", largeMutations, ofCalls("corrupt stream", "hang", "leak", "mix-up", "needless failure")},
	{"steering", steeringMutations, ofCalls("duplicate", "hang", "misorder", "missteered")},
	{"mailbox", mailboxMutations, ofMailboxes()},
}

func main() {
	schedules := flag.Int("schedules", 50_000, "how many schedules a mutant may survive")
	rule := flag.Int("rule", 0, "break only this rule")
	only := flag.String("rules", "", "break only the rules of this set: failover, expiry, stream, edge, endpoint, large, steering or mailbox")
	flag.Parse()
	status := 0
	for _, set := range ruleSets {
		for _, m := range set.mutations {
			if *rule != 0 && *rule != m.rule || *only != "" && *only != set.name {
				continue
			}
			result, err := m.try(*schedules, set.simulation)
			if err != nil {
				result, status = "FAILED: "+err.Error(), 1
			}
			name := set.name
			if m.rule != 0 {
				name += " rule " + strconv.Itoa(m.rule)
			}
			fmt.Printf("%s: %s\n\t%s\n", name, m.effect, result)
		}
	}
	os.Exit(status)
}

var finding = regexp.MustCompile(`schedule (\d+): .*`)

// try returns the first violation that the simulation found in the mutant.
func (m mutation) try(schedules int, sim simulation) (string, error) {
	dir, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	overlay, err := m.writeOverlay(dir)
	if err != nil {
		return "", err
	}
	out, err := goTest(append([]string{"-overlay", overlay}, sim.search(schedules)...))
	if found := finding.FindStringSubmatch(out); found != nil {
		if _, err := goTest(sim.replay(found[1])); err != nil {
			return "", fmt.Errorf("seed %s fails without the mutation too: %w", found[1], err)
		}
		return found[0], nil
	}
	if err == nil {
		return "", fmt.Errorf("it survived go test %s", strings.Join(sim.search(schedules), " "))
	}
	return "", fmt.Errorf("go test failed without a violation that counts: %w\n%s", err, out)
}

// goTest runs go test, and returns its output.
func goTest(args []string) (string, error) {
	args = append([]string{"test", "-vet=off", "-count=1"}, args...)
	out, err := exec.CommandContext(context.Background(), "go", args...).CombinedOutput()
	return string(out), err
}

// writeOverlay writes the mutated source to dir, and returns the path of an overlay that uses it.
func (m mutation) writeOverlay(dir string) (string, error) {
	source, err := os.ReadFile(m.file)
	if err != nil {
		return "", err
	}
	if n := strings.Count(string(source), m.old); n != 1 {
		return "", fmt.Errorf("the mutation no longer applies: %s has %q %d times", m.file, m.old, n)
	}
	mutant, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	spec, err := json.Marshal(map[string]map[string]string{"Replace": {m.file: mutant}})
	return overlay, errors.Join(err,
		os.WriteFile(mutant, []byte(strings.Replace(string(source), m.old, m.new, 1)), 0o600),
		os.WriteFile(overlay, spec, 0o600))
}
