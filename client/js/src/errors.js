// SoeError, and its form on the wire.

/** @import * as api from "./api.js" */
import { decodeJSON, encodeJSON } from "./bytes.js";

/** @implements {api.SoeError} */
export class SoeError extends Error {
  /**
   * @param {api.Code} code
   * @param {string} message
   * @param {{maybeRan?: boolean, cause?: unknown, http?: api.HttpError, temporary?: boolean}} [options]
   */
  constructor(code, message, options = {}) {
    super(message, "cause" in options ? { cause: options.cause } : undefined);
    this.name = "SoeError";
    this.code = code;
    this.maybeRan = options.maybeRan ?? false;
    this.http = options.http;
    /** Marks a login that a rate refused, which waiting is enough to mend. */
    if (options.temporary) this.temporary = true;
  }
}

/**
 * Decodes the body of an ERROR or GOAWAY. A body that cannot be decoded says nothing about the call, so the result
 * then has maybeRan set.
 * @param {Uint8Array} body
 */
export function decodeError(body) {
  try {
    const { code, message, maybe_ran, http: response, temporary } = decodeJSON(body);
    const http = response && { status: response.status, retryAfter: (response.retry_after ?? 0) * 1000, body: response.body };
    if (typeof code === "string") return new SoeError(code, String(message || code), { maybeRan: maybe_ran === true, http, temporary });
  } catch {
    // Reported below, like a body without a code.
  }
  return new SoeError("handler_error", "the error that came back is not the protocol's JSON", { maybeRan: true });
}

/**
 * Encodes the payload of an ERROR.
 * @param {string} code
 * @param {string} message
 * @param {boolean} maybeRan
 */
export function encodeError(code, message, maybeRan) {
  return encodeJSON({ code, message, maybe_ran: maybeRan });
}
