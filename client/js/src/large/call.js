// The caller's side of a call whose body and answer may have any size.

/** @import * as api from "../api.js" */
import { viewBody } from "../bytes.js";
import { SoeError, toWireError } from "../errors.js";
import { isStreamed, readableOf, Source } from "./source.js";

/**
 * @typedef {object} Sender sends the call, with the user's options
 * @property {number} maxPayload
 * @property {(payload: Uint8Array) => Promise<Uint8Array | api.Stream>} request offers a stream, and gives the answer
 *   or that stream
 * @property {() => Promise<api.Stream>} open opens a stream for the body and the answer
 *
 * @typedef {{timeout: number, signal?: AbortSignal, callId?: string}} Bounds timeout bounds each wait for the provider, and
 *   callId is set once the call has been sent
 */

/**
 * @param {api.LargeBody} body
 * @param {Sender} sender
 * @param {Bounds} bounds
 * @returns {Promise<ReadableStream<api.Chunk>>}
 */
export async function callLarge(body, { maxPayload, request, open }, bounds) {
  /** @param {Uint8Array} payload */
  const callWithSmallBody = async (payload) => {
    const answer = await request(payload);
    return answer instanceof Uint8Array ? readableOf(answer) : new StreamedCall(answer, bounds).answer;
  };
  // Nothing is awaited before a small body is sent, so that calls with one order key keep their order.
  const bytes = isStreamed(body) ? undefined : viewBody(body);
  if (bytes && bytes.length <= maxPayload) return callWithSmallBody(bytes);

  const source = new Source(body);
  const head = await readHead(source, maxPayload, bounds.signal);
  if (head.length <= maxPayload) return callWithSmallBody(head);
  try {
    const call = new StreamedCall(await open(), bounds);
    call.send(head, source);
    return call.answer;
  } catch (error) {
    source.cancel(error);
    if (!(error instanceof SoeError) || error.code !== "unsupported" || error.maybeRan) throw error;
    throw new SoeError("too_large", `the body is over the router's limit of ${maxPayload} bytes, and ${error.message}`, { callId: error.callId });
  }
}

/**
 * Reads enough of a body to tell whether it fits a frame.
 * @param {Source} source
 * @param {number} limit
 * @param {AbortSignal | undefined} signal
 */
async function readHead(source, limit, signal) {
  const cancel = () => source.cancel(signal?.reason);
  signal?.addEventListener("abort", cancel);
  try {
    if (signal?.aborted) cancel();
    return await source.readHead(limit);
  } catch (cause) {
    source.cancel(cause);
    throw signal?.aborted ? givenUp(signal, false) : unreadable(cause, false);
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}

/**
 * @param {AbortSignal | undefined} signal
 * @param {boolean} maybeRan
 */
const givenUp = (signal, maybeRan) => new SoeError("canceled", "the call was given up", { maybeRan, cause: signal?.reason });

/**
 * @param {unknown} cause
 * @param {boolean} maybeRan
 */
const unreadable = (cause, maybeRan) => new SoeError("bad_request", `reading the body: ${toWireError(cause, "", false).message}`, { maybeRan, cause });

/** A call from the moment that its stream has been accepted. */
class StreamedCall {
  /** @type {ReadableStream<api.Chunk>} */
  answer;

  #stream;
  #reader;
  #bounds;
  /** @type {Source | undefined} The body, if it travels in the stream. */
  #body;
  /** @type {SoeError | undefined} Why the caller has ended the call. */
  #failure;
  #onAbort = () => this.#end(givenUp(this.#bounds.signal, true));

  /**
   * @param {api.Stream} stream
   * @param {Bounds} bounds
   */
  constructor(stream, bounds) {
    this.#stream = stream;
    this.#reader = stream.readable.getReader();
    this.#bounds = bounds;
    const cancel = () => this.#end(new SoeError("canceled", "the caller canceled the answer before its end", { maybeRan: true }));
    this.answer = new ReadableStream({ pull: (controller) => this.#pull(controller), cancel }, { highWaterMark: 0 });
    bounds.signal?.addEventListener("abort", this.#onAbort);
    if (bounds.signal?.aborted) this.#onAbort();
  }

  /**
   * Sends the body in the background, since a handler may write before it has read all.
   * @param {Uint8Array} head
   * @param {Source} body
   */
  send(head, body) {
    const { signal, writable } = this.#stream;
    this.#body = body;
    signal.addEventListener("abort", () => body.cancel(signal.reason));
    body.copyTo(head, writable).catch((cause) => {
      body.cancel(cause);
      // If the stream is over, the provider reads no more, and its answer says why.
      if (!signal.aborted) this.#end(unreadable(cause, true));
    });
  }

  /** @param {ReadableStreamDefaultController<api.Chunk>} controller */
  async #pull(controller) {
    const stopTimer = this.#startIdleTimer();
    try {
      const { done, value } = await this.#reader.read();
      if (!done) return controller.enqueue(value);
      this.#end();
      controller.close();
    } catch (error) {
      this.#end();
      throw this.#failure ?? error;
    } finally {
      stopTimer();
    }
  }

  /**
   * Ends the call once the provider has neither sent nor taken a byte for the timeout. Waiting for the body is no fault
   * of the provider's, and does not count.
   * @returns {() => void} stops the timer
   */
  #startIdleTimer() {
    const { timeout } = this.#bounds;
    const check = () => {
      const left = Math.min((this.#body?.progressAt ?? -Infinity) + timeout - performance.now(), timeout);
      if (left > 0) timer = setTimeout(check, Math.ceil(left));
      else this.#end(new SoeError("deadline", `the provider has neither taken nor sent a byte for ${timeout} ms`, { maybeRan: true }));
    };
    let timer = setTimeout(check, timeout);
    return () => clearTimeout(timer);
  }

  /**
   * Closes the stream. It never does so cleanly, or the provider could take a part of the body for the whole.
   * @param {SoeError} [failure]
   */
  #end(failure) {
    if (failure) failure.callId = this.#bounds.callId ?? "";
    this.#failure ??= failure;
    this.#bounds.signal?.removeEventListener("abort", this.#onAbort);
    this.#stream.abort(failure ?? "the caller has had the answer");
  }
}
