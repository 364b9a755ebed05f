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

// A ruleSet is one numbered list of rules in the docs.
type ruleSet struct {
	name      string
	mutations []mutation
	// violations are the kinds that count as catching one of its mutants.
	violations []string
}

var ruleSets = []ruleSet{
	{"failover", mutations, []string{"duplicate", "misorder"}},
	{"stream", streamMutations, []string{"corrupt stream", "duplicate", "forbidden", "hang", "malformed frame", "needless failure", "overrun"}},
	{"edge", edgeMutations, []string{"denied run", "duplicate", "hang", "misorder"}},
	{"endpoint", endpointMutations, []string{"denied run", "duplicate", "hang", "misorder", "mix-up", "needless failure", "overrun"}},
	{"large", largeMutations, []string{"corrupt stream", "hang", "leak", "mix-up", "needless failure"}},
}

func main() {
	schedules := flag.Int("schedules", 50_000, "how many schedules a mutant may survive")
	rule := flag.Int("rule", 0, "break only this rule")
	only := flag.String("rules", "", "break only the rules of this set: failover, stream, edge, endpoint or large")
	flag.Parse()
	status := 0
	for _, set := range ruleSets {
		for _, m := range set.mutations {
			if *rule != 0 && *rule != m.rule || *only != "" && *only != set.name {
				continue
			}
			result, err := m.try(*schedules, strings.Join(set.violations, ","))
			if err != nil {
				result, status = "FAILED: "+err.Error(), 1
			}
			fmt.Printf("%s rule %d: %s\n\t%s\n", set.name, m.rule, m.effect, result)
		}
	}
	os.Exit(status)
}

var finding = regexp.MustCompile(`schedule (\d+): .*`)

// try returns the first of those kinds of violation that the simulation found in the mutant.
func (m mutation) try(schedules int, violations string) (string, error) {
	dir, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	overlay, err := m.writeOverlay(dir)
	if err != nil {
		return "", err
	}
	out, err := simulate("-overlay", overlay, "-only", violations, "-schedules", strconv.Itoa(schedules))
	if found := finding.FindStringSubmatch(out); found != nil {
		if _, err := simulate("-seed", found[1]); err != nil {
			return "", fmt.Errorf("seed %s fails without the mutation too: %w", found[1], err)
		}
		return found[0], nil
	}
	if err == nil {
		return "", fmt.Errorf("it survived %d schedules", schedules)
	}
	return "", fmt.Errorf("go test found none of %s: %w\n%s", violations, err, out)
}

// simulate runs the simulation with go test, and returns its output.
func simulate(flags ...string) (string, error) {
	args := append([]string{"test", "./router/internal/simulation", "-vet=off", "-count=1", "-run", "Promise"}, flags...)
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
