package source

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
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
	// trimCheckInterval is how often to look for entries that were trimmed unread.
	trimCheckInterval = time.Second
	// redisPageSize bounds the entries that one command lists or renews, since Redis
	// serves nobody else meanwhile.
	redisPageSize = 1000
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
// returns entries only while the group has none pending before them but those that it
// holds. So the members take turns, and a dead member's entries are read first.
type redisSource struct {
	Options
	Broker
	stream Stream
	client *redis.Client
	// consumer is new for each run, so that two processes never share a name.
	consumer string
	joined   bool // the group is known to exist

	trimChecked time.Time // when logUnreadTrimmed last asked the server
	trimLogged  string    // the ID after which it last reported a gap

	// heldMu is held to change held, and by renewClaim to read it.
	heldMu      sync.Mutex
	held        []heldEntry   // oldest first
	revoked     chan struct{} // closed when another member has taken the held entries
	stopRenewal func()        // stops renewClaim, and waits for it
	unacked     []string      // committed, but not yet acknowledged to Redis
}

// A heldEntry is an entry that was read. Redis takes acknowledgements in any order, so it
// may be committed and still be held, behind one that is not.
type heldEntry struct {
	id        string
	committed bool
}

// errNoStream means that a stream has not been made yet, or that its name is wrong.
var errNoStream = errors.New("the stream does not exist")

// Redis returns a source that is a member of a consumer group. A new group starts at the
// oldest entry. A missing stream is waited for, since its producer may start later.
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
	switch err := r.join(ctx); {
	case errors.Is(err, errNoStream):
		o.Logger.Warn("the stream does not exist, so check its name and database; waiting for it", "stream", stream.Name, "database", stream.DB)
	case err != nil:
		return nil, errors.Join(err, r.client.Close())
	}
	return r, nil
}

// join creates the group, unless it exists. It looks first, because a server at its
// maxmemory refuses the command that creates one, but still lets a group read.
func (r *redisSource) join(ctx context.Context) error {
	_, err := r.pending(ctx, "", "", 1)
	if redis.HasErrorPrefix(err, "NOGROUP") {
		err = r.client.XGroupCreate(ctx, r.stream.Name, r.Group, "0").Err()
	}
	r.joined = err == nil || redis.HasErrorPrefix(err, "BUSYGROUP")
	switch {
	case r.joined:
		return nil
	case redis.HasErrorPrefix(err, "The XGROUP subcommand requires the key to exist"):
		return fmt.Errorf("%w: %q in database %d", errNoStream, r.stream.Name, r.stream.DB)
	case redis.IsOOMError(err):
		return fmt.Errorf("the group %q is new, and Redis has no memory to create it: %w", r.Group, err)
	}
	return err
}

func (r *redisSource) String() string {
	return fmt.Sprintf("Redis %s at %s, group %s", r.stream.Name, r.Addresses[0], r.Group)
}

func (r *redisSource) Read(ctx context.Context, maxWait time.Duration) (Batch, error) {
	entries, err := r.next(ctx, maxWait)
	if err != nil {
		r.joined = false // The server may have restarted without the group.
	}
	if err != nil || len(entries) == 0 {
		return Batch{}, err
	}
	r.heldMu.Lock()
	defer r.heldMu.Unlock()
	if len(r.held) == 0 {
		r.startRenewal(ctx)
	}
	records := make([]Record, len(entries))
	for i, entry := range entries {
		records[i], r.held = r.record(entry), append(r.held, heldEntry{id: entry.ID})
	}
	return Batch{records, r.revoked}, nil
}

// startRenewal runs renewClaim until stopRenewal is called.
func (r *redisSource) startRenewal(ctx context.Context) {
	revoked := make(chan struct{})
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() { r.renewClaim(ctx, revoked) })
	r.revoked, r.stopRenewal = revoked, func() { stop(); renewer.Wait() }
}

// next returns the oldest entries that the group has not acknowledged, beyond those that
// are held. It returns none while a live member has them, or has earlier ones.
func (r *redisSource) next(ctx context.Context, maxWait time.Duration) ([]redis.XMessage, error) {
	if !r.joined {
		if err := r.join(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.ack(ctx); err != nil {
		return nil, err
	}
	var lastHeld string
	if len(r.held) > 0 {
		lastHeld = r.held[len(r.held)-1].id
		// Another member may have taken the held entries over. It is then that member's turn.
		if oldest, err := r.pending(ctx, "", "", 1); err != nil || len(oldest) > 0 && oldest[0].Consumer != r.consumer {
			wait.Sleep(ctx, min(maxWait, redisPollInterval))
			return nil, err
		}
	}
	pending, err := r.pending(ctx, "", lastHeld, r.BatchSize)
	var entries []redis.XMessage
	switch {
	case err != nil:
	case len(pending) == 0:
		r.logUnreadTrimmed(ctx)
		entries, err = r.readNew(ctx, maxWait)
	case pending[0].Consumer == r.consumer || pending[0].Idle >= r.SessionTimeout:
		entries, err = r.claim(ctx, pending)
	default:
		wait.Sleep(ctx, min(maxWait, redisPollInterval))
	}
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	// Another member may have got earlier entries meanwhile. These then stay
	// pending until it is their turn.
	oldest, err := r.pending(ctx, "", lastHeld, 1)
	if err != nil || len(oldest) == 0 || oldest[0].ID != entries[0].ID || oldest[0].Consumer != r.consumer {
		return nil, err
	}
	return entries, nil
}

// pending lists the oldest unacknowledged entries of one consumer, or of the whole group
// if consumer is empty. It starts after the entry with the ID after, unless that is empty.
func (r *redisSource) pending(ctx context.Context, consumer, after string, count int) ([]redis.XPendingExt, error) {
	start := "-"
	if after != "" {
		start = "(" + after
	}
	return r.client.XPendingExt(ctx, &redis.XPendingExtArgs{
		Stream: r.stream.Name, Group: r.Group, Start: start, End: "+", Count: int64(count), Consumer: consumer,
	}).Result()
}

// readNew waits briefly for entries that no member has read yet.
func (r *redisSource) readNew(ctx context.Context, maxWait time.Duration) ([]redis.XMessage, error) {
	block := min(maxWait, redisBlockTimeout)
	if block < time.Millisecond {
		block = -1 // This does not wait at all, where 0 would wait for ever.
	}
	streams, err := r.client.XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: r.Group, Consumer: r.consumer, Streams: []string{r.stream.Name, ">"}, Count: int64(r.BatchSize), Block: block,
	}).Result()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	} else if err != nil || len(streams) == 0 {
		return nil, err
	}
	return streams[0].Messages, nil
}

// logUnreadTrimmed warns if entries were trimmed before the group had read them, as
// during a pause or a stop. It only informs, so it ignores errors.
func (r *redisSource) logUnreadTrimmed(ctx context.Context) {
	if time.Since(r.trimChecked) < trimCheckInterval {
		return
	}
	r.trimChecked = time.Now()
	// The group is looked at last, so that what others read meanwhile does not count.
	stream, err := r.client.XInfoStream(ctx, r.stream.Name).Result()
	if err != nil {
		return
	}
	for _, group := range r.client.XInfoGroups(ctx, r.stream.Name).Val() {
		if group.Name != r.Group || group.EntriesRead == 0 {
			continue
		}
		lost := stream.EntriesAdded - stream.Length - group.EntriesRead
		if lost <= 0 || group.LastDeliveredID == r.trimLogged {
			continue
		}
		// Some versions never correct the group's count, so the gap must still lie ahead.
		if read, err := r.client.XRangeN(ctx, r.stream.Name, "-", group.LastDeliveredID, 1).Result(); err == nil && len(read) == 0 {
			r.Logger.Warn("entries were trimmed from the stream before they were read, and are lost", "entries", lost, "after", group.LastDeliveredID)
			r.trimLogged = group.LastDeliveredID
		}
	}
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

// renewClaim keeps the held entries from looking abandoned during a pause. It closes
// revoked if another member has taken them all the same.
func (r *redisSource) renewClaim(ctx context.Context, revoked chan<- struct{}) {
	for wait.Sleep(ctx, r.SessionTimeout/5) {
		// The list is taken first, so that it has no entry that was read after the count.
		ids := r.uncommitted()
		if owned, err := r.setIdle(ctx, 0); err != nil || owned > 0 {
			continue
		}
		// Trimmed entries stop being pending too. The held ones are then their only copy.
		if kept, err := r.countKept(ctx, ids); err != nil || kept > 0 {
			close(revoked)
			return
		}
	}
}

// uncommitted returns the IDs of the held entries that are not committed.
func (r *redisSource) uncommitted() (ids []string) {
	r.heldMu.Lock()
	defer r.heldMu.Unlock()
	for _, entry := range r.held {
		if !entry.committed {
			ids = append(ids, entry.id)
		}
	}
	return ids
}

// countKept counts those of the entries that are still in the stream.
func (r *redisSource) countKept(ctx context.Context, ids []string) (kept int, err error) {
	for page := range slices.Chunk(ids, redisPageSize) {
		results, err := r.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for _, id := range page {
				pipe.XRange(ctx, r.stream.Name, id, id)
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
		for _, result := range results {
			kept += len(result.(*redis.XMessageSliceCmd).Val())
		}
	}
	return kept, nil
}

// setIdle sets how long this consumer's entries have been idle, and counts them.
func (r *redisSource) setIdle(ctx context.Context, idle time.Duration) (owned int, err error) {
	for after := ""; ; {
		page, err := r.pending(ctx, r.consumer, after, redisPageSize)
		if err != nil || len(page) == 0 {
			return owned, err
		}
		command := []any{"XCLAIM", r.stream.Name, r.Group, r.consumer, 0}
		for _, p := range page {
			command = append(command, p.ID)
		}
		owned, after = owned+len(page), page[len(page)-1].ID
		if err := r.client.Do(ctx, append(command, "IDLE", idle.Milliseconds(), "JUSTID")...).Err(); err != nil {
			return owned, err
		}
	}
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

// Commit acknowledges every entry that is done, also behind one that is not.
func (r *redisSource) Commit(ctx context.Context, done []bool) error {
	r.heldMu.Lock()
	for i, entry := range r.held {
		if done[i] && !entry.committed {
			r.unacked, r.held[i].committed = append(r.unacked, entry.id), true
		}
	}
	r.held = r.held[DonePrefix(done):]
	r.heldMu.Unlock()
	if len(r.held) == 0 {
		r.stopRenewal()
	}
	return r.ack(ctx)
}

// Release leaves the entries pending, so the next Read of any member finds them.
func (r *redisSource) Release(ctx context.Context) {
	r.stopRenewal()
	if ids := r.uncommitted(); len(ids) > 0 {
		r.logTrimmed(ctx, ids)
	}
	r.held = nil // renewClaim has ended, so this needs no lock.
}

// logTrimmed warns if entries that are given back cannot be read again.
func (r *redisSource) logTrimmed(ctx context.Context, ids []string) {
	switch kept, err := r.countKept(ctx, ids); {
	case err != nil:
		r.Logger.Warn("cannot check that the entries which were not posted are still in the stream", "entries", len(ids), "from", ids[0], "error", err)
	case kept < len(ids):
		r.Logger.Warn("entries were trimmed from the stream before this dispatcher posted them, and cannot be read again", "entries", len(ids)-kept, "from", ids[0])
	}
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
	if err != nil && !redis.HasErrorPrefix(err, "NOGROUP") {
		r.Logger.Warn("cannot leave the group, which will notice by itself", "error", err)
	}
	return r.client.Close()
}
