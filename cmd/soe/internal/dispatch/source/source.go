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

// A Source hands out one batch at a time. Only String is for concurrent use.
type Source interface {
	// Read returns the next records, in order. It may return none when all is
	// well, and returns ErrEnd at the end. After another error it can be tried again.
	Read(ctx context.Context) (Batch, error)
	// Commit follows each Read that had records, and says which of them are safe
	// elsewhere. The others are read again, here or by another dispatcher.
	Commit(ctx context.Context, done []bool) error
	Close(ctx context.Context) error
	// String describes the source, without secrets.
	String() string
}

// ErrEnd says that all has been read. It is not io.EOF, which is a broker that hung up.
var ErrEnd = errors.New("the end of the source")

// A Batch may be held for any length of time, unless it is recalled.
type Batch struct {
	Records []Record
	// Recalled asks for Commit within seconds, because the queue is giving
	// the work to someone else.
	Recalled <-chan struct{}
}

// A Record is one message of a queue.
type Record struct {
	// ID is its place in the queue, and the same each time it is read.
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

// Options are what all sources take.
type Options struct {
	// Batch is the most records that one Read returns.
	Batch int
	// MaxValue is the longest line that is kept whole.
	MaxValue int
	Logger   *slog.Logger
}

// A Broker says how to reach a queue, and how to share it.
type Broker struct {
	Addresses      []string
	User, Password string
	TLS            *tls.Config
	// Group names the dispatchers that share the work and its progress.
	Group string
	// Takeover is how long one of them may be silent before it loses its work.
	Takeover time.Duration
}

// batchBytes ends a batch early, where the queue lets a reader choose.
const batchBytes = 8 << 20

// leading counts the records before the first that is not done.
func leading(done []bool) int {
	if i := slices.Index(done, false); i >= 0 {
		return i
	}
	return len(done)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
