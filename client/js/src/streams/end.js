// One end of a stream. It keeps the bytes that the other end has not acknowledged, and takes only the bytes that come
// next. It has no socket and no clock, and no method waits.
//
// It takes no byte to send for which the other end has not granted room. So whatever was written can be delivered
// without anybody reading it, and a stream that is not read holds up no other.

/** @import { EndID, Opening, Segment } from "./segment.js" */
/** @import { StreamTable } from "./table.js" */
import { empty } from "../bytes.js";
import { decodeError, encodeError, shorten, SoeError } from "../errors.js";
import { ByteQueue } from "./buffer.js";
import { decodeAcceptance, encodeSegment, maxSegment, SegmentOp } from "./segment.js";
import { ReceiveWindow } from "./window.js";

/**
 * @typedef {object} Watcher is told of changes, and must not use the stream before it has returned
 * @property {() => void} readable says that bytes have come, or their end
 * @property {() => void} writable says that write may take more
 * @property {() => void} ended is called once, when error is set
 */

/** @type {Watcher} */
const noWatcher = { readable() {}, writable() {}, ended() {} };

/** Its owner must close it, even after it has ended. */
export class StreamEnd {
  /** Its sessions are 0 until a provider has accepted the stream. */
  id;
  /** The id of the app at the other end, or 0 until the OPEN is sent. */
  peerApp;
  watcher = noWatcher;
  /** @type {SoeError | undefined} Why the stream has ended. Bytes that came before can still be read. */
  error;
  /** The id of the call that opened it. Only the caller's end has it. */
  callId = "";
  /** Whether its owner has closed it. */
  closed = false;

  #table;
  /** @type {Uint8Array} The error that it was closed with, as JSON. */
  #reason = empty;

  /** The bytes to send, from #acked on. */
  #output = new ByteQueue();
  /** How many bytes the other end is known to have. */
  #acked = 0;
  /** The offset of the next byte to send. */
  #sent = 0;
  /** How many bytes the other end takes in all. */
  #limit;
  /** Whether the last byte has been written. */
  #fin = false;
  /** Whether write waits for an acknowledgement. */
  #ask = false;

  /** The bytes that have come and have not been read. */
  #input = new ByteQueue();
  #received = 0;
  /** Whether the last byte has come. */
  #peerFin = false;
  #window;

  /**
   * @param {StreamTable} table
   * @param {EndID} id
   * @param {number} peerApp
   * @param {Opening} opening
   */
  constructor(table, id, peerApp, { data, fin }) {
    this.#table = table;
    this.id = id;
    this.peerApp = peerApp;
    this.#limit = table.limits.initialWindow;
    this.#window = new ReceiveWindow(table.limits, table.used);
    if (id.providing) {
      this.#input.push(data);
      this.#received = data.length;
      this.#peerFin = fin;
    } else {
      // The OPEN is what delivers these bytes, so the stream need not keep them.
      this.#acked = this.#sent = data.length;
      this.#fin = fin;
    }
  }

  /** Whether the sessions at both ends are known. */
  get bound() {
    return this.id.provider !== 0;
  }

  /** How many bytes can be read now. */
  get unread() {
    return this.#input.size;
  }

  /** Whether the other end has finished its bytes, and all have been read. */
  get eof() {
    return this.#peerFin && this.#input.size === 0;
  }

  get #written() {
    return this.#acked + this.#output.size;
  }

  /** What the unacknowledged bytes take from the budget. */
  get #sendExtra() {
    return Math.max(this.#output.size - this.#table.limits.initialWindow, 0);
  }

  /**
   * Records where the OPEN has been sent.
   * @param {number} appId
   * @param {number} serviceId
   */
  address(appId, serviceId) {
    this.peerApp = appId;
    this.id.service = serviceId;
  }

  /**
   * Records which session has accepted an outgoing stream.
   * @param {number} provider
   */
  bind(provider) {
    this.id.caller = this.#table.session;
    this.id.provider = provider;
  }

  /**
   * Takes the RESPONSE to the stream's OPEN.
   * @param {Uint8Array} answer
   * @param {number} now
   * @returns {SoeError | undefined} an error that fails the OPEN
   */
  receiveAcceptance(answer, now) {
    const provider = decodeAcceptance(answer);
    if (provider === 0 || (this.bound && provider !== this.id.provider)) {
      return new SoeError("protocol", "the answer to OPEN does not name the stream's provider", { maybeRan: true });
    }
    if (this.bound) return undefined;
    this.bind(provider);
    // The provider's first segment may never come. The router must hear of the stream all the same, or it could not
    // report the end of that session (stream rule 1).
    this.#table.scheduleSoon(this, now);
    return undefined;
  }

  /**
   * Returns bytes that have come. If there are none, the owner checks eof and then error, and otherwise waits.
   * @param {number} most
   * @param {number} now
   */
  read(most, now) {
    const bytes = this.#input.take(Math.min(most, this.#input.size));
    if (bytes.length === 0 || this.#peerFin || this.error) return bytes;
    const grown = this.#window.grant(this.#received - this.#input.size, now);
    if (grown) this.#table.schedule(this);
    return bytes;
  }

  /**
   * Copies as many bytes as there is room for. It must not be called after closeWrite or close.
   * @param {Uint8Array} bytes
   * @returns {number} how many. If that is not all, the owner checks error, and otherwise waits
   */
  write(bytes) {
    const granted = Math.min(bytes.length, this.#limit - this.#written);
    if (this.error || granted === 0) return 0;
    const { limits, used } = this.#table;
    const before = this.#sendExtra;
    // The initial window is always there, so a stream that finds the budget spent still moves.
    const most = Math.min(limits.initialWindow + before + limits.budget - used.sending, limits.maxWindow);
    const count = Math.min(granted, most - this.#output.size);
    // Only an acknowledgement frees room here, and the other end cannot know that.
    this.#ask ||= count < granted;
    this.#output.push(bytes.subarray(0, count));
    used.sending += this.#sendExtra - before;
    this.#table.schedule(this);
    return count;
  }

  /** Finishes the bytes that this end sends. */
  closeWrite() {
    if (this.#fin || this.closed || this.error) return;
    this.#fin = true;
    this.#table.schedule(this);
  }

  /**
   * Ends the owner's use of the stream. The bytes that were written are still delivered. The other end then reads a
   * clean end, or else the reason, if there is one and closeWrite was not called (stream rule 5).
   * @param {SoeError} [reason] is required while the stream is not bound
   */
  close(reason) {
    if (this.closed) return;
    this.closed = true;
    this.#input.discard(this.#input.size);
    this.#window.reserve(0);
    if (this.error) return this.#table.release(this);
    // A provider that has accepted the stream gets RESET for its first segment.
    if (reason && !this.bound) return this.end(reason);
    if (reason) this.#reason = encodeReason(reason);
    else this.#fin = true;
    this.#table.schedule(this);
  }

  /**
   * Takes the stream out of its table, so that it sends and receives no more.
   * @param {Pick<SoeError, "code" | "message"> & Partial<SoeError>} reason
   */
  end({ code, message, http }) {
    this.#table.remove(this);
    this.#acknowledge(this.#written);
    this.#window.reserve(this.#input.size);
    this.error = new SoeError(code, message, { maybeRan: true, callId: this.callId, http });
    if (this.closed) this.#table.release(this);
    this.watcher.ended();
  }

  /** Has all that is not acknowledged sent again, or at least one segment (stream rule 3). */
  replay() {
    this.#sent = this.#acked;
    this.#window.restart();
    this.#table.schedule(this);
  }

  /** Returns the frame of the next segment, and schedules the stream again if it has more. */
  nextSegment() {
    const unsent = this.#written - this.#sent;
    const count = Math.min(unsent, this.#table.segmentSize);
    const last = count === unsent;
    const closing = this.closed && unsent === 0;
    const frame = encodeSegment({
      from: this.id, op: closing ? SegmentOp.close : SegmentOp.data, fin: this.#fin && last, ask: this.#ask && last,
      offset: this.#sent, received: this.#received, limit: this.#window.granted,
      data: closing ? this.#reason : this.#output.copy(this.#sent - this.#acked, count),
    });
    this.#sent += count;
    if (last) this.#ask = false;
    if (!last || (this.closed && !closing)) this.#table.schedule(this);
    return frame;
  }

  /**
   * Takes a segment from the other end, or from the router.
   * @param {Segment} segment
   * @param {number} now
   */
  receive(segment, now) {
    if (segment.op === SegmentOp.replay) return this.replay();
    if (segment.op === SegmentOp.reset) return this.end(decodeReason(segment.data, "the other end has given the stream up"));
    const closing = segment.op === SegmentOp.close;
    const data = closing ? empty : segment.data;
    const fault = this.#findFault(segment, segment.offset + data.length);
    if (fault) {
      this.#table.reset(this.id);
      return this.end({ code: "protocol", message: `the other end of the stream ${fault}` });
    }
    if (segment.received > this.#acked || segment.limit > this.#limit) {
      this.#acknowledge(Math.max(this.#acked, segment.received));
      this.#limit = Math.max(this.#limit, segment.limit);
      this.watcher.writable();
    }
    // After a loss, segments come that lie beyond a gap. A replay follows them, so they are dropped, with any end
    // that they announce (stream rule 2).
    const inOrder = segment.offset <= this.#received;
    if (inOrder && !this.closed) this.#take(data.subarray(this.#received - segment.offset), segment.fin, now);
    if (closing && (inOrder || this.closed)) {
      this.#table.reset(this.id);
      this.end(decodeReason(segment.data, "the other end has closed the stream"));
    } else if (segment.ask && !this.closed) {
      this.#table.schedule(this);
    }
  }

  /**
   * Says how a segment breaks the rules, if it does.
   * @param {Segment} segment
   * @param {number} end the offset after its bytes
   */
  #findFault({ received, fin }, end) {
    if (received > this.#written) return "acknowledged bytes that were never sent";
    if (end > this.#window.granted) return "sent more than it was granted";
    if ((this.#peerFin && end > this.#received) || (fin && end < this.#received)) return "sent bytes beyond its FIN";
    return undefined;
  }

  /**
   * Adds the bytes that come next, which may be none.
   * @param {Uint8Array} data
   * @param {boolean} fin
   * @param {number} now
   */
  #take(data, fin, now) {
    if (data.length > 0) {
      this.#received += data.length;
      this.#window.observeArrival(this.#received, this.#input.size, now);
      this.#input.push(data);
      this.#table.scheduleSoon(this, now);
    }
    this.#peerFin ||= fin;
    if (data.length > 0 || fin) this.watcher.readable();
  }

  /**
   * Forgets the bytes before an offset.
   * @param {number} offset
   */
  #acknowledge(offset) {
    const before = this.#sendExtra;
    this.#output.discard(offset - this.#acked);
    this.#table.used.sending += this.#sendExtra - before;
    this.#acked = offset;
    this.#sent = Math.max(this.#sent, offset);
  }
}

/**
 * Encodes an error so that it fits a segment.
 * @param {SoeError} error
 */
function encodeReason(error) {
  const whole = encodeError(error, true);
  if (whole.length <= maxSegment) return whole;
  // JSON takes up to six bytes for one character.
  const maxText = maxSegment / 16;
  return encodeError(new SoeError(error.code.slice(0, maxText), shorten(error.message, maxText)), true);
}

/**
 * Returns the error in a CLOSE or a RESET.
 * @param {Uint8Array} data
 * @param {string} otherwise the message if it has none
 */
const decodeReason = (data, otherwise) => (data.length > 0 ? decodeError(data) : { code: "reset", message: otherwise });
