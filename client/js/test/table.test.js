// Two tables of streams, with the test as the router between them.

import assert from "node:assert/strict";
import { test } from "node:test";

import { concat, decodeText, empty, encodeText } from "../src/bytes.js";
import { SoeError } from "../src/errors.js";
import { ByteQueue } from "../src/streams/buffer.js";
import { decodeSegment, encodeAcceptance, encodeOpening, encodeSegment, SegmentOp } from "../src/streams/segment.js";
import { forward, newTables, readFrame, seeded } from "./helpers.js";

const pattern = (size, seed) => Uint8Array.from({ length: size }, (_, i) => (i * 7 + (i >> 8) + seed) & 255);

test("a queue gives back its bytes, whatever the sizes of the pieces", () => {
  const random = seeded(1);
  const bytes = pattern(1 << 20, 0);
  const queue = new ByteQueue();
  for (let pushed = 0, taken = 0; taken < bytes.length; ) {
    const piece = bytes.subarray(pushed, pushed + random(20_000));
    queue.push(piece);
    pushed += piece.length;
    const count = Math.min(random(25_000), queue.size);
    assert.deepEqual(queue.take(count), bytes.slice(taken, taken + count));
    taken += count;
  }
});

test("every byte and each end arrive, although segments are lost and replayed", () => {
  for (let seed = 1; seed <= 200; seed++) {
    const random = seeded(seed);
    const { caller, provider, open } = newTables({ initialWindow: 64, maxWindow: 1024, budget: 2048 });
    const sides = [open(), open(), open()].flatMap((ends) => {
      const pair = ends.map((end) => ({ end, bytes: pattern(random(3000), random(256)), written: 0, read: [] }));
      [pair[0].peer, pair[1].peer] = [pair[1], pair[0]];
      return pair;
    });
    const links = [{ from: caller, to: provider, frames: [] }, { from: provider, to: caller, frames: [] }];
    for (let now = 0; caller.opened + provider.accepted > 0; now += random(5)) {
      assert.ok(now < 1e6, `seed ${seed} hangs`);
      const side = sides[random(sides.length)];
      const { end } = side;
      if (!end.closed) {
        if (side.written < side.bytes.length) side.written += end.write(side.bytes.subarray(side.written, side.written + random(500)));
        else end.closeWrite();
        side.read.push(end.read(random(500), now));
        if (end.eof && side.written === side.bytes.length) end.close();
      }
      const link = links[random(2)];
      link.frames.push(...link.from.output(random(300), now));
      for (const frame of link.frames.splice(0, random(6))) forward(frame, link.to, now);
      if (random(60) === 0) {
        // One segment is lost. Those after it still arrive, and then the sender replays.
        link.frames.splice(random(link.frames.length), 1);
        for (const { from } of links) from.attach(from.session);
      }
      assert.ok(Math.max(...[caller, provider].flatMap(({ used }) => [used.sending, used.receiving])) <= 2048);
    }
    for (const { read, peer } of sides) assert.deepEqual(concat(read), peer.bytes, `seed ${seed}`);
    for (const { size, used } of [caller, provider]) assert.deepEqual([size, used], [0, { sending: 0, receiving: 0 }]);
  }
});

test("a stream that is not read takes one window, and holds up no other", () => {
  const { open, exchange } = newTables();
  const [[stalled], [writer, reader]] = [open(), open()];
  assert.equal(stalled.write(new Uint8Array(1 << 20)), 65536);
  writer.write(encodeText("hi"));
  exchange(1000);
  assert.deepEqual([stalled.write(new Uint8Array(1)), decodeText(reader.read(9, 1000))], [0, "hi"]);
});

test("the window grows to its limit on a long link, and starts over on a new connection", () => {
  const { caller, provider, open } = newTables();
  const [writer, reader] = open();
  const bytes = new Uint8Array(16 << 20);
  let now = 0;
  const roundTrip = () => {
    const count = writer.write(bytes);
    now += 60;
    for (const frame of caller.output(Infinity, now)) forward(frame, provider, now);
    reader.read(Infinity, now);
    for (const frame of provider.output(Infinity, now)) forward(frame, caller, now);
    return count >> 10;
  };
  assert.deepEqual(Array.from({ length: 10 }, roundTrip), [64, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 8192]);
  provider.attach(provider.session);
  assert.deepEqual(Array.from({ length: 2 }, roundTrip), [8192, 64]);
});

test("bytes are acknowledged within 100 ms, though nobody reads them", () => {
  const { provider, open, exchange } = newTables();
  open()[0].write(encodeText("hi"));
  exchange(0);
  assert.deepEqual([provider.ackAt, provider.output(1, 99)], [100, []]);
  assert.equal(decodeSegment(readFrame(provider.output(1, 100)[0])).received, 2);
});

test("an error comes after the bytes before it, and is cut to fit a segment", () => {
  const { open, exchange } = newTables();
  const [writer, reader] = open();
  writer.write(encodeText("part"));
  writer.close(new SoeError("disk", "\0".repeat(8000)));
  exchange(0);
  assert.deepEqual([decodeText(reader.read(9, 0)), reader.eof, reader.error.code, reader.error.message.length], ["part", false, "disk", 2048]);
});

test("a segment that breaks the rules ends its stream at both ends", () => {
  for (const [segment, message] of [
    [{ received: 1 }, /never sent/],
    [{ offset: 65536, data: Uint8Array.of(1) }, /more than it was granted/],
    [{ offset: 2, data: Uint8Array.of(1) }, /beyond its FIN/],
    [{ offset: 1, fin: true }, /beyond its FIN/],
  ]) {
    const { provider, open, exchange } = newTables();
    const [writer, reader] = open(encodeText("hi"), true);
    forward(encodeSegment({ from: writer.id, op: SegmentOp.data, ...segment }), provider, 0);
    exchange(0);
    assert.deepEqual([reader.error.code, writer.error.code], ["protocol", "reset"]);
    assert.match(reader.error.message, message);
  }
});

test("a segment that overtakes the answer binds the stream, but only if it is from the app that was called", () => {
  const { caller, provider } = newTables();
  const { end, payload } = caller.open(empty, false);
  end.address(3, 1);
  provider.accept({ caller: caller.session, fromId: 2, service: 1 }, payload).write(encodeText("early"));
  const frame = readFrame(provider.output(1, 0)[0]);
  caller.receive({ ...frame, fromId: 4 }, 0);
  assert.deepEqual([end.bound, decodeSegment(readFrame(caller.output(1, 0)[0])).op], [false, SegmentOp.reset]);
  caller.receive({ ...frame, fromId: 3 }, 0);
  assert.equal(decodeText(end.read(9, 0)), "early");
  assert.equal(end.receiveAcceptance(encodeAcceptance(provider.session + 1), 0).code, "protocol");
  assert.equal(end.receiveAcceptance(encodeAcceptance(provider.session), 0), undefined);
});

test("a provider keeps its limits for each app and for all, until a stream has ended and is closed", () => {
  const { provider } = newTables({ streams: 1 });
  // These numbers differ only in a bit that a JavaScript number would lose.
  const accept = (fromId, n) => provider.accept({ caller: 9, fromId, service: 1 }, encodeOpening({ number: 2n ** 63n + n, data: empty, fin: false }));
  const first = accept(2, 0n);
  assert.throws(() => accept(3, 0n), { code: "bad_request", message: /in use/ });
  assert.throws(() => accept(2, 1n), { code: "overloaded", message: /from this app/ });
  accept(3, 1n);
  provider.endAll("closed", "over");
  assert.throws(() => accept(4, 2n), { code: "overloaded", message: /has 2 streams/ });
  first.close();
  assert.equal(accept(2, 2n).error, undefined);
});

test("a damaged segment or OPEN is taken or refused with an error code, and never crashes a table", () => {
  const random = seeded(3);
  const codes = new Set();
  for (let round = 0; round < 10_000; round++) {
    const { provider, open } = newTables();
    const [writer] = open();
    const frame = readFrame(encodeSegment({ from: writer.id, op: SegmentOp.data, limit: 65536, data: encodeText("hi") }));
    for (let n = 1 + random(3); n > 0; n--) frame.body[random(frame.body.length)] = random(random(2) ? 8 : 256);
    const body = frame.body.subarray(0, random(4) ? undefined : random(52));
    try {
      provider.receive({ ...frame, body }, 0);
      provider.accept({ caller: 9, fromId: 2, service: 1 }, body);
    } catch (error) {
      codes.add(error.code);
    }
    provider.output(Infinity, 1000);
  }
  assert.deepEqual([...codes].sort(), ["bad_request", "protocol"]);
});
