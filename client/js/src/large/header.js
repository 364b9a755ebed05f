// The header that marks a call whose body or answer travels in a stream. It counts only as the first header.

import { concat, decodeText, encodeText, viewOf } from "../bytes.js";
import { SoeError } from "../errors.js";
import { encodeHeaders, maxHeaders } from "../frame.js";

const streamHeader = "soe-stream";
/** The header's value in an OPEN whose stream carries a call's body. */
export const largeBody = "call";
/** The header's value in a REQUEST that offers a stream: the caller's session and the stream's number. */
const offerPattern = /^(\d{1,20}) (\d{1,20})$/;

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
 * Reports whether a value of the header marks a large call. With any other value the header is a user's own.
 * @param {string | undefined} value
 * @param {boolean} opens whether it is in an OPEN, and not in a REQUEST
 */
const isMark = (value, opens) => (opens ? value === largeBody : offerPattern.test(value ?? ""));

/**
 * Encodes a user's headers, or throws if they cannot be sent. It leaves out a mark that was passed on from another call,
 * which would be taken for this one's.
 * @param {Record<string, string> | undefined} headers
 * @param {boolean} opens
 * @param {string | undefined} value of this header, if it is to go in front
 */
export function encodeCallHeaders(headers, opens, value) {
  const own = headers && { ...headers };
  if (own && isMark(own[streamHeader], opens)) delete own[streamHeader];
  const encoded = encodeHeaders(own);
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
 * Takes the mark of a large call off the headers of a REQUEST or an OPEN, if they have one.
 * @param {Uint8Array} headers
 * @param {boolean} opens
 * @returns {{mark?: string, rest: Uint8Array}}
 */
export function cutMark(headers, opens) {
  const { value, rest } = cutStreamHeader(headers);
  return isMark(value, opens) ? { mark: value, rest } : { rest: headers };
}

/**
 * Returns the number of the stream that a request offers for its answer, if it offers one.
 * @param {string | undefined} value the header's
 * @param {number} caller the calling session. A client without streams may have passed on the offer of another
 */
export function parseOffer(value, caller) {
  const [, offeredBy, number] = offerPattern.exec(value ?? "") ?? [];
  return Number(offeredBy) === caller && BigInt(number) < 2n ** 64n ? BigInt(number) : undefined;
}
