import assert from "node:assert/strict";
import { test } from "node:test";

import { empty, encodeText } from "../src/bytes.js";
import { SoeError } from "../src/errors.js";
import { decodeHeaders, encodeHeaders } from "../src/frame.js";
import { cutMark, cutStreamHeader, encodeCallHeaders, parseOffer, withStreamHeader } from "../src/large/header.js";
import { Offer } from "../src/large/offer.js";
import { Source } from "../src/large/source.js";
import { encodeAcceptance, encodeOpening } from "../src/streams/segment.js";
import { newTables, readFrame, seeded } from "./helpers.js";

test("the header counts only as the first, and only if it is whole", () => {
  const rest = encodeHeaders({ a: "b" });
  assert.deepEqual(cutStreamHeader(withStreamHeader("call", rest)), { value: "call", rest });
  for (const headers of [empty, encodeHeaders({ a: "b", "soe-stream": "call" }), encodeHeaders({ "soe-streams": "x" }), withStreamHeader("call", empty).subarray(0, -1)]) {
    assert.deepEqual(cutStreamHeader(headers), { rest: headers });
  }
  const random = seeded(4);
  for (let round = 0; round < 5000; round++) {
    const damaged = withStreamHeader("7 1", rest);
    damaged[random(damaged.length)] = random(256);
    const headers = damaged.slice(0, 1 + random(damaged.length));
    const { value, rest: left } = cutStreamHeader(headers);
    assert.equal(left.length < headers.length, value !== undefined);
    assert.ok((parseOffer(value, 7) ?? 0n) < 10n);
  }
});

test("a user's header of the same name passes, unless it would be taken for a mark", () => {
  for (const [value, opens, passes] of [["orders", false, true], ["call", false, true], ["7 3", false, false], ["7 3", true, true], ["call", true, false]]) {
    const headers = { "soe-stream": value };
    const want = passes ? encodeHeaders(headers) : empty;
    assert.deepEqual(encodeCallHeaders(headers, opens, undefined), want);
    assert.deepEqual(cutMark(encodeHeaders(headers), opens).rest, want);
  }
});

test("an offer is ignored unless it is the caller's own, and well formed", () => {
  assert.equal(parseOffer("7 18446744073709551615", 7), 2n ** 64n - 1n);
  for (const value of [undefined, "", "call", "8 1", "7", "7 -1", "7 0x1", "7 1 2", "7 18446744073709551616"]) assert.equal(parseOffer(value, 7), undefined, value);
});

test("an offered stream has the answer if it is accepted, or if its segment comes before an error", () => {
  const lost = new SoeError("outcome_unknown", "gone");
  const acceptedBy = (session) => ({ headers: withStreamHeader("", empty), payload: encodeAcceptance(session) });
  const plain = { headers: empty, payload: encodeText("8 bytes!") };
  for (const [name, segmentFirst, error, envelope, want] of [
    ["an answer that fits", false, undefined, plain, "unused"],
    ["an answer that echoes the offer", false, undefined, { ...plain, headers: withStreamHeader("7 1", empty) }, "unused"],
    ["an error", false, lost, plain, "outcome_unknown"],
    ["an acceptance", false, undefined, acceptedBy(2 ** 41), "taken"],
    ["an acceptance that names no session", false, undefined, acceptedBy(0), "protocol"],
    ["an error after a segment", true, lost, plain, "taken"],
    ["a second run's acceptance", true, undefined, acceptedBy(5), "taken"],
    ["a second run's answer that fits", true, undefined, plain, "unused"],
  ]) {
    const { caller, provider, exchange } = newTables();
    const offer = new Offer(caller);
    const number = parseOffer(decodeHeaders(offer.make({ appId: 3, serviceId: 1 }, empty))["soe-stream"], caller.session);
    if (segmentFirst) {
      provider.accept({ caller: caller.session, fromId: 2, service: 1 }, encodeOpening({ number, data: empty, fin: true }));
      caller.receive({ ...readFrame(provider.output(1, 0)[0]), fromId: 3 }, 0);
    }
    const failure = offer.receiveAnswer(error, envelope, 0);
    offer.withdraw(failure);
    assert.equal(failure?.code ?? (offer.taken ? "taken" : "unused"), want, name);
    assert.equal(offer.taken?.id.provider, want === "taken" ? provider.session : undefined, name);
    exchange(0);
    assert.equal(caller.opened, want === "taken" ? 1 : 0, name);
  }
});

test("a call goes without an offer when there is no room for its stream or its header", () => {
  for (const [limits, headers] of [[{ streams: 0 }, empty], [{}, encodeHeaders({ a: "x".repeat(65_530) })]]) {
    const { caller } = newTables(limits);
    assert.equal(new Offer(caller).make({ appId: 3, serviceId: 1 }, headers), headers);
    assert.equal(caller.opened, 0);
  }
});

test("a source is read one byte past the limit, and then no faster than it is written", async () => {
  let chunks = 0;
  const source = new Source(new ReadableStream({ pull: (controller) => controller.enqueue(`${chunks++}abc`) }, { highWaterMark: 0 }));
  const head = await source.readHead(5);
  assert.deepEqual([head, chunks], [encodeText("0abc1a"), 2]);
  let written = "";
  const write = (bytes) => {
    written += Buffer.from(bytes);
    if (chunks === 3) source.cancel(new Error("stop"));
  };
  await assert.rejects(source.copyTo(head, new WritableStream({ write, close: () => assert.fail("it closed") })), /stop/);
  assert.equal(written, "0abc1abc2abc");
});
