// Runs a user's handler for one call or stream.

/** @import * as api from "./api.js" */
/** @import { Settings } from "./config.js" */
/** @import { Envelope } from "./frame.js" */
/** @import { Answer, CallRecord } from "./provider.js" */
import { copyBody, decodeText, empty } from "./bytes.js";
import { encodeError, SoeError, toWireError } from "./errors.js";
import { callIdOf, decodeHeaders } from "./frame.js";
import { cutMark, largeBody, parseOffer } from "./large/header.js";
import { isStreamed, readableOf, Source } from "./large/source.js";
import { addressOf } from "./names.js";
import { encodeOpening } from "./streams/segment.js";

/**
 * How much is read of an answer that cannot be sent. Up to that its handler runs to its end, as one that returns bytes
 * would. The limit stops an answer without end.
 */
const maxUnsent = 64 << 20;

/**
 * @typedef {Settings["services"][number]} Service
 *
 * @typedef {object} Host what a handler needs of its client
 * @property {() => string | Promise<string | undefined>} callerName
 * @property {number} maxPayload
 * @property {(opening: Uint8Array) => api.Stream} acceptStream answers the call by accepting a stream, or throws the refusal
 * @property {(handler: Promise<void>) => void} waitAtShutdown is given each stream handler, which outlives its call
 */

/**
 * Resolves with the handler's answer, or with the error for the caller. It never rejects. If the call was answered by
 * accepting a stream, the result means nothing.
 * @param {Service | undefined} service
 * @param {CallRecord} call
 * @param {Envelope} request
 * @param {Host} host
 * @returns {Promise<Answer>}
 */
export async function runHandler(service, call, request, host) {
  if (!service) return new SoeError("no_service", `this instance has no service with the id ${call.service}`);
  return new HandlerRun(call, request, host).run(service);
}

class HandlerRun {
  #call;
  #request;
  #host;
  /** Aborts the handler's signal. */
  #controller = new AbortController();
  #deadlineTimer;
  /** Whether the call may have had an effect. */
  #started = false;
  /** @type {api.Stream | undefined} The stream of a large call, once it has been accepted. */
  #stream;

  /**
   * @param {CallRecord} call
   * @param {Envelope} request
   * @param {Host} host
   */
  constructor(call, request, host) {
    this.#call = call;
    this.#request = request;
    this.#host = host;
    call.abort = (reason) => this.#controller.abort(reason);
    this.#deadlineTimer = setTimeout(() => this.#expire(), Math.ceil(call.deadline - performance.now()));
  }

  /**
   * @param {Service} service
   * @returns {Promise<Answer>}
   */
  async run(service) {
    const call = this.#call;
    const { signal } = this.#controller;
    try {
      const { mark, rest } = cutMark(this.#request.headers, call.opens);
      const headers = decodeHeaders(rest);
      const { poster, postingEndpoint, delivery } = call.durable ? takeDelivery(headers) : {};
      const caller = poster ?? (await this.#host.callerName());
      if (call.deadline <= performance.now()) this.#expire();
      signal.throwIfAborted();
      if (!caller) throw new SoeError("not_authorized", "the calling app may no longer call this one");
      const endpoint = postingEndpoint ?? this.#request.endpoint;
      const described = {
        service: service.name, caller, callerEndpoint: endpoint, callerAddress: addressOf({ endpoint, app: caller }), callerInstance: call.fromSn,
        callId: callIdOf(call.caller, call.id), orderKey: decodeText(this.#request.key), headers,
      };
      if (call.opens && mark !== largeBody) return this.#startStreamHandler(service, described);

      const result = await this.#callHandler(service, { ...described, delivery, signal });
      return await this.#answer(result, service.largeHandler !== undefined, mark);
    } catch (thrown) {
      const failure = signal.aborted ? signal.reason : thrown;
      this.#stream?.abort(failure);
      return toAnswer(failure, this.#started, this.#host.maxPayload);
    } finally {
      clearTimeout(this.#deadlineTimer);
    }
  }

  #expire() {
    this.#controller.abort(new SoeError("deadline", "the call's deadline has passed"));
  }

  /**
   * Accepts a plain stream, and starts its handler.
   * @param {Service} service
   * @param {Omit<api.StreamRequest, "signal">} request
   */
  #startStreamHandler({ name, streamHandler }, request) {
    if (!streamHandler) throw new SoeError("unsupported", `the service ${name} takes calls, and no streams`);
    const stream = this.#host.acceptStream(this.#request.payload);
    const serve = async () => {
      try {
        await streamHandler(stream, { ...request, signal: stream.signal });
        stream.close();
      } catch (thrown) {
        stream.abort(thrown);
      }
    };
    this.#host.waitAtShutdown(serve());
    return empty;
  }

  /**
   * Calls the handler that the service has for calls, and returns what that returns.
   * @param {Service} service
   * @param {Omit<api.Request, "body" | "text">} request
   */
  #callHandler({ name, handler, largeHandler }, request) {
    const { opens, durable } = this.#call;
    const { payload } = this.#request;
    if (largeHandler) {
      const body = opens ? this.#takeStream(payload).readable : readableOf(payload);
      this.#started = true;
      return largeHandler({ ...request, body });
    }
    if (opens) throw new SoeError("unsupported", `the service ${name} takes no large calls`);
    // A message from the mailbox must count as attempted, or it would come again without end.
    this.#started = handler !== undefined || durable;
    if (!handler) throw new SoeError("unsupported", `the service ${name} takes streams, and no calls`);
    return handler({ ...request, body: payload, text: () => decodeText(payload) });
  }

  /**
   * Returns a handler's result as the payload of a frame if it fits, and otherwise sends it in the call's stream.
   * @param {api.LargeBody | void} result
   * @param {boolean} mayBeStreamed whether the result may be a ReadableStream or a Blob
   * @param {string | undefined} mark the value of the header that offers a stream
   */
  async #answer(result, mayBeStreamed, mark) {
    const { durable, caller } = this.#call;
    const { maxPayload } = this.#host;
    const offer = durable ? undefined : parseOffer(mark, caller);
    if (!this.#stream && !(mayBeStreamed && isStreamed(result))) {
      // No one reads the answer to a mailbox message. If that answer were refused or lost, the message would run again.
      if (durable) return empty;
      const payload = copyBody(result);
      if (payload.length <= maxPayload) return payload;
      if (offer === undefined) throw new SoeError("too_large", `the answer has ${payload.length} bytes, and the router takes ${maxPayload}`);
    }

    const source = new Source(result);
    const { signal } = this.#controller;
    signal.addEventListener("abort", () => source.cancel(signal.reason));
    try {
      signal.throwIfAborted();
      const head = this.#stream ? empty : await source.readHead(maxPayload);
      if (!this.#stream && head.length <= maxPayload) return durable ? empty : head;
      const stream = this.#stream ?? (offer === undefined ? undefined : this.#takeOffer(offer));
      if (stream) {
        await source.copyTo(head, stream.writable);
        stream.close();
        return empty;
      }
      const ended = await source.discard(maxUnsent - head.length);
      if (ended && durable) return empty;
      throw new SoeError("too_large", `the answer has more than the ${maxPayload} bytes that the router takes, and the caller takes no large answers`);
    } catch (error) {
      source.cancel(error);
      throw error;
    }
  }

  /**
   * Accepts the stream that the caller has offered for a large answer.
   * @param {bigint} number
   */
  #takeOffer(number) {
    try {
      return this.#takeStream(encodeOpening({ number, data: empty, fin: true }));
    } catch (error) {
      if (!(error instanceof SoeError) || error.code !== "unsupported") throw error;
      throw new SoeError("too_large", `the answer is over the router's limit of ${this.#host.maxPayload} bytes, and ${error.message}`);
    }
  }

  /**
   * Accepts the stream of a large call. From here on the stream aborts the handler, and the call's deadline does not.
   * @param {Uint8Array} opening
   */
  #takeStream(opening) {
    this.#controller.signal.throwIfAborted();
    const stream = this.#host.acceptStream(opening);
    clearTimeout(this.#deadlineTimer);
    stream.signal.addEventListener("abort", () => this.#controller.abort(stream.signal.reason));
    this.#stream = stream;
    return stream;
  }
}

/**
 * Turns what a handler has thrown into the error for its caller.
 * @param {unknown} thrown
 * @param {boolean} maybeRan
 * @param {number} maxPayload
 */
function toAnswer(thrown, maybeRan, maxPayload) {
  const answer = toWireError(thrown, "handler_error", maybeRan);
  // The router would answer too_large, and the code matters more than the body.
  if (answer.http && encodeError(answer, maybeRan).length > maxPayload) answer.http.body = undefined;
  return answer;
}

/**
 * Removes and parses the header that the router puts on a message from the mailbox.
 * @param {Record<string, string>} headers
 */
function takeDelivery(headers) {
  const [id, attempt, posted, poster, endpoint = "*", meantFor] = headers["soe-message"].split(" ");
  delete headers["soe-message"];
  const delivery = { id, attempt: Number(attempt), posted: new Date(Number(posted)), ...(meantFor && { for: meantFor }) };
  // "*" keeps the place of the endpoint in a message that none has posted.
  return { poster, postingEndpoint: endpoint === "*" ? "" : endpoint, delivery };
}
