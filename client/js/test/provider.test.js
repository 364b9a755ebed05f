import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeText, empty, encodeText, viewOf } from "../src/bytes.js";
import { SoeError } from "../src/errors.js";
import { encodeHeaders, Flag, Kind } from "../src/frame.js";
import { runHandler } from "../src/handler.js";
import { Provider } from "../src/provider.js";
import { parse } from "./helpers.js";

function scene(limits = {}) {
  const frames = [];
  const running = new Map();
  const s = { now: 0, started: [], aborted: [] };
  const provider = new Provider(
    (bytes) => frames.push(parse(bytes)),
    (call, { payload }) => {
      const name = decodeText(payload);
      s.started.push(name);
      running.set(name, call);
      call.abort = () => s.aborted.push(name);
    },
    { window: 8, ...limits },
  );
  provider.attach(0);
  return Object.assign(s, {
    provider,
    request(name, slot, id, { key = "", retry = false, fromId = 3 } = {}) {
      const envelope = { caller: fromId, slot, timeout: 1000, key: encodeText(key), headers: empty, payload: encodeText(name) };
      provider.request({ id, fromId, fromSn: 0, service: 1, flags: retry ? Flag.retry : 0 }, envelope, s.now);
      provider.pump(s.now);
    },
    finish(name) {
      provider.finish(running.get(name), encodeText(name.toUpperCase()), s.now);
      provider.pump(s.now);
    },
    reconnect() {
      provider.detach();
      provider.attach(s.now);
    },
    holds(slot, id) {
      const entry = new Uint8Array(14);
      viewOf(entry).setUint32(4, 3);
      viewOf(entry).setUint16(8, slot);
      viewOf(entry).setUint32(10, id);
      return provider.probe(entry, s.now).length === 14;
    },
    /** Gives each answer's text, or its error's code with a "?" if the call may have run. */
    answers: () =>
      frames.splice(0).map(({ kind, text }) => (kind === Kind.response ? text : JSON.parse(text).code + (JSON.parse(text).maybe_ran ? "?" : ""))),
  });
}

const retry = { retry: true };

test("a resent call is answered from memory, or when its handler ends, and runs once", () => {
  const s = scene();
  s.request("a", 0, 1);
  s.request("b", 1, 2);
  s.request("c", 2, 3);
  s.finish("a");
  assert.deepEqual(s.answers(), ["A"]);
  s.reconnect();
  s.finish("b");
  assert.deepEqual(s.answers(), [], "a new leader knows no call until it is resent");
  assert.deepEqual([s.holds(0, 1), s.holds(1, 2), s.holds(2, 3), s.holds(0, 4), s.holds(3, 1)], [true, true, true, false, false]);
  s.request("a", 0, 1, retry);
  s.request("b", 1, 2, retry);
  s.request("c", 2, 3, retry);
  s.finish("c");
  assert.deepEqual(s.answers(), ["A", "B", "C"]);
  assert.deepEqual(s.started, ["a", "b", "c"]);
});

test("each request is answered, so that each returns its credit", () => {
  const s = scene();
  s.request("a", 0, 1);
  s.request("a", 0, 1, retry);
  s.finish("a");
  assert.deepEqual(s.answers(), ["A", "A"]);
});

test("calls with one key run one at a time in order, and others within the window", () => {
  const s = scene({ window: 2 });
  ["a", "b", "c"].forEach((name, i) => s.request(name, i, i, { key: "k" }));
  s.request("x", 3, 3);
  s.request("y", 4, 4);
  assert.deepEqual(s.started, ["a", "x"]);
  s.provider.cancel({ id: 1 }, { caller: 3, slot: 1 }, 0);
  s.finish("x");
  s.finish("y");
  assert.deepEqual(s.started, ["a", "x", "y"], "cancelling b must not let c overtake a");
  s.finish("a");
  assert.deepEqual(s.started, ["a", "x", "y", "c"]);
  assert.deepEqual(s.answers(), ["canceled", "X", "Y", "A"]);
});

test("a call past its deadline is not started, and if it was resent it may have run elsewhere", () => {
  const s = scene({ window: 1 });
  s.request("a", 0, 1);
  s.request("b", 1, 2);
  s.request("c", 2, 3, retry);
  s.now = 1000;
  s.finish("a");
  assert.deepEqual(s.answers(), ["A", "deadline", "deadline?"]);
  assert.deepEqual(s.started, ["a"]);
});

test("a later call on a slot aborts the one before, and an earlier one is never run, across the wrap of MessageIds", () => {
  const s = scene();
  s.request("a", 0, 2 ** 32 - 1);
  s.request("b", 0, 0);
  assert.deepEqual(s.aborted, ["a"]);
  assert.ok(s.holds(0, 2 ** 32 - 1), "it has not finished");
  s.finish("a");
  s.request("a", 0, 2 ** 32 - 1, retry);
  assert.deepEqual(s.answers(), ["A", "canceled?"]);
  assert.deepEqual(s.started, ["a", "b"]);
});

test("an answer is dropped at the deadline, and its call is forgotten a minute later", () => {
  const s = scene();
  s.request("a", 0, 1);
  s.finish("a");
  s.provider.sweep((s.now = 60_999));
  s.request("a", 0, 1, retry);
  assert.deepEqual(s.answers(), ["A", "reply_lost?"]);
  s.provider.sweep(61_000);
  assert.equal(s.holds(0, 1), false);
});

test("an empty answer is never dropped, or a failover would repeat a message that was handled", () => {
  const s = scene({ maxAnswerBytes: 1 });
  for (const [i, name] of ["", "a", "b"].entries()) {
    s.request(name, i, i);
    s.finish(name);
  }
  s.answers();
  s.request("", 0, 0, retry);
  s.provider.sweep((s.now = 60_999));
  s.request("", 0, 0, retry);
  assert.deepEqual(s.answers(), ["", ""]);
});

test("a message from the mailbox is answered with nothing, whatever its handler returns", async () => {
  const request = { key: empty, headers: encodeHeaders({ "soe-message": "1 1 0 shop" }), payload: empty };
  for (const result of ["ok", "over the limit", { rows: 1 }]) {
    const call = { durable: true, deadline: performance.now() + 60_000 };
    assert.deepEqual(await runHandler({ name: "send", handler: () => result }, call, request, () => "shop", 4), empty);
  }
});

test("over the cap the oldest answer goes, but after a reconnect the newest", () => {
  const s = scene({ maxAnswerBytes: 2 });
  const names = ["a", "b", "c", "d"];
  names.forEach((name, i) => {
    if (name === "d") s.reconnect();
    s.request(name, i, i);
    s.finish(name);
  });
  s.answers();
  names.forEach((name, i) => s.request(name, i, i, retry));
  assert.deepEqual(s.answers(), ["reply_lost?", "B", "C", "reply_lost?"]);
});

test("a full memory refuses only that app, and a refused keyed call cannot run after its successor", () => {
  const s = scene({ maxCalls: 1 });
  s.request("a", 0, 1);
  s.finish("a");
  s.now = 500;
  s.request("first", 1, 2, { key: "k" });
  s.now = 0; // so that its record is forgotten before the refusal
  s.request("second", 0, 3, { key: "k" });
  s.finish("second");
  s.request("other", 1, 1, { fromId: 4 });
  s.provider.sweep((s.now = 61_000)); // which makes room
  s.request("first", 1, 2, { key: "k", retry: true });
  assert.deepEqual(s.answers(), ["A", "overloaded", "SECOND", "overloaded?"]);
  assert.deepEqual(s.started, ["a", "second", "other"]);
});

test("a refused keyed call is held, so that no other instance runs it, for as long as the router may act on that", () => {
  const s = scene({ maxCalls: 0 });
  s.request("unkeyed", 0, 1);
  s.request("a", 1, 2, { key: "k" });
  s.request("b", 2, 4, { key: "k" });
  assert.deepEqual([1, 2, 3, 4, 5].map((id) => s.holds(1, id)), [false, true, true, true, false]);
  s.provider.sweep((s.now = 3_659_999));
  assert.ok(s.holds(1, 2));
  s.provider.sweep((s.now += 3_660_000));
  assert.ok(!s.holds(1, 2));
});

test("the end of a session aborts what runs, starts nothing that waited, and forgets all", () => {
  const s = scene({ window: 1 });
  s.request("a", 0, 1, { key: "k" });
  s.request("b", 1, 2, { key: "k" });
  s.request("c", 2, 3);
  s.provider.reset(new SoeError("canceled", ""));
  assert.deepEqual([s.aborted, s.holds(0, 1), s.holds(1, 2)], [["a"], false, false]);

  s.provider.attach(0);
  s.request("again", 0, 1, { key: "k" });
  s.finish("a");
  assert.deepEqual([s.started, s.answers(), s.holds(0, 1)], [["a", "again"], [], true]);
});
