// Tells the router of a call that has failed before it was sent, as at the look-up of its names. It would not be counted otherwise.

/** @import { Call } from "./caller.js" */
/** @import { SoeError } from "./errors.js" */
import { decodeText, empty, encodeJSON, encodeText } from "./bytes.js";
import { shorten } from "./errors.js";
import { decodeHeaders, encodeFrame, everyLogin, Flag, Kind, Op } from "./frame.js";

/** @typedef {Pick<Call, "app" | "service"> & Partial<Call>} UnsentCall */

/** The most bytes that a text of the notice may have. */
const maxText = 255;

/** @param {string} text */
const clip = (text) => decodeText(encodeText(text).subarray(0, maxText));

/** @param {UnsentCall} call */
function kindOf({ stream, flags = 0, endpoint, instance }) {
  if (stream) return "stream";
  if (flags & Flag.durable) return "post";
  return endpoint && instance === everyLogin ? "broadcast" : "call";
}

/**
 * Returns the NOTICE UNSENT.
 * @param {UnsentCall} call
 * @param {number} messageId
 * @param {SoeError} error
 * @param {number} now
 */
export function encodeUnsent(call, messageId, { code, message }, now) {
  const { app, endpoint, service, headers = empty, payload = empty, createdAt = now } = call;
  const [, traceparent = ""] = Object.entries(decodeHeaders(headers)).find(([name]) => name.toLowerCase() === "traceparent") ?? [];
  const notice = {
    message_id: messageId, kind: kindOf(call), app, endpoint, service, code, message: shorten(message, maxText), bytes: payload.length,
    waited_ms: code === "deadline" ? Math.round(now - createdAt) : 0, traceparent: clip(traceparent),
  };
  return encodeFrame({ service: Op.unsent, kind: Kind.notice, id: 0 }, encodeJSON(notice));
}
