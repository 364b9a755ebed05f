import { decodeText } from "../src/bytes.js";
import { decodeEnvelope, FrameReader } from "../src/frame.js";

/** Reads a call's frame into one flat object. */
export function parse(bytes) {
  const reader = new FrameReader();
  reader.push(bytes);
  const frame = reader.next();
  const envelope = decodeEnvelope(frame.body);
  return { ...frame, ...envelope, text: decodeText(envelope.payload) };
}

/** Returns a repeatable source of integers below a bound. */
export function seeded(state) {
  return (bound) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * bound);
  };
}
