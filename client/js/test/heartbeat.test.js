import assert from "node:assert/strict";
import { test } from "node:test";

import { LivenessMonitor } from "../src/heartbeat.js";
import { Pacer } from "../src/pacing.js";

/** Fires each timer when it is due, or as late as `delay` makes it, and returns what happened when. */
function run(monitor, until, { delay = (due) => due, answered = false } = {}) {
  const steps = [];
  for (let now = delay(monitor.due); now <= until; now = delay(monitor.due)) {
    for (let step = monitor.tick(now); step; step = monitor.tick(now)) {
      steps.push(`${step} ${now}`);
      if (step === "silent") return steps;
    }
    if (answered) monitor.inputReceived();
  }
  return steps;
}

test("an idle connection sends a heartbeat once an interval", () => {
  assert.deepEqual(run(new LivenessMonitor(1000, 0), 3500, { answered: true }), ["heartbeat 1000", "heartbeat 2000", "heartbeat 3000"]);
});

test("an idle client uses the longer interval that the leader allows, until it is active", () => {
  let idleInterval = 4000;
  const monitor = new LivenessMonitor(1000, 0, () => idleInterval);
  assert.deepEqual(run(monitor, 9000, { answered: true }), ["heartbeat 4000", "heartbeat 8000"]);
  idleInterval = 0;
  assert.deepEqual(run(monitor, 10_000, { answered: true }), ["heartbeat 9000", "heartbeat 10000"]);
});

test("a call without a reply brings an early heartbeat, then a search, then the end", () => {
  const monitor = new LivenessMonitor(1000, 0);
  monitor.requestSent(100);
  assert.deepEqual(run(monitor, 9000), ["heartbeat 350", "suspect 600", "heartbeat 1350", "heartbeat 2350", "silent 2400"]);
});

test("a timer that a hidden tab held back for a minute is not taken for silence", () => {
  const everyMinute = (due) => Math.ceil(due / 60_000) * 60_000;
  assert.deepEqual(run(new LivenessMonitor(1000, 0), 120_000, { delay: everyMinute, answered: true }), ["heartbeat 60000", "heartbeat 120000"]);
});

test("a reply that waited behind a blocked event loop is read before the connection is closed", () => {
  const monitor = new LivenessMonitor(1000, 0);
  assert.equal(monitor.tick(1000), "heartbeat");
  assert.ok(!run(monitor, 30_000, { delay: (due) => Math.max(due, 30_000) }).includes("silent 30000"));
  monitor.inputReceived();
  assert.equal(monitor.tick(30_100), undefined);
});

test("silence is noticed with timers that fire once a second", () => {
  assert.match(run(new LivenessMonitor(5000, 0), 60_000, { delay: (due) => Math.ceil(due / 1000) * 1000 }).at(-1), /^silent 16000/);
});

test("a call to an idle client costs a heartbeat only if it lasts for an interval", () => {
  for (const [answeredAt, want] of [[20_500, ["heartbeat 50000"]], [22_500, ["heartbeat 21000", "heartbeat 22000"]]]) {
    let busy = false;
    const monitor = new LivenessMonitor(1000, 0, () => (busy ? 0 : 50_000));
    monitor.callReceivedWhileIdle(20_000);
    busy = true;
    const steps = run(monitor, answeredAt, { answered: true });
    busy = false;
    assert.deepEqual([...steps, ...run(monitor, 60_000, { answered: true })], want);
  }
});

test("an endpoint is idle between calls unless they are frequent, and an instance is not", () => {
  const intervalAfter = (frames, isEndpoint) => {
    const pacer = new Pacer({ services: ["s"] }, isEndpoint, () => false);
    pacer.follow({ idle_heartbeat_ms: 50_000 });
    for (let i = 0; i < frames; i++) pacer.noteFrame();
    return pacer.idleHeartbeat;
  };
  assert.ok(intervalAfter(1, true) >= 45_000 && intervalAfter(1, true) < 50_000);
  assert.deepEqual([intervalAfter(10, true), intervalAfter(1, false)], [0, 0]);
});
