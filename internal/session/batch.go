package session

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A Batch collects posts that are sent together.
type Batch struct {
	posts   []batchPost
	current int // the index of the message that is being added
}

// A batchPost is one post of a Batch.
type batchPost struct {
	*pendingCall
	index    int  // of its message
	rejected bool // it failed before it was started, so done is never signalled
}

func (b *Batch) add(p *pendingCall) {
	b.posts = append(b.posts, batchPost{pendingCall: p, index: b.current})
}

// reject fails a post that has not been started.
func (s *Session) reject(p *batchPost, err *codedError) {
	err = s.failUnsent(p.pendingCall, err)
	p.rejected, p.call.Err = true, &wire.Error{Code: err.Code, Message: err.Message}
}

// PostBatch posts n messages, and returns each one's result, or nil if all were
// stored. It first calls add for each, which must pass the message to Invoke
// with the Batch. That step lets the client run its middleware.
func (s *Session) PostBatch(ctx context.Context, n int, add func(i int, b *Batch) error) []error {
	results := make([]error, n)
	b := &Batch{posts: make([]batchPost, 0, n)}
	for i := range n {
		b.current = i
		results[i] = add(i, b)
	}
	s.startBatch(ctx, b)
	for _, post := range b.posts {
		if !post.rejected {
			s.awaitPost(ctx, b, post.pendingCall)
		}
	}
	for _, post := range b.posts {
		if post.call.Err != nil {
			results[post.index] = s.export(postError(post.failure()))
		}
		post.release()
	}
	if !slices.ContainsFunc(results, func(err error) bool { return err != nil }) {
		return nil
	}
	return results
}

// startBatch starts the posts, address by address. Each but the first to an address
// has FlagChain, so the router refuses it if the one before found the mailbox full.
// All start under one hold of the lock, because another post of this session
// between two of them would break that chain.
func (s *Session) startBatch(ctx context.Context, b *Batch) {
	slices.SortStableFunc(b.posts, func(x, y batchPost) int {
		return cmp.Or(cmp.Compare(x.to.app, y.to.app), cmp.Compare(x.to.endpoint, y.to.endpoint))
	})
	timeout := s.timeout(ctx)
	s.lock()
	defer s.unlock()
	s.calledAt = s.now
	for _, post := range b.posts {
		post.began = s.now
	}
	s.resolveBatch(ctx, s.now+timeout, b)
	var previous destination
	for i := range b.posts {
		post := &b.posts[i]
		if s.refusal != nil && !post.rejected {
			s.reject(post, s.refusal)
		}
		if post.rejected {
			continue
		}
		if post.to.app == previous.app && post.to.endpoint == previous.endpoint {
			post.call.Flags |= wire.FlagChain
		}
		s.tables.Caller.Start(&post.call)
		if post.call.Err == nil { // Start fails a post that is too large at once
			previous = post.to
		}
	}
}

// resolveBatch gives each post its ids, or rejects it. A fault in a target
// rejects only the posts to that target. Any other error may pass, so it rejects
// all later posts too, which would otherwise overtake this one.
func (s *Session) resolveBatch(ctx context.Context, deadline time.Duration, b *Batch) {
	var transient *codedError
	badTargets := map[[2]target]*codedError{} // by a post's own target and that of its fallback
	for i := range b.posts {
		post := &b.posts[i]
		targets := [2]target{post.to.target, post.fallback.target()}
		err := cmp.Or(transient, badTargets[targets])
		if err == nil {
			err = s.resolveFallback(ctx, deadline, post.pendingCall)
		}
		if err == nil {
			err = s.resolveCall(ctx, deadline, post.pendingCall)
		}
		if err == nil {
			continue
		}
		s.reject(post, err)
		switch err.Code {
		case wire.CodeNotFound, wire.CodeNotAuthorized, wire.CodeBadRequest, wire.CodeLimit:
			badTargets[targets] = err
		default:
			transient = err
		}
	}
}

// awaitPost waits, without the lock, for one post. The end of ctx cancels all of
// the batch at once, so that no post is resent without those before it.
func (s *Session) awaitPost(ctx context.Context, b *Batch, p *pendingCall) {
	// Without this, an ended ctx could cancel the whole batch again for each post.
	select {
	case <-p.done:
		return
	default:
	}
	select {
	case <-p.done:
	case <-ctx.Done():
		ended := contextError(ctx)
		s.lock()
		for _, post := range b.posts {
			s.tables.Caller.Cancel(&post.call, ended.Code, ended.Message)
		}
		s.unlock()
		<-p.done
	}
}

// postError corrects MaybeRan for a post. A resent call that fails may have run
// the first time, but mailbox_full comes from the replicated state, which would
// know of any stored copy.
func postError(err *codedError) *codedError {
	if err.Code == wire.CodeMailboxFull {
		err.MaybeRan = false
	}
	return err
}
