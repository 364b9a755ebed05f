import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeResults } from "../src/broadcast.js";
import { concat, copyBody, encodeJSON, encodeText, fromBase64 } from "../src/bytes.js";
import { copyHttp, decodeError } from "../src/errors.js";
import { decodeEnvelope, decodeHeaders, encodeCall, encodeFrame, encodeHeaders, FrameReader, Kind, Op } from "../src/frame.js";
import { importKey, signLogin } from "../src/key.js";
import { decodeSegment, encodeSegment, SegmentOp } from "../src/streams/segment.js";
import { parse, readFrame, seeded } from "./helpers.js";

const hex = (bytes) => Buffer.from(bytes).toString("hex");
const unhex = (text) => Uint8Array.from(Buffer.from(text, "hex"));

// The vectors of docs/protocol.md.
const nonce = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
const signature = "HbAO+l9tlq4Wy7/iEIgZx78SOfiHIyRABqhwSvdhGj6pSxck4RI3Wf8bDnYvGzyzdvc1mUMB0DQDWazVXlDlDw==";
const heartbeat = "0000000f000000000000fff801000000090d0a";
const request = "0000002c000000000200000101000000070000000000000000000300000005000003e80100056b016100016268690d0a";

test("a login is signed as in the vector, however the key's file was saved", async () => {
  for (const key of ["soe_example", "soe_example\n", "\ufeffsoe_example\r\n"]) {
    assert.equal(await signLogin(await importKey(key), "billing", fromBase64(nonce)), signature);
  }
});

test("frames are written as in the vectors", () => {
  assert.equal(hex(encodeFrame({ service: Op.heartbeat, kind: Kind.request, id: 9 })), heartbeat);
  const envelope = { slot: 3, epoch: 5, timeout: 1000, key: encodeText("k"), headers: encodeHeaders({ a: "b" }), payload: encodeText("hi") };
  assert.equal(hex(encodeCall({ toId: 2, service: 1, kind: Kind.request, id: 7 }, envelope)), request);
});

test("the vector's request is read back", () => {
  const { toId, service, id, slot, epoch, timeout, key, headers, text } = parse(unhex(request));
  assert.deepEqual([toId, service, id, slot, epoch, timeout, hex(key), decodeHeaders(headers), text], [2, 1, 7, 3, 5, 1000, "6b", { a: "b" }, "hi"]);
});

test("a request that names an endpoint is written and read as Go does it", () => {
  const vector = "0000002b000000000200000109000000070000000000000000000300000005000003e80100006b03616e6e68690d0a";
  const envelope = { slot: 3, epoch: 5, timeout: 1000, key: encodeText("k"), endpoint: "ann", payload: encodeText("hi") };
  assert.equal(hex(encodeCall({ toId: 2, service: 1, kind: Kind.request, id: 7 }, envelope)), vector);
  const { kind, endpoint, text } = parse(unhex(vector));
  assert.deepEqual([kind, endpoint, text], [Kind.request, "ann", "hi"]);
});

test("the results of a broadcast are read as Go writes them, and refused if they are cut short", () => {
  const vector = unhex("0203616e6e0000000268690303626f62000000137b22636f6465223a22646561646c696e65227d");
  const results = decodeResults(vector).map(({ endpoint, body, error }) => [endpoint, body && hex(body), error?.code]);
  assert.deepEqual(results, [["ann", "6869", undefined], ["bob", undefined, "deadline"]]);
  const endOfFirst = 11;
  for (let size = 1; size < vector.length; size++) if (size !== endOfFirst) assert.throws(() => decodeResults(vector.subarray(0, size)), { code: "protocol" });
});

test("a segment is written and read as in the vector", () => {
  const vector = "0000004300000000000000010700000000010200000000800000010000000080000002000000000000000300000000000000040000000000000005000000000001000068690d0a";
  const from = { caller: 2 ** 31 + 1, provider: 2 ** 31 + 2, number: 3n, service: 1, providing: false };
  const segment = { from, op: SegmentOp.data, fin: true, ask: false, offset: 4, received: 5, limit: 65536, data: encodeText("hi") };
  assert.equal(hex(encodeSegment(segment)), vector);
  assert.deepEqual(decodeSegment(readFrame(unhex(vector))), segment);
});

test("the largest session and MessageId survive", () => {
  const { caller, id } = parse(encodeCall({ service: 1, kind: Kind.response, id: 2 ** 32 - 1 }, { caller: 2 ** 53 - 1 }));
  assert.deepEqual([caller, id], [2 ** 53 - 1, 2 ** 32 - 1]);
});

test("frames are found wherever the stream is cut", () => {
  const random = seeded(1);
  const stream = concat(Array.from({ length: 50 }, (_, id) => encodeFrame({ service: 1, kind: Kind.notice, id }, new Uint8Array(id * 7).fill(id))));
  for (let round = 1; round < 200; round++) {
    const reader = new FrameReader();
    let seen = 0;
    for (let at = 0; at < stream.length; ) {
      const end = at + random(round * 3 + 1);
      reader.push(stream.subarray(at, end));
      at = end;
      for (let frame = reader.next(); frame; frame = reader.next()) {
        assert.deepEqual([frame.id, frame.body], [seen, new Uint8Array(seen * 7).fill(seen)]);
        seen++;
      }
    }
    assert.equal(seen, 50);
  }
});

test("a damaged frame is read or refused with an error code, and never crashes the reader", () => {
  const random = seeded(2);
  const codes = new Set();
  for (let round = 0; round < 20_000; round++) {
    const bytes = unhex(request);
    for (let n = 1 + random(3); n > 0; n--) bytes[random(bytes.length)] = random(256);
    try {
      const reader = new FrameReader();
      reader.push(bytes);
      const frame = reader.next();
      if (frame) decodeHeaders(decodeEnvelope(frame).headers);
    } catch (error) {
      codes.add(error.code);
    }
  }
  assert.deepEqual([...codes].sort(), ["bad_request", "protocol"]);
});

test("headers keep any name, and the first of a name wins", () => {
  const odd = JSON.parse('{"__proto__":"x","é":"ü"}');
  assert.deepEqual(decodeHeaders(encodeHeaders(odd)), odd);
  assert.deepEqual(decodeHeaders(concat([encodeHeaders({ a: "first" }), encodeHeaders({ a: "second" })])), { a: "first" });
  assert.throws(() => encodeHeaders({ a: "x".repeat(65536) }), { code: "too_large" });
  assert.throws(() => encodeHeaders({ ["a".repeat(256)]: "" }), { code: "bad_request" });
});

test("an error that cannot be read may have run", () => {
  for (const body of ["", "null", "oops", "{}"]) assert.equal(decodeError(encodeText(body)).maybeRan, true);
  assert.equal(decodeError(encodeText('{"code":"new_code","maybe_ran":false,"more":1}')).maybeRan, false);
});

test("a body is copied, a Buffer too", () => {
  const buffer = Buffer.from("abc");
  const copy = copyBody(buffer);
  buffer.fill(0);
  assert.deepEqual(copy, encodeText("abc"));
  assert.throws(() => copyBody({}), /invoke\(\) and json\(\)/);
});

test("an error keeps what an HTTP service answered", () => {
  const error = decodeError(encodeJSON({ code: "busy", message: "later", http: { status: 429, retry_after: 7, body: { a: 1 } } }));
  assert.deepEqual(error.http, { status: 429, retryAfter: 7000, body: { a: 1 } });
});

test("the body of a handler's http is cut to 16 KiB of text", () => {
  const long = "x".repeat(20_000);
  assert.equal(copyHttp({ status: 500, body: long }).body, long.slice(0, 16_384));
  assert.equal(copyHttp({ status: 500, body: [long] }).body, `["${long}`.slice(0, 16_384));
});
