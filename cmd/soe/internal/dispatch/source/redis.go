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
)

const (
	// redisBlock also bounds how late a stop is noticed: a blocked read cannot be interrupted.
	redisBlock = 500 * time.Millisecond
	redisTurn  = 50 * time.Millisecond
)

// The library's one logger would repeat, on standard error, the errors that it returns.
var silenceRedis = sync.OnceFunc(logging.Disable)

// A Stream names a Redis stream.
type Stream struct {
	Name string
	DB   int
	// Field holds the payload, and the other fields are headers. Without it the
	// payload is all fields as a JSON object.
	Field string
}

// redisStream keeps the stream's order, which a consumer group alone does not:
// it hands out entries only while they are the oldest that the group has
// pending. So the members take turns, and a dead one's entries come first.
type redisStream struct {
	Options
	Broker
	stream Stream
	client *redis.Client
	// consumer is new for each run, so that two processes never share a name.
	consumer string
	grouped  bool

	held    []string
	release func() // stops keepClaim
	unacked []string
}

// Redis joins a consumer group. A new group starts at the oldest entry.
func Redis(ctx context.Context, b Broker, stream Stream, o Options) (Source, error) {
	silenceRedis()
	r := &redisStream{Options: o, Broker: b, stream: stream, consumer: "soe-" + rand.Text()[:12], release: func() {}}
	r.client = redis.NewClient(&redis.Options{
		Addr: b.Addresses[0], Username: b.User, Password: b.Password, DB: stream.DB, TLSConfig: b.TLS,
		Protocol: 2, ContextTimeoutEnabled: true, MaxRetries: -1, DialerRetries: 1,
	})
	if err := r.join(ctx); err != nil {
		return nil, errors.Join(err, r.client.Close())
	}
	return r, nil
}

func (r *redisStream) join(ctx context.Context) error {
	err := r.client.XGroupCreateMkStream(ctx, r.stream.Name, r.Group, "0").Err()
	if r.grouped = err == nil || redis.HasErrorPrefix(err, "BUSYGROUP"); r.grouped {
		return nil
	}
	return err
}

func (r *redisStream) String() string {
	return fmt.Sprintf("Redis %s at %s, group %s", r.stream.Name, r.Addresses[0], r.Group)
}

func (r *redisStream) Read(ctx context.Context) (Batch, error) {
	entries, err := r.next(ctx)
	if err != nil {
		r.grouped = false // the server may have come back empty
	}
	if err != nil || len(entries) == 0 {
		return Batch{}, err
	}
	records := make([]Record, len(entries))
	r.held = make([]string, len(entries))
	for i, entry := range entries {
		records[i], r.held[i] = r.record(entry), entry.ID
	}
	recalled := make(chan struct{})
	holding, stop := context.WithCancel(context.WithoutCancel(ctx))
	var keeper sync.WaitGroup
	keeper.Go(func() { r.keepClaim(holding, recalled) })
	r.release = func() { stop(); keeper.Wait() }
	return Batch{records, recalled}, nil
}

func (r *redisStream) next(ctx context.Context) ([]redis.XMessage, error) {
	if !r.grouped {
		if err := r.join(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.ack(ctx); err != nil {
		return nil, err
	}
	pending, err := r.pending(ctx, "", r.Batch)
	var entries []redis.XMessage
	switch {
	case err != nil:
	case len(pending) == 0:
		entries, err = r.readNew(ctx)
	case pending[0].Consumer == r.consumer || pending[0].Idle >= r.Takeover:
		entries, err = r.claim(ctx, pending)
	default:
		sleep(ctx, redisTurn)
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

// pending lists the oldest entries that one consumer has, or that any has.
func (r *redisStream) pending(ctx context.Context, consumer string, count int) ([]redis.XPendingExt, error) {
	return r.client.XPendingExt(ctx, &redis.XPendingExtArgs{
		Stream: r.stream.Name, Group: r.Group, Start: "-", End: "+", Count: int64(count), Consumer: consumer,
	}).Result()
}

func (r *redisStream) readNew(ctx context.Context) ([]redis.XMessage, error) {
	streams, err := r.client.XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: r.Group, Consumer: r.consumer, Streams: []string{r.stream.Name, ">"}, Count: int64(r.Batch), Block: redisBlock,
	}).Result()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	} else if err != nil || len(streams) == 0 {
		return nil, err
	}
	return streams[0].Messages, nil
}

// claim takes the first entries that have one owner. MinIdle leaves out those
// that someone has touched since they were listed.
func (r *redisStream) claim(ctx context.Context, pending []redis.XPendingExt) ([]redis.XMessage, error) {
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

// keepClaim keeps the held entries from looking abandoned during a pause, and
// recalls them if they have been taken all the same.
func (r *redisStream) keepClaim(ctx context.Context, recalled chan<- struct{}) {
	for sleep(ctx, r.Takeover/5); ctx.Err() == nil; sleep(ctx, r.Takeover/5) {
		if mine, err := r.setIdle(ctx, 0); err == nil && mine == 0 {
			close(recalled)
			return
		}
	}
}

// setIdle sets how long this consumer's entries have been idle, and counts them.
func (r *redisStream) setIdle(ctx context.Context, idle time.Duration) (int, error) {
	mine, err := r.pending(ctx, r.consumer, r.Batch)
	if err != nil || len(mine) == 0 {
		return 0, err
	}
	command := []any{"XCLAIM", r.stream.Name, r.Group, r.consumer, 0}
	for _, p := range mine {
		command = append(command, p.ID)
	}
	return len(mine), r.client.Do(ctx, append(command, "IDLE", idle.Milliseconds(), "JUSTID")...).Err()
}

func (r *redisStream) record(entry redis.XMessage) Record {
	record := Record{ID: r.stream.Name + "/" + entry.ID, Origin: r.stream.Name, Partition: r.stream.Name}
	fields, text := make(map[string]string, len(entry.Values)), true
	for name, value := range entry.Values {
		fields[name], _ = value.(string)
		text = text && utf8.ValidString(name) && utf8.ValidString(fields[name])
	}
	value, found := fields[r.stream.Field]
	switch {
	case r.stream.Field != "" && found:
		delete(fields, r.stream.Field)
		record.Value, record.Headers = []byte(value), fields
	case r.stream.Field != "":
		record.Headers, record.Problem = fields, fmt.Sprintf("the entry has no field %q", r.stream.Field)
	case !text:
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

func (r *redisStream) Commit(ctx context.Context, done []bool) error {
	r.release()
	for i, id := range r.held {
		if done[i] {
			r.unacked = append(r.unacked, id)
		}
	}
	return r.ack(ctx)
}

// ack is tried until it works, or the entries would be read a second time.
func (r *redisStream) ack(ctx context.Context) error {
	if len(r.unacked) == 0 {
		return nil
	}
	err := r.client.XAck(ctx, r.stream.Name, r.Group, r.unacked...).Err()
	if err == nil {
		r.unacked = nil
	}
	return err
}

// Close lets the next dispatcher take what is pending at once.
func (r *redisStream) Close(ctx context.Context) error {
	r.release()
	err := r.ack(ctx)
	if err == nil {
		var mine int
		// Deleting a consumer would drop its pending entries.
		if mine, err = r.setIdle(ctx, 24*time.Hour); err == nil && mine == 0 {
			err = r.client.XGroupDelConsumer(ctx, r.stream.Name, r.Group, r.consumer).Err()
		}
	}
	if err != nil {
		r.Logger.Warn("cannot leave the group, which will notice by itself", "error", err)
	}
	return r.client.Close()
}
