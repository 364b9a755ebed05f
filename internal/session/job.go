package session

import (
	"context"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

// A Job is an incoming call, and also its handler's context. Most handlers never
// wait on their context, so it has no channel and no timer until one does.
type Job struct {
	// Owner is for whoever has allocated the job.
	Owner any

	task    calls.Task
	session *Session
	// serveStream is set by AcceptStream, and called under the session's lock.
	serveStream func(*Stream)
	// stream is set by AnswerWithStream, and answerWhole by MarkAnswerWhole. The session's
	// lock guards them.
	stream      *Stream
	answerWhole bool

	// mu guards the fields below.
	mu        sync.Mutex
	cancelled bool
	deadline  time.Time       // zero until it is asked for
	ctx       context.Context // nil until a real context is needed
	cancelCtx context.CancelFunc
}

// newTask allocates a job for the call tables.
func (s *Session) newTask() *calls.Task {
	j := s.cfg.NewJob()
	j.session, j.task.Owner = s, j
	return &j.task
}

// Payload returns the call's payload.
func (j *Job) Payload() []byte { return j.task.Payload }

// CallID returns the call's id.
func (j *Job) CallID() wire.CallID { return j.task.ID }

// OrderKey returns the call's key, which may be empty.
func (j *Job) OrderKey() []byte { return j.task.Key }

// Headers returns the call's headers.
func (j *Job) Headers() wire.Headers { return j.task.Headers }

// deadlineSlack is how near its deadline a call's CANCEL is ignored. The caller
// and the router reach the deadline just before the handler does, and the
// handler should see DeadlineExceeded for that, not Canceled.
const deadlineSlack = 10 * time.Millisecond

// interruptJob cancels the context of a running task that should stop.
func interruptJob(t *calls.Task) {
	if j := t.Owner.(*Job); j.timeLeft() > deadlineSlack {
		j.cancel()
	}
}

func (j *Job) timeLeft() time.Duration { return j.task.Deadline - time.Since(j.session.start) }

func (j *Job) cancel() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cancelled = true
	if j.cancelCtx != nil {
		j.cancelCtx()
	}
}

// wallDeadline returns the same time at every call. The caller holds j.mu.
func (j *Job) wallDeadline() time.Time {
	if j.deadline.IsZero() {
		j.deadline = time.Now().Add(j.timeLeft())
	}
	return j.deadline
}

// realContext makes the context on first use. The caller holds j.mu.
func (j *Job) realContext() context.Context {
	if j.ctx == nil {
		j.ctx, j.cancelCtx = context.WithDeadline(context.Background(), j.wallDeadline())
		if j.cancelled {
			j.cancelCtx()
		}
	}
	return j.ctx
}

// Deadline returns the caller's deadline.
func (j *Job) Deadline() (time.Time, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.wallDeadline(), true
}

// Done implements context.Context.
func (j *Job) Done() <-chan struct{} {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.realContext().Done()
}

// Err implements context.Context.
func (j *Job) Err() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ctx == nil && !j.cancelled && j.timeLeft() > 0 {
		return nil
	}
	return j.realContext().Err()
}

// Value passes keys on to the real context. That lets package context attach a
// derived context to it directly, without starting a goroutine.
func (j *Job) Value(key any) any {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ctx == nil {
		return nil
	}
	return j.ctx.Value(key)
}

// Address is that of the job's session. A job can start before Dial has returned, when its
// owner has no other way to that session.
func (j *Job) Address() string { return j.session.Address() }
