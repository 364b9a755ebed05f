//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/test/rig"
)

const javascriptClient = "../../client/js"

// A mutation weakens one rule in a copy of the JavaScript client, which needs no compiler.
type mutation struct {
	effect string
	// row must fail, with finding in its message.
	row, finding string
	// The text old, which file has once, becomes new.
	file, old, new string
}

// apply returns the weakened source of the mutation's file, and the row that must notice.
func (m mutation) apply(t *testing.T) (string, row) {
	t.Helper()
	source, err := os.ReadFile(filepath.Join(javascriptClient, "src", m.file))
	rig.Must(t, err)
	if n := strings.Count(string(source), m.old); n != 1 {
		t.Fatalf("the mutation no longer applies: %s has %q %d times", m.file, m.old, n)
	}
	rows := selectRows(regexp.MustCompile("^" + m.row + "$"))
	if len(rows) != 1 {
		t.Fatalf("there is no row %s", m.row)
	}
	return strings.Replace(string(source), m.old, m.new, 1), rows[0]
}

func TestEveryMutationStillApplies(t *testing.T) {
	for _, m := range mutations {
		t.Run(m.effect, func(t *testing.T) { m.apply(t) })
	}
}

// chooser takes the place of the client's index.js. It logs each client in with the mutant that its app's name starts with.
const chooser = `
export { endpointKey, SoeError } from "./original.js";
export const connect = async (config) => (await import("../" + /mutant\d+/.exec(config.app) + "/index.js")).connect(config);
`

// startMutants starts one driver for all the mutants, since starting Node costs far more than a check.
func startMutants(t *testing.T) *driver {
	dir := t.TempDir()
	write := func(name, text string) { rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	copyFolder := func(to, from string) {
		rig.Must(t, os.CopyFS(filepath.Join(dir, to), os.DirFS(filepath.Join(javascriptClient, from))))
	}
	copyFolder("src", "src")
	copyFolder("test", "test")
	rig.Must(t, os.Rename(filepath.Join(dir, "src/index.js"), filepath.Join(dir, "src/original.js")))
	write("src/index.js", chooser)
	write("package.json", `{"type":"module"}`)
	for i, m := range mutations {
		folder := fmt.Sprint("mutant", i)
		source, _ := m.apply(t)
		copyFolder(folder, "src")
		write(filepath.Join(folder, m.file), source)
		// The driver and all the copies must have one class SoeError.
		write(filepath.Join(folder, "errors.js"), `export * from "../src/errors.js";`)
	}
	return startDriver(t, "exec node '"+filepath.Join(dir, "test/driver.js")+"'", rig.Timeout)
}

func TestAClientWithOneRuleWeakenedFailsThatRulesCheck(t *testing.T) {
	skipUnlessEnabled(t)
	shared := newSuite(t, "", 0, nil)
	steady, mutants := shared.startCluster(1), startMutants(t)
	var running sync.WaitGroup
	for i, m := range mutations {
		_, row := m.apply(t)
		// Only the wait that is expected to be in vain is short, so a busy machine cannot fail an earlier one.
		s := *shared
		s.timeout = func(what string) time.Duration {
			if m.finding == "waiting for "+what {
				return 3 * time.Second
			}
			return rig.Timeout
		}
		running.Go(func() {
			got := s.try(steady, job{row: row, subject: mutants}, func(t *trial) { t.appPrefix = fmt.Sprint("mutant", i, "-") })
			first, _, _ := strings.Cut(got.log, "\n")
			if got.outcome != failed || !strings.Contains(first, m.finding) {
				t.Errorf("if %s, %s must fail with %q, and has %s:\n%s", m.effect, row, m.finding, got.outcome, got.log)
				return
			}
			t.Logf("if %s, %s fails", m.effect, row)
		})
	}
	running.Wait()
}
