// Package delivery is the leader's work for mailboxes. A [Writer] commits posts,
// and what becomes of them, to the Raft log. A [Deliverer] reads the stored
// messages, hands them to the scheduler as calls, and decides when to retry or
// park one.
//
// A message goes through these steps:
//
//  1. The deliverer scans it, and puts it in the queue of its key (queue.go).
//  2. It commits a lease, which gives the message a slot (lease.go).
//  3. Once the message is the first of its key, it is sent (send.go).
//  4. The answer leads to a commit that removes the message, renews its lease
//     for a retry, or parks it (answer.go).
//
// A message that waits for too long is parked too (expiry.go). The messages that
// a provider had when it died are tried one at a time (isolation.go). A parked
// message can hold back the later ones with its key (hold.go).
//
// An endpoint's messages take the same steps, but its queue exists here only while it
// is online (endpoints.go). A sweep finds those that are due for their fallback, or too
// old, without it (sweep.go). bounds.go has the limits of both kinds of queue.
//
// Nothing here outlives a term. A message is sent only under a committed lease,
// which fixes its Caller, Slot and MessageId. The next leader sends every leased
// message again with RETRY, and a provider that has already run it answers from
// its deduplication cache.
package delivery
