package main

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/histogram"
)

// A load runs the clients of one child process and measures them. Its first
// error ends the child.
type load struct {
	job
	system system
	conns  []caller
	upload *upload    // nil unless the shape has a bulk stream
	failed chan error // receives the first error of a worker

	workers   sync.WaitGroup
	finishing atomic.Bool // tells the workers to stop
	measuring atomic.Bool // whether latencies are recorded
	began     time.Time   // when measuring began
	latencies histogram.Recorder
}

func newLoad(j job) *load {
	return &load{job: j, system: systemFor(j.Shape, j.System), failed: make(chan error, 1)}
}

// connect opens n connections, and checks each with one call.
func (l *load) connect(n int) error {
	l.conns = make([]caller, n)
	errs := make([]error, min(n, 128))
	var dialers sync.WaitGroup
	for d := range errs {
		dialers.Go(func() {
			for i := d; i < n && errs[d] == nil; i += len(errs) {
				l.conns[i], errs[d] = l.dialAndCall()
			}
		})
	}
	dialers.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *load) dialAndCall() (caller, error) {
	c, err := l.system.dial(l.job)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	switch l.Shape.Op {
	case opPost:
		return c, l.operation(0, c)()
	case opBulk: // its checksum is checked at the end
		return c, nil
	}
	return c, checkedCall(l.Shape.Size, c.call)()
}

// checkedCall returns an operation that calls with a different payload each
// time, and fails unless the answer has the same bytes.
func checkedCall(size int, call func([]byte) ([]byte, error)) func() error {
	payload := make([]byte, size)
	rand.Read(payload)
	return func() error {
		binary.LittleEndian.PutUint64(payload, binary.LittleEndian.Uint64(payload)+1)
		answer, err := call(payload)
		if err == nil && !bytes.Equal(answer, payload) {
			err = errors.New("an answer differs from its request")
		}
		return err
	}
}

func (l *load) startCallers() error {
	if err := l.connect(l.Shape.Conns); err != nil {
		return err
	}
	if err := l.startStreams(l.conns[0]); err != nil {
		return err
	}
	for i := range l.Shape.InFlight {
		l.repeat(l.operation(i, l.conns[i%len(l.conns)]))
	}
	return nil
}

// startStreams opens the streams that the shape has on a caller's connection.
func (l *load) startStreams(c caller) (err error) {
	if l.Shape.Op == opBulk || l.Shape.Upload {
		l.upload, err = startUpload(c)
		if err != nil {
			return err
		}
	}
	if l.Shape.Upload {
		l.workers.Go(func() {
			for !l.finishing.Load() {
				if err := l.upload.writeBlock(); err != nil {
					l.fail(err)
					return
				}
			}
		})
	}
	return openStreams(c, floodService, l.Shape.Unread, func(s stream) {
		go func() { l.fail(flood(s)) }() // it waits in a write until the process exits
	})
}

// startIdle opens the shape's idle connections or streams.
func (l *load) startIdle() error {
	if !l.Shape.IdleStreams {
		return l.connect(l.Shape.Idle)
	}
	if err := l.connect(1); err != nil {
		return err
	}
	return openStreams(l.conns[0], holdService, l.Shape.Idle, func(stream) {})
}

// fail ends the child with err, unless another error came first.
func (l *load) fail(err error) {
	select {
	case l.failed <- err:
	default:
	}
}

// operation returns what the given worker does again and again.
func (l *load) operation(worker int, c caller) func() error {
	if soe, ok := c.(soeCaller); ok && l.Shape.Reuse {
		buffer := make([]byte, l.Shape.Size)
		return checkedCall(l.Shape.Size, func(payload []byte) ([]byte, error) { return soe.callInto(buffer, payload) })
	}
	switch l.Shape.Op {
	case opKeyed:
		key := "key-" + strconv.Itoa(worker)
		return checkedCall(l.Shape.Size, func(payload []byte) ([]byte, error) { return c.(soeCaller).callKeyed(key, payload) })
	case opSend:
		payload := make([]byte, l.Shape.Size)
		return func() error { return c.(soeCaller).send(payload) }
	case opPost:
		payload := make([]byte, l.Shape.Size)
		rand.Read(payload)
		return func() error { return c.(poster).post(payload) }
	case opBulk:
		return l.upload.writeBlock
	case opLogin:
		return func() error {
			c, err := l.system.dial(l.job)
			if err != nil {
				return err
			}
			return c.close()
		}
	default:
		return checkedCall(l.Shape.Size, c.call)
	}
}

// startChurn has up to 200 callers and 10 providers connect and disconnect each
// second.
func (l *load) startChurn() {
	for range 10 {
		l.repeat(func() error {
			c, err := l.dialAndCall()
			if err != nil {
				return err
			}
			time.Sleep(50 * time.Millisecond)
			return c.close()
		})
	}
	l.repeat(func() error {
		leave, err := l.system.provide(l.job, 0)
		if err != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
		return leave()
	})
}

// repeat starts a worker that runs op until it fails or the load finishes.
func (l *load) repeat(op func() error) {
	l.workers.Go(func() {
		// Each operation starts when the last one ends, so one reading of the clock
		// serves for both.
		origin := time.Now()
		var last time.Duration
		for !l.finishing.Load() {
			if err := op(); err != nil {
				l.fail(err)
				return
			}
			now := time.Since(origin)
			if l.measuring.Load() {
				l.latencies.Add(now - last)
			}
			last = now
		}
	})
}

func (l *load) startMeasuring() {
	l.began = time.Now()
	l.measuring.Store(true)
}

func (l *load) stopMeasuring() reply {
	l.measuring.Store(false)
	return reply{
		Seconds: time.Since(l.began).Seconds(),
		Count:   int64(l.latencies.Count()),
		P50:     l.latencies.Quantile(0.5).Seconds() * 1e6,
		P99:     l.latencies.Quantile(0.99).Seconds() * 1e6,
	}
}

// finish waits for what is in flight, so that a lost call fails the trial.
func (l *load) finish() error {
	l.finishing.Store(true)
	l.workers.Wait()
	select {
	case err := <-l.failed:
		return err
	default:
	}
	if l.upload != nil {
		return l.upload.finish()
	}
	if l.Shape.Op == opSend {
		for _, c := range l.conns {
			if err := c.close(); err != nil {
				return err
			}
		}
	}
	return nil
}
