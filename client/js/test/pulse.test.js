import assert from "node:assert/strict";
import { test } from "node:test";

import { Pulse } from "../src/pulse.js";

/** Fires each timer when it is due, or as late as `delay` makes it, and returns what happened when. */
function run(pulse, until, { delay = (due) => due, answered = false } = {}) {
  const steps = [];
  for (let now; (now = delay(pulse.due)) <= until; ) {
    for (let step; (step = pulse.tick(now)); ) {
      steps.push(`${step} ${now}`);
      if (step === "silent") return steps;
    }
    if (answered) pulse.heard();
  }
  return steps;
}

test("an idle connection beats once an interval", () => {
  assert.deepEqual(run(new Pulse(1000, 0), 3500, { answered: true }), ["beat 1000", "beat 2000", "beat 3000"]);
});

test("a call without a reply brings a quick heartbeat, then a search, then the end", () => {
  const pulse = new Pulse(1000, 0);
  pulse.asked(100);
  assert.deepEqual(run(pulse, 9000), ["beat 350", "suspect 600", "beat 1350", "beat 2350", "silent 2400"]);
});

test("a timer that a hidden tab held back for a minute is not taken for silence", () => {
  const everyMinute = (due) => Math.ceil(due / 60_000) * 60_000;
  assert.deepEqual(run(new Pulse(1000, 0), 120_000, { delay: everyMinute, answered: true }), ["beat 60000", "beat 120000"]);
});

test("a reply that waited behind a blocked event loop is read before the verdict", () => {
  const pulse = new Pulse(1000, 0);
  assert.equal(pulse.tick(1000), "beat");
  assert.ok(!run(pulse, 30_000, { delay: (due) => Math.max(due, 30_000) }).includes("silent 30000"));
  pulse.heard();
  assert.equal(pulse.tick(30_100), undefined);
});

test("silence is noticed with timers that fire once a second", () => {
  assert.match(run(new Pulse(5000, 0), 60_000, { delay: (due) => Math.ceil(due / 1000) * 1000 }).at(-1), /^silent 16000/);
});
