// Conversions between bytes, text and JSON.

const encoder = new TextEncoder();
const decoder = new TextDecoder();

export const empty = new Uint8Array(0);

/** @param {string} text */
export const encodeText = (text) => (text === "" ? empty : encoder.encode(text));

/** @param {Uint8Array} bytes */
export const decodeText = (bytes) => (bytes.length === 0 ? "" : decoder.decode(bytes));

/**
 * Encodes a value as JSON, and undefined as no bytes.
 * @param {unknown} value
 */
export const encodeJSON = (value) => encodeText(JSON.stringify(value) ?? "");

/**
 * Decodes JSON, and no bytes as undefined.
 * @param {Uint8Array} bytes
 */
export const decodeJSON = (bytes) => (bytes.length === 0 ? undefined : JSON.parse(decodeText(bytes)));

/** @param {Uint8Array} bytes */
export const toBase64 = (bytes) => btoa(String.fromCharCode(...bytes));

/** @param {string} text */
export const fromBase64 = (text) => Uint8Array.from(atob(text), (char) => char.charCodeAt(0));

/** @param {Uint8Array} bytes */
export const toBase64URL = (bytes) => toBase64(bytes).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** @param {string} text */
export const fromBase64URL = (text) => fromBase64(text.replaceAll("-", "+").replaceAll("_", "/"));

/** @param {Uint8Array} bytes */
export const viewOf = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/** @param {Uint8Array[]} parts */
export function concat(parts) {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

/**
 * Returns the bytes of a user's payload, without copying them.
 * @param {unknown} body
 * @returns {Uint8Array}
 */
export function viewBody(body) {
  if (body === undefined || body === null) return empty;
  if (typeof body === "string") return encodeText(body);
  if (body instanceof ArrayBuffer) return new Uint8Array(body);
  if (ArrayBuffer.isView(body)) return new Uint8Array(body.buffer, body.byteOffset, body.byteLength);
  throw new TypeError(`a body is a string, a Uint8Array or an ArrayBuffer, not this ${typeof body}; invoke() and json() take other values`);
}

/**
 * Copies a user's payload, because it may be sent again after a failover, when the user has reused the buffer.
 * @param {unknown} body
 */
export const copyBody = (body) => (typeof body === "string" ? encodeText(body) : viewBody(body).slice());
