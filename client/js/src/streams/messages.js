// JSON messages on a stream. Each is its length in four bytes, big-endian, and then its text.

/** @import * as api from "../api.js" */
import { concat, decodeText, empty, encodeJSON, viewOf } from "../bytes.js";
import { SoeError } from "../errors.js";
import { ByteQueue } from "./buffer.js";
import { Stream } from "./stream.js";

const maxMessage = 4 << 20;
const lengthSize = 4;

/**
 * Returns a value as it is written to a stream.
 * @param {unknown} value
 */
export function encodeMessage(value) {
  const body = encodeJSON(value ?? null);
  if (body.length === 0) throw new TypeError(`a message is a JSON value, not this ${typeof value}`);
  if (body.length > maxMessage) throw new SoeError("too_large", `the message has ${body.length} bytes, and the limit is ${maxMessage}`);
  const length = new Uint8Array(lengthSize);
  viewOf(length).setUint32(0, body.length);
  return concat([length, body]);
}

/**
 * @template Out, In
 * @implements {api.Messages<Out, In>}
 */
export class Messages {
  #reader;
  #writer;
  /** The code for a message that cannot be decoded. */
  #badMessage;
  /** The bytes that have been read and not yet decoded. It grows with what comes, and not with what a length claims. */
  #input = new ByteQueue();
  /** @type {Promise<unknown>} Settles after the last receive, so that the next starts at a message's first byte. */
  #lastReceive = Promise.resolve();

  /** @param {api.Stream} stream */
  constructor(stream) {
    this.#reader = stream.readable.getReader();
    this.#writer = stream.writable.getWriter();
    this.#badMessage = Stream.isProviding(stream) ? "bad_request" : "bad_answer";
  }

  /** @param {Out} value */
  async send(value) {
    await this.#writer.write(encodeMessage(value));
  }

  closeWrite() {
    return this.#writer.close();
  }

  receive() {
    const message = this.#lastReceive.then(() => this.#readMessage());
    this.#lastReceive = message.catch(() => {});
    return message;
  }

  async *[Symbol.asyncIterator]() {
    for (let message = await this.receive(); message !== undefined; message = await this.receive()) yield message;
  }

  /** @returns {Promise<In | undefined>} */
  async #readMessage() {
    await this.#fill(lengthSize);
    if (this.#input.size === 0) return undefined;
    const size = viewOf(this.#input.copy(0, lengthSize)).getUint32(0);
    if (size > maxMessage) {
      throw new SoeError("too_large", `a message claims ${size} bytes, and the limit is ${maxMessage}: the other end may not be sending messages`, { maybeRan: true });
    }
    await this.#fill(lengthSize + size);
    this.#input.discard(lengthSize);
    const text = decodeText(this.#input.take(size));
    try {
      return JSON.parse(text || "null");
    } catch (cause) {
      throw new SoeError(this.#badMessage, `a message is not JSON: ${cause}`, { maybeRan: true, cause });
    }
  }

  /**
   * Reads until #input has so many bytes, or is empty at the stream's clean end.
   * @param {number} size
   */
  async #fill(size) {
    while (this.#input.size < size) {
      const { done, value } = await this.#reader.read();
      if (done && this.#input.size > 0) throw new SoeError(this.#badMessage, "the stream ended inside a message", { maybeRan: true });
      if (done) return;
      this.#input.push(value);
    }
  }
}

/**
 * Sends one message on a new stream, and yields those that come back.
 * @param {unknown} input
 * @param {(first: Uint8Array, fin: boolean) => Promise<api.Stream>} open
 * @param {number} maxFirst how many bytes can travel with the OPEN, which saves a round trip
 * @param {AbortSignal | undefined} signal
 * @returns {AsyncGenerator<any, void, void>}
 */
export async function* invokeStream(input, open, maxFirst, signal) {
  const request = encodeMessage(input);
  const fits = request.length <= maxFirst;
  const stream = await open(fits ? request : empty, fits);
  const giveUp = () => stream.abort("the caller has stopped reading");
  signal?.addEventListener("abort", giveUp);
  try {
    if (signal?.aborted) giveUp();
    if (!fits) sendAll(stream.writable, request);
    yield* new Messages(stream);
  } catch (error) {
    throw signal?.aborted ? new SoeError("canceled", "the call was given up", { maybeRan: true, cause: signal.reason }) : error;
  } finally {
    signal?.removeEventListener("abort", giveUp);
    giveUp();
  }
}

/**
 * Writes all that a caller has to say, in the background. If that fails, reading the stream tells why.
 * @param {WritableStream<api.Body>} writable
 * @param {Uint8Array} bytes
 */
function sendAll(writable, bytes) {
  const writer = writable.getWriter();
  Promise.all([writer.write(bytes), writer.close()]).catch(() => {});
  writer.releaseLock();
}
