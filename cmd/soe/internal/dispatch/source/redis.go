package source

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/soe-router/soe/internal/wait"
)

const (
	// redisBlockTimeout is how long a read waits for new entries. It also bounds how
	// late a stop is noticed, because a blocked read cannot be interrupted.
	redisBlockTimeout = 500 * time.Millisecond
	// redisPollInterval is how often to check whether another member has finished its
	// entries.
	redisPollInterval = 50 * time.Millisecond
)

// silenceRedis turns off the library's global logger, which would repeat on standard
// error the errors that the library returns.
var silenceRedis = sync.OnceFunc(logging.Disable)

// A Stream names a Redis stream.
type Stream struct {
	Name string
	DB   int
	// Field holds the payload, and the other fields are headers. Without it the
	// payload is all fields as a JSON object.
	Field string
}

// A redisSource keeps the stream's order, which a consumer group alone does not. It
// returns entries only while they are the oldest that the group has pending. So the
// members take turns, and a dead member's entries are read first.
type redisSource struct {
	Options
	Broker
	stream Stream
	client *redis.Client
	// consumer is new for each run, so that two processes never share a name.
	consumer string
	joined   bool // the group is known to exist

	uncommitted []string // the IDs of the last Read's entries
	stopRenewal func()   // stops renewClaim, and waits for it
	unacked     []string // committed, but not yet acknowledged to Redis
}

// Redis returns a source that is a member of a consumer group. A new group starts at the
// oldest entry.
func Redis(ctx context.Context, b Broker, stream Stream, o Options) (Source, error) {
	silenceRedis()
	r := &redisSource{Options: o, Broker: b, stream: stream, consumer: "soe-" + rand.Text()[:12], stopRenewal: func() {}}
	options := &redis.Options{
		Addr: b.Addresses[0], Username: b.User, Password: b.Password, DB: stream.DB,
		Protocol: 2, ContextTimeoutEnabled: true, MaxRetries: -1, DialerRetries: 1,
	}
	if b.GetTLS != nil {
		options.Dialer = b.dialTLS
	}
	r.client = redis.NewClient(options)
	if err := r.join(ctx); err != nil {
		return nil, errors.Join(err, r.client.Close())
	}
	return r, nil
}

// join creates the group and the stream, unless they exist.
func (r *redisSource) join(ctx context.Context) error {
	err := r.client.XGroupCreateMkStream(ctx, r.stream.Name, r.Group, "0").Err()
	r.joined = err == nil || redis.HasErrorPrefix(err, "BUSYGROUP")
	if r.joined {
		return nil
	}
	return err
}

func (r *redisSource) String() string {
	return fmt.Sprintf("Redis %s at %s, group %s", r.stream.Name, r.Addresses[0], r.Group)
}

func (r *redisSource) Read(ctx context.Context) (Batch, error) {
	entries, err := r.next(ctx)
	if err != nil {
		r.joined = false // The server may have restarted without the group.
	}
	if err != nil || len(entries) == 0 {
		return Batch{}, err
	}
	records := make([]Record, len(entries))
	r.uncommitted = make([]string, len(entries))
	for i, entry := range entries {
		records[i], r.uncommitted[i] = r.record(entry), entry.ID
	}
	revoked := make(chan struct{})
	renewCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() { r.renewClaim(renewCtx, revoked) })
	r.stopRenewal = func() { stop(); renewer.Wait() }
	return Batch{records, revoked}, nil
}

// next returns the oldest entries that the group has not acknowledged. It returns none
// while a live member holds them.
func (r *redisSource) next(ctx context.Context) ([]redis.XMessage, error) {
	if !r.joined {
		if err := r.join(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.ack(ctx); err != nil {
		return nil, err
	}
	pending, err := r.pending(ctx, "", r.BatchSize)
	var entries []redis.XMessage
	switch {
	case err != nil:
	case len(pending) == 0:
		entries, err = r.readNew(ctx)
	case pending[0].Consumer == r.consumer || pending[0].Idle >= r.SessionTimeout:
		entries, err = r.claim(ctx, pending)
	default:
		wait.Sleep(ctx, redisPollInterval)
	}
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	// Another member may have got earlier entries meanwhile. These then stay
	// pending until it is their turn.
	oldest, err := r.pending(ctx, "", 1)
	if err != nil || len(oldest) == 0 || oldest[0].ID != entries[0].ID || oldest[0].Consumer != r.consumer {
		return nil, err
	}
	return entries, nil
}

// pending lists the oldest unacknowledged entries of one consumer, or of the whole group
// if consumer is empty.
func (r *redisSource) pending(ctx context.Context, consumer string, count int) ([]redis.XPendingExt, error) {
	return r.client.XPendingExt(ctx, &redis.XPendingExtArgs{
		Stream: r.stream.Name, Group: r.Group, Start: "-", End: "+", Count: int64(count), Consumer: consumer,
	}).Result()
}

// readNew waits briefly for entries that no member has read yet.
func (r *redisSource) readNew(ctx context.Context) ([]redis.XMessage, error) {
	streams, err := r.client.XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: r.Group, Consumer: r.consumer, Streams: []string{r.stream.Name, ">"}, Count: int64(r.BatchSize), Block: redisBlockTimeout,
	}).Result()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	} else if err != nil || len(streams) == 0 {
		return nil, err
	}
	return streams[0].Messages, nil
}

// claim takes over the first run of pending entries that have one owner. MinIdle leaves
// out any that another member has touched since they were listed.
func (r *redisSource) claim(ctx context.Context, pending []redis.XPendingExt) ([]redis.XMessage, error) {
	first := pending[0]
	args := &redis.XClaimArgs{Stream: r.stream.Name, Group: r.Group, Consumer: r.consumer, MinIdle: first.Idle}
	for _, p := range pending {
		if p.Consumer != first.Consumer || p.Idle < first.Idle {
			break
		}
		args.Messages = append(args.Messages, p.ID)
	}
	entries, err := r.client.XClaim(ctx, args).Result()
	if missing := len(args.Messages) - len(entries); err == nil && missing > 0 {
		r.Logger.Warn("pending entries were trimmed from the stream, or another dispatcher has taken them", "entries", missing, "from", first.ID)
	}
	if len(entries) > 0 && first.Consumer != r.consumer {
		r.Logger.Info("took pending entries over", "entries", len(entries), "consumer", first.Consumer)
	}
	return entries, err
}

// renewClaim keeps the uncommitted entries from looking abandoned during a pause. It
// closes revoked if another member has taken them all the same.
func (r *redisSource) renewClaim(ctx context.Context, revoked chan<- struct{}) {
	for wait.Sleep(ctx, r.SessionTimeout/5) {
		if owned, err := r.setIdle(ctx, 0); err == nil && owned == 0 {
			close(revoked)
			return
		}
	}
}

// setIdle sets how long this consumer's entries have been idle, and counts them.
func (r *redisSource) setIdle(ctx context.Context, idle time.Duration) (int, error) {
	owned, err := r.pending(ctx, r.consumer, r.BatchSize)
	if err != nil || len(owned) == 0 {
		return 0, err
	}
	command := []any{"XCLAIM", r.stream.Name, r.Group, r.consumer, 0}
	for _, p := range owned {
		command = append(command, p.ID)
	}
	return len(owned), r.client.Do(ctx, append(command, "IDLE", idle.Milliseconds(), "JUSTID")...).Err()
}

// record converts an entry as [Stream.Field] describes.
func (r *redisSource) record(entry redis.XMessage) Record {
	record := Record{ID: r.stream.Name + "/" + entry.ID, Origin: r.stream.Name, Partition: r.stream.Name}
	fields, allUTF8 := make(map[string]string, len(entry.Values)), true
	for name, value := range entry.Values {
		fields[name], _ = value.(string)
		allUTF8 = allUTF8 && utf8.ValidString(name) && utf8.ValidString(fields[name])
	}
	value, found := fields[r.stream.Field]
	switch {
	case r.stream.Field != "" && found:
		delete(fields, r.stream.Field)
		record.Value, record.Headers = []byte(value), fields
	case r.stream.Field != "":
		record.Headers, record.Problem = fields, fmt.Sprintf("the entry has no field %q", r.stream.Field)
	case !allUTF8:
		record.Headers, record.Problem = fields, "a field is not UTF-8, so the entry cannot become JSON"
	default:
		var object bytes.Buffer
		encoder := json.NewEncoder(&object)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(fields) // strings always encode
		record.Value = bytes.TrimSpace(object.Bytes())
	}
	return record
}

func (r *redisSource) Commit(ctx context.Context, done []bool) error {
	r.stopRenewal()
	for i, id := range r.uncommitted {
		if done[i] {
			r.unacked = append(r.unacked, id)
		}
	}
	return r.ack(ctx)
}

// ack acknowledges the committed entries. After a failure they stay in unacked and the
// next Read tries again, or they would be read a second time.
func (r *redisSource) ack(ctx context.Context) error {
	if len(r.unacked) == 0 {
		return nil
	}
	err := r.client.XAck(ctx, r.stream.Name, r.Group, r.unacked...).Err()
	if err == nil {
		r.unacked = nil
	}
	return err
}

// Close marks this consumer's pending entries as long idle, so that the next dispatcher
// takes them at once.
func (r *redisSource) Close(ctx context.Context) error {
	r.stopRenewal()
	err := r.ack(ctx)
	if err == nil {
		var owned int
		// Deleting a consumer would drop its pending entries.
		owned, err = r.setIdle(ctx, 24*time.Hour)
		if err == nil && owned == 0 {
			err = r.client.XGroupDelConsumer(ctx, r.stream.Name, r.Group, r.consumer).Err()
		}
	}
	if err != nil {
		r.Logger.Warn("cannot leave the group, which will notice by itself", "error", err)
	}
	return r.client.Close()
}
