// The stream that a caller offers with a request, in case its answer is too large for a frame.

/** @import { Route } from "../caller.js" */
/** @import { Envelope } from "../frame.js" */
/** @import { StreamEnd } from "../streams/end.js" */
/** @import { StreamTable } from "../streams/table.js" */
import { empty } from "../bytes.js";
import { SoeError } from "../errors.js";
import { noStreams } from "../streams/table.js";
import { cutStreamHeader, withStreamHeader } from "./header.js";

const unused = new SoeError("canceled", "the call was answered without this stream");

export class Offer {
  /** @type {StreamEnd | undefined} Set once the call has ended with its answer in this stream. */
  taken;

  #table;
  /** @type {StreamEnd | undefined} */
  #end;

  /** @param {StreamTable} table */
  constructor(table) {
    this.#table = table;
  }

  /**
   * Makes the offer as its call is first sent, unless there is no room for one more stream or header.
   * @param {Route} route
   * @param {Uint8Array} headers the call's
   * @param {string} callId
   * @returns {Uint8Array} the headers to send
   */
  make({ appId, serviceId }, headers, callId) {
    const table = this.#table;
    if (!table.canOpen) return headers;
    const { end } = table.open(empty, true);
    end.address(appId, serviceId);
    end.callId = callId;
    this.#end = end;
    const marked = withStreamHeader(`${table.session} ${end.id.number}`, headers);
    if (!marked) this.withdraw();
    return marked ?? headers;
  }

  /**
   * Decides whether the stream has the answer of the call, for which a RESPONSE or an ERROR has come.
   * @param {SoeError | undefined} error
   * @param {Envelope} envelope
   * @param {number} now
   * @returns {SoeError | undefined} the error that the call fails with
   */
  receiveAnswer(error, { headers, payload }, now) {
    const end = this.#end;
    // Only the empty value accepts the stream. A provider without streams may have echoed the offer.
    if (!end || (!error && cutStreamHeader(headers).value !== "")) return error;
    // Once a segment has come, its stream is the answer. The frame may be from a second run of an idempotent call, or say
    // that the provider has since left.
    if (!end.bound) {
      if (error) return error;
      if (!this.#table.supported) return new SoeError("unsupported", noStreams, { maybeRan: true });
      const failure = end.receiveAcceptance(payload, now);
      if (failure) return failure;
    }
    this.taken = end;
    return undefined;
  }

  /**
   * Closes the stream, unless it has the answer.
   * @param {SoeError} reason
   */
  withdraw(reason = unused) {
    if (!this.taken) this.#end?.close(reason);
    this.#end = undefined;
  }
}
