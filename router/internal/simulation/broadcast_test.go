package simulation

import (
	"bytes"
	"slices"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

func (k *call) isBroadcast() bool { return len(k.Endpoint) > 0 && k.Sn == wire.EveryLogin }

// runsAt returns the call's runs at an endpoint.
func (k *call) runsAt(endpoint string) []*run {
	return slices.DeleteFunc(slices.Clone(k.runs), func(r *run) bool { return r.by.endpoint != endpoint })
}

// checkBroadcastRun checks the latest run of a broadcast. It may be the only one in its
// session and, unless it is idempotent or the name has several logins, at its endpoint.
func (w *world) checkBroadcastRun(k *call) {
	latest := k.runs[len(k.runs)-1]
	runs := k.runsAt(latest.by.endpoint)
	for _, earlier := range runs[:len(runs)-1] {
		switch {
		case earlier.session == latest.session, !latest.by.several && !k.idempotent():
			w.violate(duplicate, "broadcast %v ran at %v and again at %v", k, earlier.by, latest.by)
		case latest.by.several:
			w.reach("a broadcast reached several logins of a name")
		}
	}
}

// checkBroadcastAnswer checks that each result is true, and that none is missing.
func (w *world) checkBroadcastAnswer(k *call) {
	results, err := wire.ParseBroadcastResults(k.Answer)
	if err != nil {
		w.violate(malformed, "the answer to broadcast %v: %v", k, err)
	}
	if len(w.leaders) > k.term {
		w.reach("a later leader answered a broadcast")
	}
	listed := map[string]int{}
	for _, r := range results {
		listed[string(r.Endpoint)]++
		gave := func(run *run) bool { return run.end != 0 && bytes.Equal(run.answer, r.Body) }
		if r.Kind == wire.KindError {
			w.checkBroadcastError(k, string(r.Endpoint), calls.ParseError(r.Body))
		} else if !slices.ContainsFunc(k.runsAt(string(r.Endpoint)), gave) {
			w.violate(mixUp, "broadcast %v lists the answer %q for %s, which none of its runs there gave", k, r.Body, r.Endpoint)
		}
	}
	for i := range w.Endpoints {
		name := endpointName(i)
		addressed := string(k.Endpoint) == name || string(k.Endpoint) == "*"
		switch n := listed[name]; {
		case n > 0 && !addressed, n > 1 && !w.several[name]:
			w.violate(mixUp, "broadcast %v to %s lists %d results for %s", k, k.Endpoint, n, name)
		case n == 0 && addressed && !w.wasOffline[name] && listed[""] == 0:
			w.violate(failed, "broadcast %v lists no result for %s, which was always online", k, name)
		}
	}
}

// checkBroadcastError checks that the schedule has a cause for an error among the results.
func (w *world) checkBroadcastError(k *call, endpoint string, err *wire.Error) {
	w.reach("a broadcast's result: " + err.Code)
	expected := false
	switch err.Code {
	case wire.CodeDeadline:
		expected = k.shortDeadline
	case wire.CodeOffline, wire.CodeOutcomeUnknown:
		expected = w.departed[address{k.App, endpoint}]
	case wire.CodeOverloaded:
		expected = w.MaxRecords > 0
	case wire.CodeReplyLost:
		// A provider drops an answer at the deadline of the first copy, which is a little earlier than a resend's.
		expected = w.MaxAnswerBytes > 0 || k.shortDeadline
	case wire.CodeTooLarge:
		expected = endpoint == "" && w.Limits.AppBytes < 1<<20
	}
	if !expected {
		w.violate(failed, "broadcast %v at %q: %v", k, endpoint, err)
	}
	if !err.MaybeRan && endpoint != "" && !w.several[endpoint] {
		k.notRunAt = append(k.notRunAt, endpoint)
	}
}

// checkNotRun checks, once the schedule is over, the results of a broadcast that said maybe_ran false.
func (w *world) checkNotRun(k *call) {
	for _, endpoint := range k.notRunAt {
		if runs := k.runsAt(endpoint); len(runs) > 0 {
			w.violate(deniedRun, "broadcast %v ran at %v, and its result has maybe_ran false", k, runs[0].by)
		}
	}
}
