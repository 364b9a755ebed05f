import { readFileSync } from "node:fs";

import { decodeText, empty } from "../src/bytes.js";
import { decodeEnvelope, FrameReader } from "../src/frame.js";
import { encodeAcceptance } from "../src/streams/segment.js";
import { StreamTable } from "../src/streams/table.js";

export const hex = (bytes) => Buffer.from(bytes).toString("hex");
export const unhex = (text) => Uint8Array.from(Buffer.from(text, "hex"));

/** Reads one file of the test vectors that all clients share. */
export const vectors = (name) => JSON.parse(readFileSync(new URL(`../../../test/conformance/vectors/${name}.json`, import.meta.url)));

/** Decodes one whole frame. */
export function readFrame(bytes) {
  const reader = new FrameReader();
  reader.push(bytes);
  return reader.next();
}

/** Reads a call's frame into one flat object. */
export function parse(bytes) {
  const frame = readFrame(bytes);
  const envelope = decodeEnvelope(frame);
  return { ...frame, ...envelope, text: decodeText(envelope.payload) };
}

/** Returns a repeatable source of integers below a bound. */
export function seeded(state) {
  return (bound) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * bound);
  };
}

/** Gives a segment's frame to a table. */
export const forward = (bytes, table, now) => table.receive(readFrame(bytes), now);

/** Returns the tables of streams of two clients. */
export function newTables(limits) {
  const [caller, provider] = [new StreamTable(limits), new StreamTable(limits)];
  caller.attach(2 ** 40);
  provider.attach(2 ** 41);
  return {
    caller,
    provider,
    /** Returns the caller's end and the provider's end of a new stream. */
    open(first = empty, fin = false) {
      const { end, payload } = caller.open(first, fin);
      end.address(3, 1);
      const accepted = provider.accept({ caller: caller.session, fromId: 2, service: 1 }, payload);
      end.receiveAcceptance(encodeAcceptance(provider.session), 0);
      return [end, accepted];
    },
    /** Passes segments both ways until there are none. */
    exchange(now) {
      do {
        for (const frame of provider.output(Infinity, now)) forward(frame, caller, now);
        for (const frame of caller.output(Infinity, now)) forward(frame, provider, now);
      } while (provider.hasOutput || caller.hasOutput);
    },
  };
}
