import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeResults } from "../src/broadcast.js";
import { concat, copyBody, encodeJSON, encodeText } from "../src/bytes.js";
import { copyHttp, decodeError } from "../src/errors.js";
import { decodeEnvelope, decodeHeaders, encodeFrame, encodeHeaders, FrameReader, Kind } from "../src/frame.js";
import { hex, seeded, unhex, vectors } from "./helpers.js";

test("the results of a broadcast are read as Go writes them, and refused if they are cut short", () => {
  const vector = unhex("0203616e6e0000000268690303626f62000000137b22636f6465223a22646561646c696e65227d");
  const results = decodeResults(vector).map(({ endpoint, body, error }) => [endpoint, body && hex(body), error?.code]);
  assert.deepEqual(results, [["ann", "6869", undefined], ["bob", undefined, "deadline"]]);
  const endOfFirst = 11;
  for (let size = 1; size < vector.length; size++) if (size !== endOfFirst) assert.throws(() => decodeResults(vector.subarray(0, size)), { code: "protocol" });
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
  const request = vectors("envelopes").valid[0].frame;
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
