// Implements the public Stream: one end of a stream as a ReadableStream and a WritableStream.

/** @import * as api from "../api.js" */
/** @import { StreamEnd } from "./end.js" */
import { viewBody } from "../bytes.js";
import { SoeError, toWireError } from "../errors.js";

/** The most bytes in one chunk of the readable side. */
const maxChunk = 64 << 10;

/** @implements {api.Stream} */
export class Stream {
  /** @type {ReadableStream<api.Chunk>} */
  readable;
  /** @type {WritableStream<api.Body>} */
  writable;

  #end;
  #changed;
  #done = new AbortController();
  /** @type {SoeError | undefined} Set once the user has closed or aborted the stream. Later reads and writes fail with it. */
  #closed;
  /** How many writes were made before close and have not finished. Most of them wait inside the WritableStream. */
  #pendingWrites = 0;
  /** @type {WritableStreamDefaultController | undefined} */
  #writeController;
  /** These wake the read and the write that wait. A web stream makes one of each at a time. */
  #wakeReader = () => {};
  #wakeWriter = () => {};

  /**
   * @param {StreamEnd} end
   * @param {() => void} changed is called when the end may have a segment to send
   */
  constructor(end, changed) {
    this.#end = end;
    this.#changed = changed;
    // With no queue of its own, the ReadableStream cannot drop the bytes that came before an error.
    this.readable = new ReadableStream({ pull: (controller) => this.#pull(controller), cancel: (reason) => this.#cancel(reason) }, { highWaterMark: 0 });
    this.writable = new WritableStream(
      {
        start: (controller) => {
          this.#writeController = controller;
          // The sink's abort method would be called only after the write that waits, which may be never.
          controller.signal.addEventListener("abort", () => this.abort(controller.signal.reason));
        },
        write: (chunk) => this.#write(chunk),
        close: () => this.#closeWrite(),
      },
      // A sink learns of a queued write only when its turn comes, but size is called as soon as it is made.
      { size: () => this.#countWrite() },
    );
    // The user's code runs later, so that it never sees the client in the middle of a change.
    const ended = () => queueMicrotask(() => this.#ended());
    end.watcher = { readable: () => this.#wakeReader(), writable: () => this.#wakeWriter(), ended };
    if (end.error) ended();
  }

  get signal() {
    return this.#done.signal;
  }

  /**
   * Reports whether a stream is the provider's end.
   * @param {api.Stream} stream
   */
  static isProviding(stream) {
    return #end in stream && stream.#end.id.providing;
  }

  close() {
    if (this.#closed) return;
    this.#markClosed(new SoeError("closed", "the stream was closed", { maybeRan: true }));
    if (this.#pendingWrites === 0 || this.#end.error) this.#closeEnd();
    else void this.#discardInput();
  }

  /** @param {unknown} [reason] */
  abort(reason) {
    const error = toWireError(reason ?? "the stream was aborted", this.#end.id.providing ? "handler_error" : "canceled", true);
    // An end that is closed has told the other how, or is about to.
    if (!this.#end.closed) this.#failWrites(error);
    this.#closeEnd(error);
    this.#markClosed(error);
  }

  /** @param {SoeError} error */
  #markClosed(error) {
    this.#closed ??= error;
    this.#wakeReader();
    this.#done.abort(error);
  }

  /** @param {SoeError} [reason] */
  #closeEnd(reason) {
    this.#end.close(reason);
    this.#wakeReader();
    this.#wakeWriter();
    this.#changed();
  }

  /** Drops what comes while close waits for the pending writes. Otherwise two ends that did so would wait for each other. */
  async #discardInput() {
    while (!this.#end.closed) {
      this.#end.read(Infinity, performance.now());
      this.#changed();
      await this.#waitForInput();
    }
  }

  #ended() {
    const error = /** @type {SoeError} */ (this.#end.error);
    this.#wakeReader();
    this.#wakeWriter();
    // As with TCP, it is no error that the other end has closed, until there is more to write.
    if (error.code !== "reset") this.#failWrites(error);
    if (this.#closed) this.#closeEnd();
    this.#releaseIfSpent();
    this.#done.abort(error);
  }

  /** Closes a caller's end that has nothing left to give, so that its user need not. A provider's is closed after its handler. */
  #releaseIfSpent() {
    const end = this.#end;
    if (end.error && end.unread === 0 && !end.id.providing) this.#closeEnd();
  }

  /** @returns {Promise<void>} */
  #waitForInput() {
    return new Promise((resolve) => (this.#wakeReader = resolve));
  }

  /** @param {ReadableStreamDefaultController<Uint8Array>} controller */
  async #pull(controller) {
    const end = this.#end;
    while (end.unread === 0 && !end.eof && !end.error && !this.#closed) await this.#waitForInput();
    if (this.#closed) throw this.#closed;
    if (end.eof) return controller.close();
    if (end.unread === 0) throw end.error;
    const chunk = end.read(maxChunk, performance.now());
    this.#releaseIfSpent();
    this.#changed();
    controller.enqueue(chunk);
  }

  /**
   * A handler that leaves a loop over its input cancels it, and must still be able to answer or to throw. So only a
   * caller's cancel ends the stream.
   * @param {unknown} reason
   */
  #cancel(reason) {
    if (!this.#end.id.providing) this.abort(reason ?? "the caller has stopped reading");
  }

  #countWrite() {
    if (!this.#closed) this.#pendingWrites++;
    return 1;
  }

  /** @param {api.Body} chunk */
  async #write(chunk) {
    const end = this.#end;
    try {
      let rest = viewBody(chunk);
      for (;;) {
        if (end.error || end.closed) throw this.#closed ?? end.error;
        rest = rest.subarray(end.write(rest));
        this.#changed();
        if (rest.length === 0) break;
        await new Promise((resolve) => (this.#wakeWriter = () => resolve(undefined)));
      }
    } catch (error) {
      // After a chunk that is not bytes, the other end must not take the earlier ones for the whole.
      if (!end.error) this.abort(error);
      throw error;
    }
    this.#pendingWrites--;
    if (this.#closed && this.#pendingWrites === 0) this.#closeEnd();
  }

  #closeWrite() {
    const end = this.#end;
    if (end.error && end.error.code !== "reset") throw end.error;
    // A write that was made after the writer's close was counted, but never comes.
    this.#pendingWrites = 0;
    end.closeWrite();
    if (this.#closed) this.#closeEnd();
    this.#changed();
  }

  /**
   * Fails the writable side, so that a pipe into it stops even while its source is idle.
   * @param {SoeError} error
   */
  #failWrites(error) {
    // Node fails an assertion if this is done from within the writer's abort.
    queueMicrotask(() => this.#writeController?.error(error));
  }
}
