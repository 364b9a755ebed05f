// Reads a user's body or answer of any size, and copies it to a stream.

/** @import * as api from "../api.js" */
import { copyBody, viewBody } from "../bytes.js";
import { ByteQueue } from "../streams/buffer.js";

/** A large chunk is written in pieces of this size, so that its progress shows. */
const pieceSize = 64 << 10;

/**
 * Reports whether a body has to be read, and is not at hand as bytes or text.
 * @param {unknown} body
 * @returns {body is ReadableStream<api.Body> | Blob}
 */
export const isStreamed = (body) => body instanceof ReadableStream || body instanceof Blob;

/**
 * Returns a ReadableStream of bytes that nothing else uses.
 * @param {Uint8Array} bytes
 * @returns {ReadableStream<api.Chunk>}
 */
export function readableOf(bytes) {
  return new ReadableStream({
    start(controller) {
      if (bytes.length > 0) controller.enqueue(/** @type {api.Chunk} */ (bytes));
      controller.close();
    },
  });
}

export class Source {
  /** @type {ReadableStreamDefaultReader<api.Body>} */
  #reader;
  /** @type {Uint8Array | undefined} The part of a chunk that readHead did not need. */
  #leftover;
  /** @type {{reason: unknown} | undefined} Set by cancel. */
  #canceled;
  /** When the source last gave bytes, or the stream took some. It is Infinity while the source is being waited for. */
  progressAt = -Infinity;

  /** @param {api.LargeBody | void} body */
  constructor(body) {
    const readable = isStreamed(body) ? body : readableOf(copyBody(body));
    this.#reader = (readable instanceof Blob ? readable.stream() : readable).getReader();
  }

  /**
   * Reads until the end, or until it has one byte more than limit.
   * @param {number} limit
   */
  async readHead(limit) {
    const head = new ByteQueue();
    while (head.size <= limit) {
      const bytes = await this.#next();
      if (!bytes) break;
      const room = limit + 1 - head.size;
      head.push(bytes.subarray(0, room));
      if (bytes.length > room) this.#leftover = bytes.subarray(room);
    }
    return head.take(head.size);
  }

  /**
   * Reads and drops bytes until the end, or until it has had more than limit.
   * @param {number} limit
   * @returns {Promise<boolean>} whether it came to the end
   */
  async discard(limit) {
    for (let size = 0; size <= limit; ) {
      const bytes = await this.#next();
      if (!bytes) return true;
      size += bytes.length;
    }
    return false;
  }

  /**
   * Writes the head and then the rest, and closes the writable. If it fails, it leaves the writable open.
   * @param {Uint8Array} head
   * @param {api.Stream["writable"]} writable
   */
  async copyTo(head, writable) {
    const writer = writable.getWriter();
    for (let bytes = /** @type {Uint8Array | undefined} */ (head); bytes; bytes = await this.#next()) {
      for (let at = 0; at < bytes.length; at += pieceSize) {
        await writer.write(bytes.subarray(at, at + pieceSize));
        this.progressAt = performance.now();
      }
    }
    await writer.close();
  }

  /**
   * Stops the source, unless it has ended. A read that waits throws the reason.
   * @param {unknown} reason
   */
  cancel(reason) {
    this.#canceled ??= { reason };
    // This rejects if the source has failed, which the read reports.
    this.#reader.cancel(reason).catch(() => {});
  }

  /** Returns the next chunk, or undefined at the end. */
  async #next() {
    const leftover = this.#leftover;
    this.#leftover = undefined;
    if (leftover) return leftover;
    this.progressAt = Infinity;
    const { done, value } = await this.#reader.read();
    this.progressAt = performance.now();
    // A canceled ReadableStream says that it is done, and that must not pass for the end of the bytes.
    if (this.#canceled) throw this.#canceled.reason;
    return done ? undefined : viewBody(value);
  }
}
