package scheduler

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// An instance that fails at once always looks the least loaded, and would draw nearly all calls.
// So it is set aside for a service while it fails far more than the other providers do
// (steering rule 2).
//
// The test is a CUSUM chart. Each outcome adds to a score how much likelier it is from a broken
// instance than from one that fails as its peers do. That catches a dead instance at its fifth
// failure, and yet it is not misled by a run of bad luck when all instances fail now and then.

// A health is how one instance has fared with one service.
type health struct {
	// These are moving averages of the share of failures, over about 8 and 256 outcomes.
	// The first follows an outage at once, and the second is steady.
	recentRate, longRate float64
	score                float64
	// drift is what each outcome takes off the score. It was worked out at the last failure.
	drift float64
	// failedKey is the key of the last call with one that failed.
	failedKey uint64

	aside bool
	// tried says that a trial has begun since it was set aside. Earlier successes are of older calls.
	tried bool
	// silentTrial says that it has accepted a stream on trial, which has had no outcome yet.
	silentTrial bool
	passes      int           // the successes in a row since then
	delay       time.Duration // from one trial to the next, unless the first succeeds
	nextTrial   time.Duration
	restoredAt  time.Duration
}

const (
	// brokenOdds is how many times higher a broken instance's odds of failing are taken to be.
	brokenOdds = 20
	// asideScore sets an instance aside. Chance reaches it less than once in e^13 outcomes.
	asideScore = 13
	// An instance may fail at the rate toleratedRate + peerMargin*peerRate without suspicion.
	toleratedRate, peerMargin = 0.02, 1.5
	// hopelessRate is the peerRate at which that comes to 1, so that no instance is worse.
	hopelessRate = (1 - toleratedRate) / peerMargin
	// loneRate is the lowest peerRate that one peer can vouch for by itself. Against that, an
	// instance is set aside if about two thirds of its calls fail.
	loneRate = 0.2

	firstTrialDelay, maxTrialDelay = time.Second, 10 * time.Second
	passesToRestore                = 3
	// stallTime is how long an instance has to end the calls that were given up.
	stallTime = 2 * time.Second
	// healthMemory is how long an outcome makes an instance count as in use, and how long it must
	// stay in service for its delay to start over.
	healthMemory = time.Minute
)

// healthOf returns the instance's health for one of its services, or nil if it has never failed.
func (in *instance) healthOf(svc *service) *health {
	if in.profile.health == nil {
		return nil
	}
	i, found := in.offerIndex(svc)
	if !found {
		return nil
	}
	return &in.profile.health[i]
}

func (in *instance) isAside(svc *service) bool {
	h := in.healthOf(svc)
	return h != nil && h.aside
}

// observe moves the rates towards an outcome, which is 1 for a failure and 0 for a success.
func (h *health) observe(outcome float64) {
	h.recentRate += (outcome - h.recentRate) / 8
	h.longRate += (outcome - h.longRate) / 256
	if h.longRate < 1e-6 { // arithmetic on denormal numbers is slow
		h.recentRate, h.longRate = 0, 0
	}
}

// noteSuccess counts an outcome for the instance's health.
func (a *app) noteSuccess(now time.Duration, in *instance, svc *service) {
	in.profile.succeededAt = now
	h := in.healthOf(svc)
	if h == nil {
		return
	}
	h.observe(0)
	h.score, h.silentTrial = max(h.score-h.drift, 0), false
	if h.tried {
		h.nextTrial = now
		a.passTrial(now, h, svc)
	}
}

// noteAccepted tells that the instance has accepted a stream, whose outcome comes with its first
// bytes. Some streams never have any, so a trial also passes if it has not failed by the next.
func (a *app) noteAccepted(now time.Duration, in *instance, svc *service) {
	h := in.healthOf(svc)
	if h == nil || !h.tried {
		return
	}
	if h.silentTrial {
		a.passTrial(now, h, svc)
	}
	h.silentTrial = h.tried
}

func (a *app) passTrial(now time.Duration, h *health, svc *service) {
	h.passes++
	if h.passes == passesToRestore {
		*h = health{delay: h.delay, restoredAt: now}
		a.regroup(svc)
	}
}

// noteFailure counts an outcome against the instance's health. key is 0 for a call without one.
func (a *app) noteFailure(now time.Duration, in *instance, svc *service, key uint64) {
	p := in.profile
	if p.health == nil {
		p.health = make([]health, len(in.offers))
	}
	p.failedAt = now
	h := in.healthOf(svc)
	// A key that fails again and again while other calls succeed is itself to blame. It would
	// otherwise have one instance after another set aside.
	if h == nil || key != 0 && key == h.failedKey && !h.aside && now-p.succeededAt < time.Second {
		return
	}
	h.failedKey = cmp.Or(key, h.failedKey)
	h.observe(1)
	h.passes, h.silentTrial = 0, false
	if h.aside {
		return
	}
	tolerated := min(toleratedRate+peerMargin*peerRate(now, in, svc), 1)
	h.drift = math.Log1p((brokenOdds - 1) * tolerated)
	h.score += math.Log(brokenOdds) - h.drift
	if h.score < asideScore || tolerated == 1 {
		a.restoreUnlessWorse(now, svc)
		return
	}
	a.setAside(now, in, svc)
}

// checkStalled sets an instance aside whose whole window holds calls that their callers have
// given up, and that it does not answer. It gets no further call, so it would never fail enough.
func (a *app) checkStalled(now time.Duration, in *instance) {
	p := in.profile
	p.stallCheckAt = 0
	if !in.accepting() || in.inFlight < in.window {
		return
	}
	for c := range in.pending.All {
		if !c.abandoned {
			return
		}
	}
	p.stallCheckAt = now + stallTime // a peer may yet come
	if p.health == nil {
		p.health = make([]health, len(in.offers))
	}
	for _, o := range in.offers {
		if svc := a.services[o.id]; !in.isAside(svc) && peerRate(now, in, svc) < hopelessRate {
			a.setAside(now, in, svc)
		}
	}
}

func (a *app) setAside(now time.Duration, in *instance, svc *service) {
	h := in.healthOf(svc)
	if now-h.restoredAt > healthMemory {
		h.delay = 0
	}
	h.lengthenDelay()
	h.aside, h.nextTrial = true, now+h.delay
	in.profile.timesAside++
	a.regroup(svc)
}

func (h *health) lengthenDelay() { h.delay = min(max(2*h.delay, firstTrialDelay), maxTrialDelay) }

// peerRate returns the rate of failures that the instance is measured against, which is 1 if no
// other could take its calls. It is the mean of those in use. One that is well lowers it to
// loneRate, even if it is idle as a standby is, or most of the others are broken too.
func peerRate(now time.Duration, in *instance, svc *service) float64 {
	sum, inUse, best := 0.0, 0, 1.0
	for _, peer := range svc.providers {
		if peer == in || !peer.present() || peer.isAside(svc) {
			continue
		}
		rate := 0.0
		if peer.load() > 0 || now-max(peer.profile.succeededAt, peer.profile.failedAt) < healthMemory {
			if h := peer.healthOf(svc); h != nil {
				rate = max(h.recentRate, h.longRate)
			}
			sum, inUse = sum+rate, inUse+1
		}
		best = min(best, max(rate, loneRate))
	}
	if inUse == 0 {
		return best
	}
	return min(sum/float64(inUse), best)
}

// restoreUnlessWorse puts back the instances that are set aside, if the others are gone or fail as well.
func (a *app) restoreUnlessWorse(now time.Duration, svc *service) {
	if !svc.steered {
		return
	}
	aside := func(in *instance) bool { return in.isAside(svc) }
	i := slices.IndexFunc(svc.providers, aside)
	if i < 0 || peerRate(now, svc.providers[i], svc) < hopelessRate { // they all have the same peers
		return
	}
	for _, in := range filter(svc.providers, aside) {
		h := in.healthOf(svc)
		*h = health{recentRate: h.recentRate, longRate: h.longRate, delay: h.delay, restoredAt: now}
	}
	a.regroup(svc)
}

// startTrial returns an instance that is set aside and is now tried with the call, or nil.
func (g *group) startTrial(b Batch, c *call, suits func(*instance) bool) *instance {
	for _, in := range g.trials {
		h := in.healthOf(c.service)
		if b.Now() < h.nextTrial || !in.hasRoom() || !suits(in) {
			continue
		}
		// The delay grows now and not at the failure, which a hung instance is slow to give.
		if h.passes == 0 {
			h.lengthenDelay()
		}
		h.tried, h.nextTrial = true, b.Now()+h.delay
		return in
	}
	return nil
}
