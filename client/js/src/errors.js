// SoeError, and its form on the wire.

/** @import * as api from "./api.js" */
import { decodeJSON, decodeText, encodeJSON, encodeText } from "./bytes.js";

const maxHttpBody = 16 * 1024;
const maxErrorMessage = 8192;
const cutMark = " [...] ";

/** @implements {api.SoeError} */
export class SoeError extends Error {
  /**
   * @param {api.Code} code
   * @param {string} message
   * @param {{maybeRan?: boolean, callId?: string, cause?: unknown, http?: api.HttpErrorInit, retryAfter?: number}} [options]
   */
  constructor(code, message, options = {}) {
    super(message, "cause" in options ? { cause: options.cause } : undefined);
    this.name = "SoeError";
    this.code = code;
    this.maybeRan = options.maybeRan ?? false;
    this.callId = options.callId ?? "";
    this.http = options.http && { ...options.http, retryAfter: options.http.retryAfter ?? 0 };
    // A login that came too soon is told when to try again. That is no part of the declared type.
    if (options.retryAfter) Object.assign(this, { retryAfter: options.retryAfter });
  }
}

/** @param {string} message */
export const badRequest = (message) => new SoeError("bad_request", message);

/**
 * Returns the milliseconds after which a login that came too soon should be tried again, or 0 for any other error.
 * @param {api.SoeError | undefined} error
 */
export const retryAfter = (error) => (error && "retryAfter" in error ? Number(error.retryAfter) || 0 : 0);

/**
 * Decodes the body of an ERROR or GOAWAY. A body that cannot be decoded says nothing about the call, so the result
 * then has maybeRan set.
 * @param {Uint8Array} body
 */
export function decodeError(body) {
  try {
    const { code, message, maybe_ran, http: response, retry_after_ms } = decodeJSON(body);
    const http = response && { status: response.status, retryAfter: (response.retry_after ?? 0) * 1000, body: response.body };
    // A leader of the first release marks its limit on the rate of logins only by these words.
    const retryAfter = retry_after_ms ?? (code === "limit" && String(message).endsWith(" logins per second") ? 250 : 0);
    if (typeof code === "string") return new SoeError(code, String(message || code), { maybeRan: maybe_ran === true, http, retryAfter });
  } catch {
    // Reported below, like a body without a code.
  }
  return new SoeError("handler_error", "the error that came back is not the protocol's JSON", { maybeRan: true });
}

/**
 * Encodes the payload of an ERROR.
 * @param {SoeError} error
 * @param {boolean} maybeRan
 */
export function encodeError({ code, message, http }, maybeRan) {
  const response = http && { status: http.status, retry_after: Math.ceil(http.retryAfter / 1000) || undefined, body: http.body };
  return encodeJSON({ code, message, maybe_ran: maybeRan, http: response });
}

/**
 * Turns what a user's code has thrown into an error for the other side. A thrown SoeError's maybeRan is about some call
 * that this code made, so it is not passed on.
 * @param {unknown} thrown
 * @param {string} defaultCode for anything but a SoeError
 * @param {boolean} maybeRan
 */
export function toWireError(thrown, defaultCode, maybeRan) {
  const own = thrown instanceof SoeError ? thrown : undefined;
  const http = own?.http ? copyHttp(own.http) : undefined;
  return new SoeError((own && String(own.code)) || defaultCode, shorten(describe(thrown), maxErrorMessage), { maybeRan, http });
}

/**
 * Cuts an error's text to at most limit bytes, and marks the cut. It keeps the start and, three times as much, the end,
 * since that is where a traceback names its error.
 * @param {string} text
 * @param {number} limit
 */
export function shorten(text, limit) {
  const bytes = encodeText(text);
  if (bytes.length <= limit) return text;
  let headEnd = Math.floor(limit / 4);
  let tailStart = bytes.length - (limit - headEnd - cutMark.length);
  // A byte of the form 10xxxxxx is in the middle of a character.
  while (Number(bytes[headEnd]) >> 6 === 2) headEnd--;
  while (Number(bytes[tailStart]) >> 6 === 2) tailStart++;
  return decodeText(bytes.subarray(0, headEnd)) + cutMark + decodeText(bytes.subarray(tailStart));
}

/** @param {unknown} error anything can be thrown */
export function describe(error) {
  try {
    return String(error instanceof Error ? error.message : error);
  } catch {
    return "the handler failed";
  }
}

/**
 * Copies the `http` of a handler's error, because it may be sent again after a failover. The copy can always be encoded,
 * and any client can decode it.
 * @param {api.HttpError} http
 * @returns {api.HttpError}
 */
export function copyHttp({ status, retryAfter, body }) {
  /** @param {number} n */
  const whole = (n) => (typeof n === "number" && n > 0 && n <= Number.MAX_SAFE_INTEGER ? Math.ceil(n) : 0);
  return { status: whole(status), retryAfter: whole(retryAfter), body: copyHttpBody(body) };
}

/**
 * Copies a value as JSON. One that is too large becomes the start of its text, and one that JSON cannot hold is left out.
 * @param {unknown} body
 */
function copyHttpBody(body) {
  try {
    const json = encodeJSON(body);
    if (json.length <= maxHttpBody) return decodeJSON(json);
    return decodeText((typeof body === "string" ? encodeText(body) : json).subarray(0, maxHttpBody));
  } catch {
    return undefined;
  }
}
