// The wire format of streams: segments, the payload of an OPEN, and its answer.

/** @import { Frame } from "../frame.js" */
import { empty, viewOf } from "../bytes.js";
import { SoeError } from "../errors.js";
import { allocateFrame, Kind, readUint64, writeUint64 } from "../frame.js";

/** What a segment does. Only the router sends replay. */
export const SegmentOp = { data: 1, close: 2, reset: 3, replay: 4 };
const SegmentFlag = { provider: 1, fin: 2, ask: 4 };

/** The most data in one segment, and in an OPEN. */
export const maxSegment = 32 << 10;
/** The size of an OPEN's payload without data. */
export const openingSize = 9;
const segmentSize = 50;

/**
 * @typedef {object} EndID names one end of a stream, across connections and leaders
 * @property {number} caller the calling session
 * @property {number} provider the providing session, which may be the same
 * @property {bigint} number chosen by the caller, which may use all 64 bits
 * @property {number} service
 * @property {boolean} providing whether it is the provider's end
 *
 * @typedef {object} Segment
 * @property {EndID} from the end that sends it, or that the router speaks for
 * @property {number} op
 * @property {boolean} fin whether the sender's bytes end with this segment's
 * @property {boolean} ask whether the sender wants an acknowledgement at once
 * @property {number} offset how many of the sender's bytes come before this segment
 * @property {number} received how many bytes the sender has had
 * @property {number} limit how many it takes in all
 * @property {Uint8Array} data
 */

/** @param {Pick<Segment, "from" | "op"> & Partial<Segment>} segment */
export function encodeSegment({ from, op, fin = false, ask = false, offset = 0, received = 0, limit = 0, data = empty }) {
  const { bytes, body } = allocateFrame({ service: from.service, kind: Kind.stream, id: 0 }, segmentSize + data.length);
  const view = viewOf(body);
  body[0] = op;
  body[1] = (from.providing ? SegmentFlag.provider : 0) | (fin ? SegmentFlag.fin : 0) | (ask ? SegmentFlag.ask : 0);
  writeUint64(view, 2, from.caller);
  writeUint64(view, 10, from.provider);
  view.setBigUint64(18, from.number);
  writeUint64(view, 26, offset);
  writeUint64(view, 34, received);
  writeUint64(view, 42, limit);
  body.set(data, segmentSize);
  return bytes;
}

/**
 * Decodes a STREAM frame, or throws if it is malformed. The result's data points into the frame.
 * @param {Frame} frame
 * @returns {Segment}
 */
export function decodeSegment({ service, body }) {
  if (body.length < segmentSize || body.length > segmentSize + maxSegment) throw new SoeError("protocol", `a segment has ${body.length} bytes`);
  const [op, flags] = body;
  if (op < SegmentOp.data || op > SegmentOp.replay || flags > 7) throw new SoeError("protocol", `a segment's op, ${op}, or its flags, ${flags}, are unknown`);
  const view = viewOf(body);
  const [caller, provider, offset, received, limit] = [2, 10, 26, 34, 42].map((at) => readUint64(view, at));
  if (!Number.isSafeInteger(Math.max(offset, received, limit))) throw new SoeError("protocol", "an offset in a segment is not below 2^53");
  const from = { caller, provider, number: view.getBigUint64(18), service, providing: (flags & SegmentFlag.provider) !== 0 };
  return { from, op, fin: (flags & SegmentFlag.fin) !== 0, ask: (flags & SegmentFlag.ask) !== 0, offset, received, limit, data: body.subarray(segmentSize) };
}

/** @typedef {{number: bigint, data: Uint8Array, fin: boolean}} Opening the caller's first bytes, and whether they are all */

/** @param {Opening} opening */
export function encodeOpening({ number, data, fin }) {
  const payload = new Uint8Array(openingSize + data.length);
  viewOf(payload).setBigUint64(0, number);
  payload[8] = fin ? SegmentFlag.fin : 0;
  payload.set(data, openingSize);
  return payload;
}

/**
 * Decodes the payload of an OPEN, or throws the error to answer it with.
 * @param {Uint8Array} payload
 * @returns {Opening}
 */
export function decodeOpening(payload) {
  if (payload.length < openingSize || payload.length > openingSize + maxSegment) {
    throw new SoeError("bad_request", `the payload has ${payload.length} bytes, and an OPEN has from ${openingSize} to ${openingSize + maxSegment}`);
  }
  if (payload[8] & ~SegmentFlag.fin) throw new SoeError("bad_request", `the flags of the OPEN, ${payload[8]}, are unknown`);
  return { number: viewOf(payload).getBigUint64(0), fin: payload[8] !== 0, data: payload.subarray(openingSize) };
}

/**
 * Returns the payload with which a session accepts an OPEN.
 * @param {number} session
 */
export function encodeAcceptance(session) {
  const payload = new Uint8Array(8);
  writeUint64(viewOf(payload), 0, session);
  return payload;
}

/**
 * Returns the session in the answer to an OPEN, or 0 if it names none.
 * @param {Uint8Array} payload
 */
export function decodeAcceptance(payload) {
  const session = payload.length === 8 ? readUint64(viewOf(payload), 0) : 0;
  return Number.isSafeInteger(session) ? session : 0;
}
