import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeText, empty, encodeText, viewOf } from "../src/bytes.js";
import { SoeError } from "../src/errors.js";
import { encodeHeaders, Flag, Kind } from "../src/frame.js";
import { runHandler } from "../src/handler.js";
import { Provider } from "../src/provider.js";
import { parse } from "./helpers.js";

/** Returns a connected Provider with a manual clock, whose handlers run until the test finishes them. */
function newFixture(limits = {}) {
  const frames = [];
  const running = new Map();
  const f = { now: 0, started: [], aborted: [] };
  const provider = new Provider(
    (bytes) => frames.push(parse(bytes)),
    (call, { payload }) => {
      const name = decodeText(payload);
      f.started.push(name);
      running.set(name, call);
      call.abort = () => f.aborted.push(name);
    },
    { window: 8, ...limits },
  );
  provider.attach(0);
  return Object.assign(f, {
    provider,
    request(name, slot, id, { key = "", retry = false, fromId = 3, endpoint = "", kind = Kind.request } = {}) {
      const envelope = { caller: fromId, slot, timeout: 1000, key: encodeText(key), headers: empty, endpoint, payload: encodeText(name) };
      provider.request({ id, fromId, fromSn: 0, service: 1, kind, flags: retry ? Flag.retry : 0 }, envelope, f.now);
      provider.startReady(f.now);
    },
    finish(name) {
      provider.finish(running.get(name), encodeText(name.toUpperCase()), f.now);
      provider.startReady(f.now);
    },
    accept: (name) => provider.accept(running.get(name), encodeText("accepted")),
    reconnect() {
      provider.detach();
      provider.attach(f.now);
    },
    holds(slot, id) {
      const entry = new Uint8Array(14);
      viewOf(entry).setUint32(4, 3);
      viewOf(entry).setUint16(8, slot);
      viewOf(entry).setUint32(10, id);
      return provider.probe(entry, f.now).length === 14;
    },
    /** Gives each answer's text, or its error's code with a "?" if the call may have run. */
    answers: () =>
      frames.splice(0).map(({ kind, text }) => (kind === Kind.response ? text : JSON.parse(text).code + (JSON.parse(text).maybe_ran ? "?" : ""))),
  });
}

const retry = { retry: true };

test("a resent call is answered from memory, or when its handler ends, and runs once", () => {
  const f = newFixture();
  f.request("a", 0, 1);
  f.request("b", 1, 2);
  f.request("c", 2, 3);
  f.finish("a");
  assert.deepEqual(f.answers(), ["A"]);
  f.reconnect();
  f.finish("b");
  assert.deepEqual(f.answers(), [], "a new leader knows no call until it is resent");
  assert.deepEqual([f.holds(0, 1), f.holds(1, 2), f.holds(2, 3), f.holds(0, 4), f.holds(3, 1)], [true, true, true, false, false]);
  f.request("a", 0, 1, retry);
  f.request("b", 1, 2, retry);
  f.request("c", 2, 3, retry);
  f.finish("c");
  assert.deepEqual(f.answers(), ["A", "B", "C"]);
  assert.deepEqual(f.started, ["a", "b", "c"]);
});

test("each request is answered, so that each returns its credit", () => {
  const f = newFixture();
  f.request("a", 0, 1);
  f.request("a", 0, 1, retry);
  f.finish("a");
  assert.deepEqual(f.answers(), ["A", "A"]);
});

test("calls with one key run one at a time in order, and others within the window", () => {
  const f = newFixture({ window: 2 });
  ["a", "b", "c"].forEach((name, i) => f.request(name, i, i, { key: "k" }));
  f.request("x", 3, 3);
  f.request("y", 4, 4);
  assert.deepEqual(f.started, ["a", "x"]);
  f.provider.cancel({ id: 1 }, { caller: 3, slot: 1 }, 0);
  f.finish("x");
  f.finish("y");
  assert.deepEqual(f.started, ["a", "x", "y"], "cancelling b must not let c overtake a");
  f.finish("a");
  assert.deepEqual(f.started, ["a", "x", "y", "c"]);
  assert.deepEqual(f.answers(), ["canceled", "X", "Y", "A"]);
});

test("a call past its deadline is not started, and if it was resent it may have run elsewhere", () => {
  const f = newFixture({ window: 1 });
  f.request("a", 0, 1);
  f.request("b", 1, 2);
  f.request("c", 2, 3, retry);
  f.now = 1000;
  f.finish("a");
  assert.deepEqual(f.answers(), ["A", "deadline", "deadline?"]);
  assert.deepEqual(f.started, ["a"]);
});

test("a later call on a slot aborts the one before, and an earlier one is never run, across the wrap of MessageIds", () => {
  const f = newFixture();
  f.request("a", 0, 2 ** 32 - 1);
  f.request("b", 0, 0);
  assert.deepEqual(f.aborted, ["a"]);
  assert.ok(f.holds(0, 2 ** 32 - 1), "it has not finished");
  f.finish("a");
  f.request("a", 0, 2 ** 32 - 1, retry);
  assert.deepEqual(f.answers(), ["A", "canceled?"]);
  assert.deepEqual(f.started, ["a", "b"]);
});

test("an answer is dropped at the deadline, and its call is forgotten a minute later", () => {
  const f = newFixture();
  f.request("a", 0, 1);
  f.finish("a");
  f.now = 60_999;
  f.provider.sweep(f.now);
  f.request("a", 0, 1, retry);
  assert.deepEqual(f.answers(), ["A", "reply_lost?"]);
  f.provider.sweep(61_000);
  assert.equal(f.holds(0, 1), false);
});

test("an empty answer is never dropped, or a failover would repeat a message that was handled", () => {
  const f = newFixture({ maxAnswerBytes: 1 });
  for (const [i, name] of ["", "a", "b"].entries()) {
    f.request(name, i, i);
    f.finish(name);
  }
  f.answers();
  f.request("", 0, 0, retry);
  f.now = 60_999;
  f.provider.sweep(f.now);
  f.request("", 0, 0, retry);
  assert.deepEqual(f.answers(), ["", ""]);
});

test("a message from the mailbox is answered with nothing, whatever its handler returns", async () => {
  const request = { key: empty, headers: encodeHeaders({ "soe-message": "1 1 0 shop" }), payload: empty };
  for (const result of ["ok", "over the limit", { rows: 1 }]) {
    const call = { durable: true, deadline: performance.now() + 60_000 };
    assert.deepEqual(await runHandler({ name: "send", handler: () => result }, call, request, { callerName: () => "shop", maxPayload: 4 }), empty);
  }
});

test("over the cap the oldest answer goes, but after a reconnect the newest", () => {
  const f = newFixture({ maxAnswerBytes: 2 });
  const names = ["a", "b", "c", "d"];
  names.forEach((name, i) => {
    if (name === "d") f.reconnect();
    f.request(name, i, i);
    f.finish(name);
  });
  f.answers();
  names.forEach((name, i) => f.request(name, i, i, retry));
  assert.deepEqual(f.answers(), ["reply_lost?", "B", "C", "reply_lost?"]);
});

test("the limit on records refuses only that app, and a refused keyed call cannot run after its successor", () => {
  const f = newFixture({ maxCalls: 1 });
  f.request("a", 0, 1);
  f.finish("a");
  f.now = 500;
  f.request("first", 1, 2, { key: "k" });
  f.now = 0; // so that its record is forgotten before the refusal
  f.request("second", 0, 3, { key: "k" });
  f.finish("second");
  f.request("other", 1, 1, { fromId: 4 });
  f.now = 61_000;
  f.provider.sweep(f.now); // which makes room
  f.request("first", 1, 2, { key: "k", retry: true });
  assert.deepEqual(f.answers(), ["A", "overloaded", "SECOND", "overloaded?"]);
  assert.deepEqual(f.started, ["a", "second", "other"]);
});

test("one endpoint cannot use up the records of its app", () => {
  const f = newFixture({ maxCalls: 512, window: 2000 });
  let slot = 0;
  const taken = (endpoint) => {
    const before = f.started.length;
    for (let i = 0; i < 600; i++) f.request("a", slot++, 1, { endpoint });
    return f.started.length - before;
  };
  assert.deepEqual(["greedy", "modest", ""].map(taken), [256, 2, 512]);
  f.provider.reset(new SoeError("canceled", ""));
  assert.equal(taken("modest"), 256);
});

test("a refused keyed call is held, so that no other instance runs it, for as long as the router may act on that", () => {
  const f = newFixture({ maxCalls: 0 });
  f.request("unkeyed", 0, 1);
  f.request("a", 1, 2, { key: "k" });
  f.request("b", 2, 4, { key: "k" });
  assert.deepEqual([1, 2, 3, 4, 5].map((id) => f.holds(1, id)), [false, true, true, true, false]);
  f.now = 3_659_999;
  f.provider.sweep(f.now);
  assert.ok(f.holds(1, 2));
  f.now += 3_660_000;
  f.provider.sweep(f.now);
  assert.ok(!f.holds(1, 2));
});

test("the end of a session aborts what runs, starts nothing that waited, and forgets all", () => {
  const f = newFixture({ window: 1 });
  f.request("a", 0, 1, { key: "k" });
  f.request("b", 1, 2, { key: "k" });
  f.request("c", 2, 3);
  f.provider.reset(new SoeError("canceled", ""));
  assert.deepEqual([f.aborted, f.holds(0, 1), f.holds(1, 2)], [["a"], false, false]);

  f.provider.attach(0);
  f.request("again", 0, 1, { key: "k" });
  f.finish("a");
  assert.deepEqual([f.started, f.answers(), f.holds(0, 1)], [["a", "again"], [], true]);
});

test("the acceptance of a stream is kept when other answers are dropped", () => {
  const f = newFixture({ maxAnswerBytes: 0 });
  f.request("open", 0, 1, { kind: Kind.open });
  f.accept("open");
  f.finish("open");
  f.provider.sweep(2000);
  f.request("open", 0, 1, { kind: Kind.open, retry: true });
  assert.deepEqual([f.started, f.answers()], [["open"], ["accepted", "accepted"]]);
});

test("a call that has accepted a stream keeps its key until it finishes, and outlives its slot", () => {
  const f = newFixture();
  f.request("large", 0, 1, { key: "k" });
  f.accept("large");
  f.reconnect();
  f.request("large", 0, 1, { key: "k", retry: true });
  f.request("next", 0, 2, { key: "k" });
  assert.deepEqual([f.started, f.aborted, f.answers()], [["large"], [], ["accepted", "accepted"]]);
  f.finish("large");
  assert.deepEqual([f.started, f.answers()], [["large", "next"], []]);
});
