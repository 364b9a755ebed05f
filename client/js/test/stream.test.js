// The web streams and the messages, over two tables that pass their segments straight to each other.

import assert from "node:assert/strict";
import { buffer, text } from "node:stream/consumers";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";

import { concat, decodeText } from "../src/bytes.js";
import { jsonStream, messages, SoeError } from "../src/index.js";
import { encodeMessage } from "../src/streams/messages.js";
import { Stream } from "../src/streams/stream.js";
import { newTables } from "./helpers.js";

/** Returns the two ends of a stream, and their tables. */
function newPair() {
  const tables = newTables();
  const changed = () => queueMicrotask(() => tables.exchange(performance.now()));
  const [caller, provider] = tables.open().map((end) => new Stream(end, changed));
  return { caller, provider, tables };
}

const large = new Uint8Array(1 << 20).map((_, i) => i % 251);

test("an end that has finished writing can still read, and a spent stream needs no close", async () => {
  const { caller, provider, tables } = newPair();
  const upload = ReadableStream.from([large, "!"]).pipeTo(caller.writable);
  assert.deepEqual(await buffer(provider.readable), Buffer.concat([large, Buffer.from("!")]));
  await upload;
  await provider.writable.getWriter().write("thanks");
  provider.close();
  await setImmediate();
  assert.deepEqual([caller.signal.reason.code, tables.caller.opened], ["reset", 1]);
  assert.equal(await text(caller.readable), "thanks");
  assert.deepEqual([tables.caller.opened, tables.provider.accepted], [0, 0]);
});

test("close delivers the writes that were not awaited, even if both ends do so at once", async () => {
  const { caller, provider } = newPair();
  const writer = provider.writable.getWriter();
  const writes = Promise.all([writer.write(large), writer.write("!"), writer.close()]);
  provider.close();
  assert.equal((await buffer(caller.readable)).length, large.length + 1);
  await writes;
  await assert.rejects(provider.readable.getReader().read(), { code: "closed" });

  const both = newPair();
  const blocked = [both.caller, both.provider].map((stream) => stream.writable.getWriter().write(large));
  both.caller.close();
  both.provider.close();
  await Promise.allSettled(blocked);
  await setImmediate();
  assert.deepEqual([both.tables.caller.opened, both.tables.provider.accepted], [0, 0]);
});

test("an abort interrupts a write that waits, and the other end reads its reason after the bytes", async () => {
  const { caller, provider } = newPair();
  const writer = caller.writable.getWriter();
  const write = assert.rejects(writer.write(large), { code: "disk" });
  await setImmediate();
  await writer.abort(new SoeError("disk", "unreadable")).catch(() => {});
  await write;
  const reader = provider.readable.getReader();
  assert.deepEqual((await reader.read()).value, large.slice(0, 65536));
  await assert.rejects(reader.read(), { code: "disk", message: "unreadable", maybeRan: true });
});

test("an upload whose source fails, or gives something other than bytes, does not end cleanly", async () => {
  const failing = new ReadableStream({ pull: (controller) => controller.error(new Error("gone")) });
  for (const [source, message] of [[failing, /gone/], [ReadableStream.from(["a", {}]), /not this object/]]) {
    const { caller, provider } = newPair();
    await assert.rejects(source.pipeTo(caller.writable), { message });
    await assert.rejects(text(provider.readable), { code: "canceled", message });
  }
});

test("a failure stops a pipe whose source is idle, but the other end's close fails only a write", async () => {
  const failed = newPair();
  const pipe = new ReadableStream().pipeTo(failed.caller.writable);
  failed.provider.abort(new Error("no room"));
  await assert.rejects(pipe, { code: "handler_error", message: "no room" });

  for (const use of [(writer) => writer.close(), (writer) => assert.rejects(writer.write("late"), { code: "reset" })]) {
    const { caller, provider } = newPair();
    provider.close();
    await setImmediate();
    await use(caller.writable.getWriter());
  }
});

test("a handler that stops reading can still answer, and a caller that does so aborts the stream", async () => {
  const { caller, provider } = newPair();
  await provider.readable.cancel();
  await provider.writable.getWriter().write("enough");
  for await (const chunk of caller.readable) {
    assert.equal(decodeText(chunk), "enough");
    break;
  }
  await setImmediate();
  assert.equal(provider.signal.reason.code, "canceled");
});

test("messages keep their order and bounds, whatever their size and however many receives wait", async () => {
  const { caller, provider } = newPair();
  const [ours, theirs] = [messages(caller), messages(provider)];
  const values = [null, "x".repeat(300_000), 0, { é: [1] }];
  const received = Promise.all([theirs.receive(), theirs.receive()]);
  await Promise.all([...values.map((value) => ours.send(value)), ours.closeWrite()]);
  assert.deepEqual([...(await received), ...(await Array.fromAsync(theirs))], values);
  await assert.rejects(theirs.send("x".repeat(4 << 20)), { code: "too_large" });
  await assert.rejects(theirs.send(() => {}), TypeError);
  await theirs.send();
  assert.equal(await ours.receive(), null);
});

test("bytes that are not messages are named as such", async () => {
  for (const [bytes, code, message] of [
    ["GET / HTTP/1.1", "too_large", /may not be sending messages/],
    [Uint8Array.of(0, 0), "bad_answer", /inside a message/],
    [encodeMessage("cut").subarray(0, 6), "bad_answer", /inside a message/],
    [concat([Uint8Array.of(0, 0, 0, 1), Uint8Array.of(123)]), "bad_answer", /not JSON/],
  ]) {
    const { caller, provider } = newPair();
    await ReadableStream.from([bytes]).pipeTo(provider.writable);
    await assert.rejects(messages(caller).receive(), { code, message });
  }
  const { caller, provider } = newPair();
  caller.close();
  await assert.rejects(jsonStream(() => [])(provider), { code: "bad_request", message: /before its request/ });
});
