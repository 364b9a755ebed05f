// Checks the test vectors that all clients share. This client has no use for placement scores, since it dials only its seeds.

import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeText, encodeText, fromBase64 } from "../src/bytes.js";
import { decodeEnvelope, decodeHeaders, encodeCall, encodeFrame, encodeHeaders } from "../src/frame.js";
import { certify, importKey, isSignedBy, publicKeyOf, signLogin } from "../src/key.js";
import { decodeSegment, encodeSegment } from "../src/streams/segment.js";
import { hex, readFrame, unhex, vectors } from "./helpers.js";

/** Adds a test for each vector of a file. */
function check(file, checks) {
  for (const kind of ["valid", "invalid"]) {
    for (const vector of vectors(file)[kind]) test(`${file}, ${kind}: ${vector.name}`, () => checks[kind](vector));
  }
}

const headerOf = ({ from_id, from_sn, to_id, to_sn, service, kind, flags, message_id }) => ({ fromId: from_id, fromSn: from_sn, toId: to_id, toSn: to_sn, service, kind, flags, id: message_id });

check("frames", {
  valid({ header, body, frame }) {
    assert.equal(hex(encodeFrame(headerOf(header), unhex(body))), frame);
    assert.deepEqual(readFrame(unhex(frame)), { ...headerOf(header), body: unhex(body) });
  },
  invalid: ({ frame }) => assert.throws(() => readFrame(unhex(frame)), { code: "protocol" }),
});

check("envelopes", {
  valid({ header, envelope, frame }) {
    const headers = Object.fromEntries(envelope.headers);
    assert.equal(hex(encodeCall(headerOf(header), { ...envelope, key: encodeText(envelope.key), headers: encodeHeaders(headers), payload: unhex(envelope.payload) })), frame);
    const read = decodeEnvelope(readFrame(unhex(frame)));
    assert.deepEqual({ ...read, key: decodeText(read.key), headers: decodeHeaders(read.headers), payload: hex(read.payload) }, { ...envelope, headers });
  },
  invalid({ frame }) {
    const whole = readFrame(unhex(frame));
    assert.throws(() => decodeHeaders(decodeEnvelope(whole).headers), { code: /^(protocol|bad_request)$/ });
  },
});

check("segments", {
  valid({ segment: { service, flags, caller, provider, number, data, ...rest }, frame }) {
    const from = { caller, provider, number: BigInt(number), service, providing: (flags & 1) !== 0 };
    const segment = { ...rest, from, fin: (flags & 2) !== 0, ask: (flags & 4) !== 0, data: unhex(data) };
    assert.equal(hex(encodeSegment(segment)), frame);
    assert.deepEqual(decodeSegment(readFrame(unhex(frame))), segment);
  },
  invalid({ frame }) {
    const whole = readFrame(unhex(frame));
    assert.throws(() => decodeSegment(whole), { code: "protocol" });
  },
});

check("keys", {
  valid: async ({ key, public_key }) => assert.equal(await publicKeyOf(key), public_key),
  invalid: async ({ key, public_key }) => assert.notEqual(await publicKeyOf(key), public_key),
});

check("endpoint_keys", {
  async valid({ app_key, claims, key }) {
    const [head, signature, secret] = key.split(".");
    const read = await importKey(`${key}\n`);
    assert.deepEqual([read.address, read.expires, read.certificate], [claims.address, claims.expires * 1000, `${head}.${signature}`]);
    assert.ok(await isSignedBy(read, await publicKeyOf(app_key)));
    const options = { expires: new Date(read.expires), mayCall: claims.may_call, several: claims.several, list: claims.list };
    assert.equal(await certify(app_key, claims.address, options, secret), key);
  },
  invalid: ({ key }) => assert.rejects(importKey(key), { code: "bad_credentials" }),
});

const sign = async ({ key, address, nonce }) => signLogin(await importKey(key), address, fromBase64(nonce));

check("signatures", {
  valid: async (vector) => assert.equal(await sign(vector), vector.signature),
  invalid: async (vector) => assert.notEqual(await sign(vector), vector.signature),
});
