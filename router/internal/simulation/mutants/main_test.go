package main

import "testing"

// Running the mutants takes many minutes, so this catches the edits that outdate one.
func TestEveryMutationAppliesToTheSource(t *testing.T) {
	t.Chdir("../../../..")
	dir := t.TempDir()
	for _, set := range ruleSets {
		for _, m := range set.mutations {
			if _, err := m.writeOverlay(dir); err != nil {
				t.Errorf("%s: %v", m.effect, err)
			}
		}
	}
}
