// The wire format: frames, the envelope of a call, and a reader that finds frames in a stream.

import { concat, decodeText, empty, encodeText, viewOf } from "./bytes.js";
import { SoeError } from "./errors.js";

/** The low three bits of a frame's type byte. */
export const Kind = { request: 1, response: 2, error: 3, cancel: 4, notice: 5, open: 6, stream: 7 };
/** The other bits of a frame's type byte. `named` says that the envelope has the name of an endpoint. */
export const Flag = { named: 0x08, retry: 0x10, wait: 0x20, durable: 0x40 };

/** The codes of control requests and notices. An answer's code is one less. */
export const Op = {
  hello: -1, login: -2, logout: -4, reload: -6, heartbeat: -8, window: -10, probe: -12, goaway: -14, leader: -15,
  backlog: -16, renew: -20, presence: -22, watch: -24, unsent: -26,
};

/** As the instance of a request that names an endpoint, this makes it a broadcast. */
export const everyLogin = 255;

/**
 * Returns the id that users see of a call.
 * @param {number} session the calling session
 * @param {number} messageId
 */
export const callIdOf = (session, messageId) => `${session}-${messageId}`;

/** The longest order key, in bytes. */
export const maxKey = 255;
/** The most bytes that the headers of a call take. */
export const maxHeaders = 65535;
/** The longest timeout of a call, in milliseconds. */
export const maxTimeout = 3_600_000;
/** How long a provider remembers a call after its deadline. */
export const forgetAfter = 60_000;
/** The size of one entry of a PROBE: a session, a slot and a MessageId. */
export const probeEntrySize = 14;

const headerSize = 17;
const envelopeSize = 21;
/** The Length of a frame without a body. Length does not count its own four bytes. */
const minLength = 15;
/** The protocol's Limiter field, CR LF, which ends every frame. */
const limiter = 0x0d0a;

/**
 * @typedef {object} Header
 * @property {number} [fromId] the sending app
 * @property {number} [fromSn] the sending instance
 * @property {number} [toId] the receiving app
 * @property {number} [toSn] the receiving instance, or 0 for any
 * @property {number} service the id of a service, or an Op
 * @property {number} kind
 * @property {number} [flags]
 * @property {number} id the MessageId
 *
 * @typedef {Required<Header> & {body: Uint8Array}} Frame
 *
 * @typedef {object} Envelope the body of a call's frame
 * @property {number} caller the calling session
 * @property {number} slot
 * @property {number} epoch
 * @property {number} timeout the milliseconds until the deadline
 * @property {Uint8Array} key the order key
 * @property {Uint8Array} headers
 * @property {string} endpoint from a caller the endpoint that it calls, and for a provider the one that is calling, or ""
 * @property {Uint8Array} payload
 */

/**
 * Reports whether a frame is a control message, and not part of a call or a stream.
 * @param {Header} frame
 */
export const isControl = (frame) => frame.service <= -1 && frame.service >= -100;

/**
 * Reports whether MessageId a comes before b. MessageIds wrap around at 2^32.
 * @param {number} a
 * @param {number} b
 */
export const isBefore = (a, b) => ((a - b) | 0) < 0;

/** @param {string} message */
const malformed = (message) => new SoeError("protocol", message);

/**
 * Returns a frame whose header and limiter are filled in, and the part of it that is its body.
 * @param {Header} header
 * @param {number} size the size of the body, which is left zero
 */
export function allocateFrame({ fromId = 0, fromSn = 0, toId = 0, toSn = 0, service, kind, flags = 0, id }, size) {
  const bytes = new Uint8Array(headerSize + size + 2);
  const view = viewOf(bytes);
  view.setUint32(0, bytes.length - 4);
  view.setUint16(4, fromId);
  view.setUint8(6, fromSn);
  view.setUint16(7, toId);
  view.setUint8(9, toSn);
  view.setInt16(10, service);
  view.setUint8(12, kind | flags);
  view.setUint32(13, id);
  view.setUint16(bytes.length - 2, limiter);
  return { bytes, body: bytes.subarray(headerSize, -2) };
}

/**
 * Encodes a frame with any body.
 * @param {Header} header
 * @param {Uint8Array} body
 */
export function encodeFrame(header, body = empty) {
  const { bytes } = allocateFrame(header, body.length);
  bytes.set(body, headerSize);
  return bytes;
}

/**
 * Encodes a frame whose body is an envelope.
 * @param {Header} header
 * @param {Partial<Envelope>} envelope
 */
export function encodeCall(header, { caller = 0, slot = 0, epoch = 0, timeout = 0, key = empty, headers = empty, endpoint = "", payload = empty }) {
  // A name is ASCII, so its length is also that of its bytes.
  const name = endpoint ? concat([Uint8Array.of(endpoint.length), encodeText(endpoint)]) : empty;
  const named = endpoint ? { ...header, flags: (header.flags ?? 0) | Flag.named } : header;
  const { bytes } = allocateFrame(named, envelopeSize + key.length + headers.length + name.length + payload.length);
  const view = viewOf(bytes);
  writeUint64(view, headerSize, caller);
  view.setUint16(headerSize + 8, slot);
  view.setUint32(headerSize + 10, epoch);
  view.setUint32(headerSize + 14, timeout);
  view.setUint8(headerSize + 18, key.length);
  view.setUint16(headerSize + 19, headers.length);
  const at = headerSize + envelopeSize;
  bytes.set(key, at);
  bytes.set(headers, at + key.length);
  bytes.set(name, at + key.length + headers.length);
  bytes.set(payload, at + key.length + headers.length + name.length);
  return bytes;
}

/**
 * Reads a session's id or an offset in a stream. These are below 2^53, so a number holds one exactly.
 * @param {DataView} view
 * @param {number} at
 */
export const readUint64 = (view, at) => view.getUint32(at) * 2 ** 32 + view.getUint32(at + 4);

/**
 * @param {DataView} view
 * @param {number} at
 * @param {number} value below 2^53
 */
export function writeUint64(view, at, value) {
  view.setUint32(at, Math.floor(value / 2 ** 32));
  view.setUint32(at + 4, value >>> 0);
}

/**
 * @param {Frame} frame
 * @returns {Envelope}
 */
export function decodeEnvelope({ body, flags }) {
  if (body.length < envelopeSize) throw malformed("an envelope does not fit its frame");
  const view = viewOf(body);
  const keyEnd = envelopeSize + view.getUint8(18);
  const headersEnd = keyEnd + view.getUint16(19);
  const nameEnd = flags & Flag.named ? headersEnd + 1 + (body[headersEnd] ?? 0) : headersEnd;
  if (nameEnd > body.length) throw malformed("an envelope does not fit its frame");
  return {
    caller: readUint64(view, 0),
    slot: view.getUint16(8),
    epoch: view.getUint32(10),
    timeout: view.getUint32(14),
    key: body.subarray(envelopeSize, keyEnd),
    headers: body.subarray(keyEnd, headersEnd),
    endpoint: nameEnd > headersEnd ? decodeText(body.subarray(headersEnd + 1, nameEnd)) : "",
    // The payload is copied, because users keep it and may read its whole .buffer.
    payload: body.slice(nameEnd),
  };
}

/**
 * Encodes each header as a name and a value, with lengths of one and two bytes before them.
 * @param {Record<string, string>} [headers]
 */
export function encodeHeaders(headers) {
  if (headers === undefined) return empty;
  const parts = Object.entries(headers).flatMap(([nameText, valueText]) => {
    const name = encodeText(nameText);
    const value = encodeText(String(valueText));
    if (name.length < 1 || name.length > 255) throw new SoeError("bad_request", "a header's name takes 1 to 255 bytes");
    return [Uint8Array.of(name.length), name, Uint8Array.of(value.length >> 8, value.length), value];
  });
  const bytes = concat(parts);
  if (bytes.length > maxHeaders) throw new SoeError("too_large", `the headers take ${bytes.length} bytes, and the limit is ${maxHeaders}`);
  return bytes;
}

/**
 * @param {Uint8Array} bytes
 * @returns {Record<string, string>}
 */
export function decodeHeaders(bytes) {
  const entries = [];
  for (let at = 0; at < bytes.length; ) {
    const nameEnd = at + 1 + bytes[at];
    const valueEnd = nameEnd + 2 + (bytes[nameEnd] << 8) + bytes[nameEnd + 1];
    // valueEnd is NaN if a length lies beyond the end, and this test catches that too.
    if (!(valueEnd <= bytes.length)) throw new SoeError("bad_request", "the call's headers are cut short");
    entries.push([decodeText(bytes.subarray(at + 1, nameEnd)), decodeText(bytes.subarray(nameEnd + 2, valueEnd))]);
    at = valueEnd;
  }
  // The first of a name wins, so that a poster's header cannot pass for the router's.
  return Object.fromEntries(entries.reverse());
}

/** Finds frames in a stream of bytes, however it is cut into messages. */
export class FrameReader {
  /** The greatest Length that is accepted. It is raised at login. */
  limit = 65536;

  /** @type {Uint8Array[]} */
  #chunks = [];
  /** The bytes in #chunks. */
  #size = 0;
  /** Chunks are joined only once this many bytes have arrived, so a large frame is copied once. */
  #needed = 4;

  /** Whether bytes are left, once next has returned undefined. */
  get hasPartialFrame() {
    return this.#size > 0;
  }

  /** @param {Uint8Array} chunk */
  push(chunk) {
    this.#chunks.push(chunk);
    this.#size += chunk.length;
  }

  /**
   * Takes the next complete frame, if there is one. It throws if the stream is malformed.
   * @returns {Frame | undefined}
   */
  next() {
    if (this.#size < this.#needed) return undefined;
    if (this.#chunks.length > 1) this.#chunks = [concat(this.#chunks)];
    const [bytes] = this.#chunks;
    const view = viewOf(bytes);
    const length = view.getUint32(0);
    if (length < minLength || length > this.limit) throw malformed(`a frame has the length ${length}: is this an SOE gateway?`);
    const end = 4 + length;
    if (bytes.length < end) {
      this.#needed = end;
      return undefined;
    }
    if (view.getUint16(end - 2) !== limiter) throw malformed("a frame lacks its limiter");
    if ((bytes[12] & 0x07) === 0) throw malformed("a frame has the unknown kind 0");
    this.#chunks = bytes.length > end ? [bytes.subarray(end)] : [];
    this.#size -= end;
    this.#needed = 4;
    return {
      fromId: view.getUint16(4),
      fromSn: bytes[6],
      toId: view.getUint16(7),
      toSn: bytes[9],
      service: view.getInt16(10),
      kind: bytes[12] & 0x07,
      flags: bytes[12] & 0xf8,
      id: view.getUint32(13),
      body: bytes.subarray(headerSize, end - 2),
    };
  }
}
