// Package mailbox is the replicated state of mailboxes: the stored messages,
// which of them are leased for delivery, and which posts have been seen before.
// It is part of the state of package fsm, which applies its commands.
//
// Each app has one mailbox. A mailbox has a queue for each service, and one for
// the parked messages, which have failed or expired. A queue numbers its
// messages in the order added.
//
// Each endpoint of the app has such queues too, with limits of its own, inside the
// app's mailbox. They are views through an index in the storage (endpoints.go), so an
// endpoint whose messages only wait takes no memory.
//
// A mailbox can have a parked message hold back the later ones with its key (hold.go).
//
// # Commands
//
// A command is a sequence of posts, operations and changes of limits, built with
// [Post.Append], [Op.Append] and [Limits.Append]. [State.Apply] runs one. It is
// deterministic, so nodes that apply the same log hold the same mailboxes. The
// leader decides what to deliver, retry or park, and commits each decision as an [Op].
//
// # Storage
//
// [New] returns a state that lives in memory. [Open] returns one that keeps its
// messages in a [Storage], so that a backlog can be larger than memory. Changes
// gather in memory and are written in the background, together with the index
// of the last log entry that they cover. The Raft log has the rest. The storage
// may therefore be ahead of the node's snapshot, so Apply skips the commands up
// to the stored index when the log is replayed.
//
// [State.Export] and [State.Import] carry the whole state in snapshots and backups.
package mailbox
