package session

import (
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/soe-router/soe/internal/wire"
)

// A Service is a service that the session provides.
type Service struct {
	Name       string
	Idempotent bool
	// TakesCalls and TakesStreams say what Handle is given. It gets a message from the
	// mailbox in any case, since one that no handler has failed would never be parked.
	TakesCalls, TakesStreams bool
	// TakesLarge says that it is also given the calls whose body is in a stream.
	TakesLarge bool
	// Borrows says that Handle keeps no reference to a job's payload, other than in its answer.
	Borrows bool
	// Handle answers a call. It runs on a worker, without the lock, and may panic.
	Handle func(j *Job, from Sender) ([]byte, *wire.Error)
}

// A Sender says where an incoming call comes from.
type Sender struct {
	// App is the app that made the call, or that posted the message.
	App string
	// Endpoint is the caller's name within App, if it is an endpoint.
	Endpoint string
	Instance int
	// FromMailbox says that the call is a message from the provider's mailbox,
	// which Delivery then describes.
	FromMailbox bool
	Delivery    wire.Delivery
}

// indexServices gives the services their ids in a new session.
func (s *Session) indexServices(ids []wire.Service) {
	s.services = make(map[int16]*Service, len(ids))
	for _, id := range ids {
		if i := slices.IndexFunc(s.cfg.Services, func(service Service) bool { return service.Name == id.Name }); i >= 0 {
			s.services[id.ID] = &s.cfg.Services[i]
		}
	}
}

// borrows reports whether the service with the id only borrows its payloads.
func (s *Session) borrows(id int16) bool {
	service := s.services[id]
	return service != nil && service.Borrows
}

// A workerPool has the goroutines that run handlers. One is woken at a time, and
// wakes the next only if tasks are left when it has taken its own. So quick
// handlers run in a row on one goroutine, and slow ones still all start at once.
// The session's lock guards it.
type workerPool struct {
	// idle is a stack of the idle workers' channels. A value wakes a worker, and
	// closing the channel stops it.
	idle []chan struct{}
	// waking says that a worker has been woken and has not yet looked for a task.
	waking bool
}

// claim reports whether another worker is needed, and returns an idle one if
// there is any. The caller must wake that one, or else start a new one.
func (w *workerPool) claim(runnable bool) (needed bool, idle chan struct{}) {
	if !runnable || w.waking {
		return false, nil
	}
	w.waking = true
	last := len(w.idle) - 1
	if last < 0 {
		return true, nil
	}
	idle = w.idle[last]
	w.idle = w.idle[:last]
	return true, idle
}

// stopIdle stops the n workers that have been idle longest.
func (w *workerPool) stopIdle(n int) {
	for _, wake := range w.idle[:n] {
		close(wake)
	}
	w.idle = slices.Delete(w.idle, 0, n)
}

// work is a worker's goroutine. It runs tasks while there are any, and then
// sleeps until it is woken or stopped.
func (s *Session) work() {
	wake := make(chan struct{}, 1)
	for {
		s.lock()
		s.workers.waking = false
		for t := s.tables.Provider.Next(s.now); t != nil; t = s.tables.Provider.Next(s.now) {
			j := t.Owner.(*Job)
			service, from, err := s.prepareJob(j)
			if err != nil {
				j.cancel()
				s.tables.Provider.Finish(s.now, t, nil, &wire.Error{Code: err.Code, Message: err.Message})
				continue
			}
			s.runJob(j, service, from)
		}
		if s.closed {
			s.unlock()
			return
		}
		s.workers.idle = append(s.workers.idle, wake)
		s.unlock()
		_, woken := <-wake
		if !woken {
			return
		}
	}
}

// prepareJob finds a job's service and sender, or says why it must not start. It
// may wait for the router to name the sender. The job counts as running
// meanwhile, so no later call with its order key overtakes it.
func (s *Session) prepareJob(j *Job) (*Service, Sender, *codedError) {
	t := &j.task
	from := Sender{Instance: int(t.Header.FromSn), Endpoint: string(t.Endpoint)}
	service := s.services[t.Header.Service]
	if service == nil {
		return nil, from, errorf(wire.CodeNoService, "this instance has no service with the id %d", t.Header.Service)
	}
	switch {
	case j.Opens() && t.Large && !service.TakesLarge:
		return nil, from, errorf(wire.CodeUnsupported, "the service %q takes no large calls", service.Name)
	case j.Opens() && !t.Large && !service.TakesStreams:
		return nil, from, errorf(wire.CodeUnsupported, "the service %q takes calls, and no streams", service.Name)
	case !j.Opens() && !service.TakesCalls && t.Header.Flags&wire.FlagDurable == 0:
		return nil, from, errorf(wire.CodeUnsupported, "the service %q takes streams, and no calls", service.Name)
	}
	var err *codedError
	if t.Header.Flags&wire.FlagDurable != 0 {
		from.Delivery, t.Headers = wire.CutDelivery(t.Headers)
		from.App, from.Endpoint, from.FromMailbox = from.Delivery.App, from.Delivery.Endpoint, true
	} else {
		from.App, err = s.resolveCaller(j)
	}
	switch {
	case s.now >= t.Deadline:
		err = errorf(wire.CodeDeadline, "the deadline came before the provider could start the call")
	case t.Interrupted:
		err = errorf(wire.CodeCanceled, "the caller gave the call up before it started")
	}
	return service, from, err
}

// runJob runs the handler, with the lock released, and passes its answer to the
// call tables. The call is answered even if the handler panics or ends its goroutine.
func (s *Session) runJob(j *Job, service *Service, from Sender) {
	s.unlock()
	var (
		payload  []byte
		failure  *wire.Error
		returned bool
	)
	defer func() {
		exiting := false
		if !returned {
			cause := recover()
			exiting = cause == nil
			if exiting {
				cause = "the handler called runtime.Goexit"
			}
			s.cfg.Logger.Error("SOE handler panicked",
				"app", s.cfg.App, "service", service.Name, "panic", cause, "stack", string(debug.Stack()))
			failure = HandlerError(CodePanic, fmt.Sprint(cause), nil)
		}
		j.cancel()
		s.lock()
		if j.stream != nil {
			j.closeAnswer(failure)
		} else if failure == nil && j.Opens() {
			payload, failure = s.acceptStream(j)
		}
		s.tables.Provider.Finish(s.now, &j.task, payload, failure)
		if exiting {
			s.unlock() // the worker's loop, which would do this, does not run again
		}
	}()
	payload, failure = service.Handle(j, from)
	if failure == nil && from.FromMailbox {
		// No one reads this answer, and an empty one is never evicted from the
		// provider's cache, so a resent delivery cannot fail with reply_lost.
		payload = nil
	}
	returned = true
}
