// The header that marks a call whose body or answer travels in a stream. It counts only as the first header.

import { concat, decodeText, encodeText, viewOf } from "../bytes.js";
import { SoeError } from "../errors.js";
import { encodeHeaders, maxHeaders } from "../frame.js";

const streamHeader = "soe-stream";
/** The header's value in an OPEN whose stream carries a call's body. */
export const largeBody = "call";

/** The header's name after its length, as on the wire. */
const prefix = concat([Uint8Array.of(streamHeader.length), encodeText(streamHeader)]);

/**
 * Returns encoded headers with this one in front, or undefined if there is no room for it.
 * @param {string} value
 * @param {Uint8Array} headers
 */
export function withStreamHeader(value, headers) {
  const marked = concat([encodeHeaders({ [streamHeader]: value }), headers]);
  return marked.length <= maxHeaders ? marked : undefined;
}

/**
 * Encodes a user's headers, or throws if they cannot be sent.
 * @param {Record<string, string> | undefined} headers
 * @param {string | undefined} value of this header, if it is to go in front
 */
export function encodeCallHeaders(headers, value) {
  if (headers && Object.hasOwn(headers, streamHeader)) throw new SoeError("bad_request", `the header ${streamHeader} is reserved for large calls`);
  const encoded = encodeHeaders(headers);
  const marked = value === undefined ? encoded : withStreamHeader(value, encoded);
  if (!marked) throw new SoeError("too_large", `with that of a large call, the headers take more than ${maxHeaders} bytes`);
  return marked;
}

/**
 * Takes the header off the front of encoded headers. Without it, value is undefined and rest is all of them.
 * @param {Uint8Array} headers
 * @returns {{value?: string, rest: Uint8Array}}
 */
export function cutStreamHeader(headers) {
  const start = prefix.length + 2;
  if (headers.length < start || prefix.some((byte, i) => headers[i] !== byte)) return { rest: headers };
  const end = start + viewOf(headers).getUint16(prefix.length);
  return end > headers.length ? { rest: headers } : { value: decodeText(headers.subarray(start, end)), rest: headers.subarray(end) };
}

/**
 * Returns the number of the stream that a request offers for its answer, if it offers one.
 * @param {string | undefined} value the header's
 * @param {number} caller the calling session. A client without streams may have passed on the offer of another
 */
export function parseOffer(value, caller) {
  const [, offeredBy, number] = /^(\d{1,20}) (\d{1,20})$/.exec(value ?? "") ?? [];
  return Number(offeredBy) === caller && BigInt(number) < 2n ** 64n ? BigInt(number) : undefined;
}
