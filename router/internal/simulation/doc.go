// Package simulation runs the real routing core, replicated state and client memory on
// a simulated network and clock. A seed fixes the settings, the calls and the
// faults of one schedule. See docs/simulation.md.
package simulation
