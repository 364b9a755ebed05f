import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeText, empty, encodeText } from "../src/bytes.js";
import { Caller, maxWaitingBytes } from "../src/caller.js";
import { Flag, Kind } from "../src/frame.js";
import { parse } from "./helpers.js";

function scene(limits = {}) {
  const credit = { slots: 8, bytes: 100, max_payload: 60, epoch: 5, ...limits };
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
      caller.pump(0);
      return call;
    },
    answer: ({ slot, id }, epoch = 5) => caller.answer({ kind: Kind.response, id }, { slot, epoch, payload: encodeText("ok") }),
    resume(now, epoch = 5) {
      caller.attach({ ...credit, epoch }, now);
      caller.pump(now);
    },
  };
}

const texts = (frames) => frames.map(({ text }) => text);

test("a resume sends unanswered calls again in order, unchanged but for RETRY and the time left, before new ones", () => {
  const s = scene();
  for (const name of ["a", "b", "c"]) s.call(name);
  const [a, b, c] = s.take();
  s.answer(a, 6);
  s.call("d");
  const [d] = s.take();
  s.caller.detach();
  s.call("e");
  assert.deepEqual(s.take(), []);

  s.resume(400, 9);
  const again = s.take();
  assert.deepEqual(texts(again), ["b", "c", "d", "e"]);
  const stamp = ({ slot, id, epoch }) => [slot, id, epoch];
  assert.deepEqual(again.slice(0, 3).map(stamp), [b, c, d].map(stamp));
  assert.deepEqual(again.map(({ epoch }) => epoch), [5, 5, 6, 9]);
  assert.deepEqual(again.map(({ flags }) => flags), [Flag.retry, Flag.retry, Flag.retry, 0]);
  assert.deepEqual(again.map(({ timeout }) => timeout), [600, 600, 600, 600]);
});

test("a call that expired is not resent, even if no timer has fired", () => {
  const s = scene();
  s.call("sent");
  s.take();
  s.caller.detach();
  s.call("unsent");
  s.resume(1000);
  assert.deepEqual(s.take(), []);
  assert.deepEqual(s.results, { sent: ["deadline", true], unsent: ["deadline", false] });
});

test("a call that was given up is cancelled, again after a resume, and never resent", () => {
  const s = scene();
  s.caller.giveUp(s.call("a"), "canceled", "");
  const [request] = s.take();
  s.caller.detach();
  s.resume(1);
  assert.deepEqual(s.take().map(({ kind, id }) => [kind, id]), [[Kind.cancel, request.id]]);

  s.call("b");
  const [next] = s.take();
  assert.equal(next.slot, request.slot);
  s.answer(request);
  assert.deepEqual(s.results, { a: ["canceled", true] }, "the late answer must not go to the slot's next call");
});

test("the end of a session fails what was sent, and keeps what was not for the new epoch", () => {
  const s = scene({ slots: 1 });
  s.call("sent");
  s.call("unsent");
  s.take();
  s.caller.reset("outcome_unknown", "");
  s.resume(1, 2);
  assert.deepEqual(s.results, { sent: ["outcome_unknown", true] });
  assert.deepEqual(s.take().map(({ text, flags, epoch }) => [text, flags, epoch]), [["unsent", 0, 2]]);
});

test("calls wait in order for bytes of credit, and one that can never fit fails", () => {
  const s = scene();
  s.call("first", { payload: new Uint8Array(60) });
  s.call("huge", { payload: new Uint8Array(61) });
  s.call("second", { payload: new Uint8Array(60) });
  s.call("small");
  const sent = s.take();
  assert.equal(sent.length, 1);
  s.answer(sent[0]);
  s.caller.pump(1);
  assert.deepEqual(s.take().map(({ payload }) => payload.length), [60, 5]);
  assert.deepEqual(s.results, { first: "ok", huge: ["too_large", false] });
});

test("a call without ids holds up only later calls with its key", () => {
  const s = scene();
  s.unknown.add("new");
  s.call("a", { service: "new", key: "k" });
  s.call("b", { key: "k" });
  s.call("c", { key: "other" });
  s.call("d");
  assert.deepEqual(texts(s.take()), ["c", "d"]);
  s.unknown.clear();
  s.caller.pump(1);
  assert.deepEqual(texts(s.take()), ["a", "b"]);
});

test("what waits for a connection is bounded", () => {
  const s = scene();
  s.caller.detach();
  s.call("fits", { payload: { length: maxWaitingBytes } });
  s.call("over");
  assert.deepEqual(s.results, { over: ["overloaded", false] });
});
