// Command mutants shows that the simulation can fail. It breaks one failover
// rule at a time, in a build overlay, and expects a call to run twice or out of
// order. Run it from the root of the repository, as "make mutants" does.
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

func main() {
	schedules := flag.Int("schedules", 50_000, "how many schedules a mutant may survive")
	rule := flag.Int("rule", 0, "break only this rule")
	flag.Parse()
	status := 0
	for _, m := range mutations {
		if *rule != 0 && *rule != m.rule {
			continue
		}
		result, err := m.try(*schedules)
		if err != nil {
			result, status = "FAILED: "+err.Error(), 1
		}
		fmt.Printf("rule %d: %s\n\t%s\n", m.rule, m.effect, result)
	}
	os.Exit(status)
}

var finding = regexp.MustCompile(`schedule (\d+): (duplicate|misorder): .*`)

// try returns what the simulation found in the mutant.
func (m mutation) try(schedules int) (string, error) {
	dir, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	overlay, err := m.writeOverlay(dir)
	if err != nil {
		return "", err
	}
	out, err := simulate("-overlay", overlay, "-only", "duplicate,misorder", "-schedules", strconv.Itoa(schedules))
	if found := finding.FindStringSubmatch(out); found != nil {
		if _, err := simulate("-seed", found[1]); err != nil {
			return "", fmt.Errorf("seed %s fails without the mutation too: %w", found[1], err)
		}
		return found[0], nil
	}
	if err == nil {
		return "", fmt.Errorf("it survived %d schedules", schedules)
	}
	return "", fmt.Errorf("go test found no duplicate or misorder: %w\n%s", err, out)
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
