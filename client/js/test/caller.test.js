import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeText, empty, encodeText } from "../src/bytes.js";
import { Caller, maxWaitingBytes } from "../src/caller.js";
import { Flag, Kind } from "../src/frame.js";
import { parse } from "./helpers.js";

/** Returns a connected Caller, with helpers that record its frames and how its calls end. */
function newFixture(limits = {}) {
  const credit = { session: 77, slots: 8, bytes: 100, max_payload: 60, epoch: 5, ...limits };
  const frames = [];
  const unknown = new Set();
  const results = {};
  const caller = new Caller(
    (bytes) => frames.push(parse(bytes)),
    ({ service }) => (unknown.has(service) ? undefined : { appId: 2, serviceId: 1 }),
  );
  caller.attach(credit, 0);
  return {
    caller,
    unknown,
    results,
    take: () => frames.splice(0),
    call(name, { key = "", ...fields } = {}) {
      const settle = (error, answer) => {
        assert.ok(!(name in results), `${name} was settled twice`);
        results[name] = error ? [error.code, error.maybeRan] : decodeText(answer);
      };
      const call = { app: "a", service: "s", instance: 0, flags: 0, key: encodeText(key), headers: empty, payload: encodeText(name), deadline: 1000, settle, ...fields };
      caller.add(call);
      caller.sendWaiting(0);
      return call;
    },
    answer: ({ slot, id }, epoch = 5) => caller.receiveAnswer({ kind: Kind.response, id }, { slot, epoch, payload: encodeText("ok") }),
    resume(now, epoch = 5) {
      caller.attach({ ...credit, epoch }, now);
      caller.sendWaiting(now);
    },
  };
}

const texts = (frames) => frames.map(({ text }) => text);

test("a resume sends unanswered calls again in order, unchanged but for RETRY and the time left, before new ones", () => {
  const f = newFixture();
  for (const name of ["a", "b", "c"]) f.call(name);
  const [a, b, c] = f.take();
  f.answer(a, 6);
  f.call("d");
  const [d] = f.take();
  f.caller.detach();
  f.call("e");
  assert.deepEqual(f.take(), []);

  f.resume(400, 9);
  const again = f.take();
  assert.deepEqual(texts(again), ["b", "c", "d", "e"]);
  const stamp = ({ slot, id, epoch }) => [slot, id, epoch];
  assert.deepEqual(again.slice(0, 3).map(stamp), [b, c, d].map(stamp));
  assert.deepEqual(again.map(({ epoch }) => epoch), [5, 5, 6, 9]);
  assert.deepEqual(again.map(({ flags }) => flags), [Flag.retry, Flag.retry, Flag.retry, 0]);
  assert.deepEqual(again.map(({ timeout }) => timeout), [600, 600, 600, 600]);
});

test("a call that expired is not resent, even if no timer has fired", () => {
  const f = newFixture();
  f.call("sent");
  f.take();
  f.caller.detach();
  f.call("unsent");
  f.resume(1000);
  assert.deepEqual(f.take(), []);
  assert.deepEqual(f.results, { sent: ["deadline", true], unsent: ["deadline", false] });
});

test("a call that was given up is cancelled, again after a resume, and never resent", () => {
  const f = newFixture();
  f.caller.fail(f.call("a"), "canceled", "");
  const [request] = f.take();
  f.caller.detach();
  f.resume(1);
  assert.deepEqual(f.take().map(({ kind, id }) => [kind, id]), [[Kind.cancel, request.id]]);

  f.call("b");
  const [next] = f.take();
  assert.equal(next.slot, request.slot);
  f.answer(request);
  assert.deepEqual(f.results, { a: ["canceled", true] }, "the late answer must not go to the slot's next call");
});

test("the end of a session fails what was sent, and keeps what was not for the new epoch", () => {
  const f = newFixture({ slots: 1 });
  f.call("sent");
  f.call("unsent");
  f.take();
  f.caller.reset("outcome_unknown", "");
  f.resume(1, 2);
  assert.deepEqual(f.results, { sent: ["outcome_unknown", true] });
  assert.deepEqual(f.take().map(({ text, flags, epoch }) => [text, flags, epoch]), [["unsent", 0, 2]]);
});

test("calls wait in order for bytes of credit, and one that can never fit fails", () => {
  const f = newFixture();
  f.call("first", { payload: new Uint8Array(60) });
  f.call("huge", { payload: new Uint8Array(61) });
  f.call("second", { payload: new Uint8Array(60) });
  f.call("small");
  const sent = f.take();
  assert.equal(sent.length, 1);
  f.answer(sent[0]);
  f.caller.sendWaiting(1);
  assert.deepEqual(f.take().map(({ payload }) => payload.length), [60, 5]);
  assert.deepEqual(f.results, { first: "ok", huge: ["too_large", false] });
});

test("a call without ids holds up only later calls with its key", () => {
  const f = newFixture();
  f.unknown.add("new");
  f.call("a", { service: "new", key: "k" });
  f.call("b", { key: "k" });
  f.call("c", { key: "other" });
  f.call("d");
  assert.deepEqual(texts(f.take()), ["c", "d"]);
  f.unknown.clear();
  f.caller.sendWaiting(1);
  assert.deepEqual(texts(f.take()), ["a", "b"]);
});

test("what waits for a connection is bounded", () => {
  const f = newFixture();
  f.caller.detach();
  f.call("fits", { payload: { length: maxWaitingBytes } });
  f.call("over");
  assert.deepEqual(f.results, { over: ["overloaded", false] });
});

test("an expired call asks the router whether it may have run, unless its connection was lost", () => {
  const { caller, call, take, results, answer, resume } = newFixture({ expiry: true });
  const [queued, late, unanswered, cut, resent] = ["queued", "late", "unanswered", "cut", "resent"].map((name) => call(name));
  assert.equal(late.callId, "77-2");
  const frames = take();
  for (const expired of [queued, late, unanswered, cut]) assert.ok(caller.expire(expired));
  assert.deepEqual(take().map(({ kind, text }) => [kind, text]), Array(4).fill([Kind.cancel, "deadline"]));
  assert.deepEqual(results, {});

  const payload = encodeText('{"code":"deadline","message":"in the queue","maybe_ran":false}');
  caller.receiveAnswer({ kind: Kind.error, service: -103, id: frames[0].id }, { slot: frames[0].slot, epoch: 5, payload });
  answer(frames[1]);
  assert.ok(!caller.expire(unanswered));
  resume(0);
  assert.deepEqual(texts(take().filter(({ kind }) => kind === Kind.request)), ["resent"]);
  assert.ok(!caller.expire(resent));
  const maybeRan = ["deadline", true];
  assert.deepEqual(results, { queued: ["deadline", false], late: maybeRan, unanswered: maybeRan, cut: maybeRan, resent: maybeRan });
});
