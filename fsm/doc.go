// Package fsm is the state that a cluster replicates: apps and their services,
// bans, login sessions, endpoints and their presence, a record of admin changes, and
// the mailboxes.
//
// The state is deterministic. It has no clock, network or randomness, so nodes
// that apply the same commands hold the same state.
//
// # Changing it
//
// The leader turns a [Command] into bytes with [Encode] and commits them. Every
// node then passes them to [State.Apply]. A command is checked in full before
// it changes anything, so a refusal, which is an [*Error], leaves no trace.
// A new command, or new behavior of an old one, belongs to a [Level].
//
// # Reading it
//
// [State.Snapshot] returns the state at one index. That takes no lock and copies
// nothing, and a [Snapshot] never changes, so a reader may scan it for as long
// as it likes without delaying a commit. [State.Subscribe] returns a [Feed] of
// every later [Change], in order. No code of a reader ever runs inside Apply.
//
// The records that a snapshot, change or result refers to are shared, and must
// not be modified.
//
// The mailboxes are too large for a snapshot. They have their own package,
// [mailbox], and are reached through [State.Mail].
package fsm
