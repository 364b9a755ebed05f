// Package simulation tests failover deterministically. It runs the real
// scheduler, replicated state and client call tables on a simulated network and
// clock. A seed fixes the settings, the calls and the faults of one schedule, so
// a failure can be replayed. See docs/internals/testing.md.
//
// All of it is test code. world_test.go runs a schedule, plan_test.go draws its
// settings, fault_test.go injects the faults, and check_test.go holds the
// guarantees that are checked.
package simulation
