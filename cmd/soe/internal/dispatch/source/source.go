// Package source reads queues for the dispatcher: Kafka, Redis Streams, and
// JSON Lines from a file or a pipe. It knows nothing of SOE.
package source

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"slices"
	"time"
)

// A Source hands out records in batches. A record is *held* from when it is read until it
// is committed or released. Only String is safe for concurrent use.
type Source interface {
	// Read returns the records that follow those that are held, in order. It waits for
	// them about as long as maxWait at most, and an empty batch is not an error. It
	// returns ErrEnd when the source is exhausted, and ErrNotJSONLines when it cannot be
	// read at all. After any other error, Read may be called again.
	Read(ctx context.Context, maxWait time.Duration) (Batch, error)
	// Commit saves as much progress as the queue can record. done has an entry for each
	// held record, oldest first, and says whether it is stored elsewhere. The first
	// [DonePrefix] records are then no longer held, even if Commit fails.
	Commit(ctx context.Context, done []bool) error
	// Release gives the held records back. Those whose commit the queue has not recorded
	// are read again, here or by another dispatcher.
	Release(ctx context.Context)
	// Close releases the source, and any records that were not committed.
	Close(ctx context.Context) error
	// String describes the source, without secrets.
	String() string
}

// ErrEnd means that the source has no more records. It is distinct from io.EOF, which a
// broker's client returns when the broker hangs up.
var ErrEnd = errors.New("the end of the source")

// ErrNotJSONLines means that a file or a pipe holds JSON, but not one value on each line.
var ErrNotJSONLines = errors.New("each message must be on one line")

// A Batch is the result of one Read. It may be held for any length of time, unless it is
// revoked.
type Batch struct {
	Records []Record
	// Revoked, if set, becomes ready when the queue is giving the held records to another
	// dispatcher. They must then be committed or released within seconds. It stays the
	// same channel for as long as any record is held.
	Revoked <-chan struct{}
}

// A Record is one message of a queue.
type Record struct {
	// ID is the record's place in the queue. It is the same each time the record is
	// read.
	ID string
	// Origin is its topic, stream or file, and Partition the part of that within
	// which records have an order.
	Origin, Partition string
	Key               string
	Headers           map[string]string
	Value             []byte
	// Problem, if set, is why the record is invalid.
	Problem string
}

// Options are the settings that all sources share.
type Options struct {
	// BatchSize is the most records that one Read returns.
	BatchSize int
	// MaxValue is the longest line that is kept whole.
	MaxValue int
	// JSON means that each line should be one JSON value.
	JSON   bool
	Logger *slog.Logger
}

// A Broker says how to reach a queue, and how to share it.
type Broker struct {
	Addresses      []string
	User, Password string
	// GetTLS gives each new connection its configuration. It is nil without TLS.
	GetTLS func() *tls.Config
	// Group names the dispatchers that share the work and its progress.
	Group string
	// SessionTimeout is how long one of them may be silent before the others take over
	// its work.
	SessionTimeout time.Duration
}

// maxBatchBytes ends a batch early, for the sources that let a reader limit its bytes.
const maxBatchBytes = 8 << 20

// DonePrefix counts the records before the first that is not done.
func DonePrefix(done []bool) int {
	if i := slices.Index(done, false); i >= 0 {
		return i
	}
	return len(done)
}
