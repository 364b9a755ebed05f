// The caller's table of calls. It gives each call a slot, keeps within the router's credit, and resends unanswered
// calls after a reconnect (failover rule 2). It has no socket and no clock.

/** @import { Envelope, Frame } from "./frame.js" */
/** @import { Offer } from "./large/offer.js" */
/** @import { StreamEnd } from "./streams/end.js" */
import { encodeText } from "./bytes.js";
import { decodeError, SoeError } from "./errors.js";
import { callIdOf, encodeCall, Flag, Kind } from "./frame.js";
import { addressOf } from "./names.js";
import { noEndpoints } from "./queries.js";
import { withFallbackHeader } from "./request.js";
import { noSteering } from "./steering.js";
import { noStreams } from "./streams/table.js";

// These limit the calls that wait for a connection or for credit. A function that returns a promise cannot block
// the code that calls it, so further calls fail.
export const maxWaitingCalls = 1 << 18;
export const maxWaitingBytes = 256 << 20;

/** How long after its deadline a call waits for the router to say whether it may have run. */
export const expiryTimeout = 250;

/**
 * @typedef {object} Call
 * @property {string} app
 * @property {string} endpoint the name of the app's endpoint that the call is for, or ""
 * @property {string} service
 * @property {number} instance
 * @property {number} flags
 * @property {Uint8Array} key the order key
 * @property {Uint8Array} headers
 * @property {boolean} [selects] says that its headers select instances by label
 * @property {Uint8Array} payload
 * @property {{app: string, service: string, after: number}} [fallback] gets a post that its endpoint has not taken
 * @property {StreamEnd} [stream] makes the call the OPEN of this stream
 * @property {Offer} [offer] lets its answer come in a stream
 * @property {boolean} [routed] set once its ids are known and it has been sent
 * @property {string} [callId] set once it has been sent
 * @property {number} createdAt
 * @property {number} deadline
 * @property {(error: SoeError | undefined, answer?: Uint8Array) => void} settle is called once
 *
 * @typedef {{appId: number, serviceId: number, fallback?: Route}} Route
 * @typedef {Route & {instance: number, deadline: number, slot: number, id: number, epoch: number, interrupted?: boolean, expired?: boolean}} SentCall
 *   what was fixed when a call was first sent, and is repeated in a resend or a CANCEL. It is interrupted once
 *   its connection is lost, and expired while it awaits the answer to the CANCEL at its deadline
 * @typedef {{session: number, slots: number, bytes: number, max_payload: number, epoch: number, streams?: boolean, endpoints?: boolean, expiry?: boolean, steering?: boolean}} Credit
 *   the limits that the router gave at login, and which features it has
 */

/**
 * Says which feature a call needs that the leader lacks, if any.
 * @param {Call} call
 * @param {Credit} credit
 */
function missingFeature(call, credit) {
  if (call.endpoint && !credit.endpoints) return noEndpoints;
  if (call.selects && !credit.steering) return noSteering;
  return call.stream && !credit.streams ? noStreams : undefined;
}

/**
 * @param {Call} call
 * @param {string} why
 */
const tooLate = (call, why) => `the call to ${addressOf(call)}/${call.service} ${why} before its deadline`;

/**
 * Returns the error of an expired call that has been answered.
 * @param {Call} call
 * @param {Frame} frame
 * @param {Envelope} envelope
 */
function lateAnswer(call, { kind, service }, { payload }) {
  const answer = kind === Kind.error ? decodeError(payload) : undefined;
  if (service < 0 && answer?.code === "deadline") return answer;
  return new SoeError("deadline", tooLate(call, "was not answered"), { maybeRan: answer?.maybeRan ?? true });
}

export class Caller {
  /** @type {Set<Call>} Not sent yet, oldest first. */
  #waiting = new Set();
  #waitingBytes = 0;
  /** @type {Map<Call, SentCall>} Sent and unanswered, in the order first sent. */
  #inFlight = new Map();
  #inFlightBytes = 0;
  /** @type {(Call | undefined)[]} The call in flight on each slot. */
  #slots = [];
  /** @type {number[]} A stack, so that few slots are used. A provider remembers one answer for each slot. */
  #freeSlots = [];
  /** @type {Map<number, SentCall>} Canceled calls by slot. A CANCEL may be lost with its connection, so a resume repeats it. */
  #canceled = new Map();
  /** @type {Credit | undefined} Set while there is a connection. */
  #credit;
  /** The highest epoch seen. A call carries it, so that the router can tell if a provider has left since (failover rule 5). */
  #epoch = 0;
  #lastId = 0;
  /** The session's id, or 0 between sessions. */
  #session = 0;
  #write;
  #route;

  /**
   * @param {(frame: Uint8Array) => void} write
   * @param {(call: Call) => Route | undefined} route gives a call's ids, if they are known yet
   */
  constructor(write, route) {
    this.#write = write;
    this.#route = route;
  }

  /** How many calls are waiting or in flight. */
  get size() {
    return this.#waiting.size + this.#inFlight.size;
  }

  /** Whether calls are waiting, and none is in flight. */
  get hasOnlyUnsent() {
    return this.#waiting.size > 0 && this.#inFlight.size === 0;
  }

  /**
   * Queues a call for sendWaiting, or fails it if too much is queued.
   * @param {Call} call
   */
  add(call) {
    if (this.#waiting.size >= maxWaitingCalls || this.#waitingBytes + call.payload.length > maxWaitingBytes) {
      call.settle(new SoeError("overloaded", `${this.#waiting.size} calls of ${this.#waitingBytes} bytes already wait to be sent: await some first`));
      return;
    }
    this.#waiting.add(call);
    this.#waitingBytes += call.payload.length;
  }

  /** @param {number} epoch */
  observeEpoch(epoch) {
    if (epoch > this.#epoch) this.#epoch = epoch;
  }

  /**
   * Starts on a new connection. It resends the unanswered calls in their first order, before any new one (failover
   * rule 2).
   * @param {Credit} credit
   * @param {number} now
   */
  attach(credit, now) {
    this.detach();
    this.#session = credit.session;
    this.observeEpoch(credit.epoch);
    // Timers may be late, so the deadlines are checked here.
    for (const call of this.#inFlight.keys()) if (call.deadline <= now) this.expire(call);
    for (const call of this.#inFlight.keys()) {
      const missing = missingFeature(call, credit);
      if (missing) this.fail(call, "unsupported", missing);
    }
    this.#credit = credit;
    this.#freeSlots = this.#freeSlots.filter((slot) => slot < credit.slots);
    for (const [slot, sent] of this.#canceled) {
      if (sent.deadline <= now) this.#canceled.delete(slot);
      else this.#writeCancel(sent);
    }
    for (const [call, sent] of this.#inFlight) this.#writeRequest(call, sent, Flag.retry, now);
  }

  /** Stops sending until the next attach. The expired calls fail, since they are never resent. */
  detach() {
    this.#credit = undefined;
    for (const [call, sent] of this.#inFlight) {
      sent.interrupted = true;
      if (sent.expired) this.expire(call);
    }
  }

  /**
   * Fails the calls in flight, because their session has ended. Calls that were never sent wait for the next session.
   * @param {string} code
   * @param {string} message
   */
  reset(code, message) {
    this.detach();
    for (const call of this.#inFlight.keys()) this.fail(call, code, message);
    this.#canceled.clear();
    this.#epoch = 0;
    this.#session = 0;
  }

  /** Takes the next MessageId. callId is "" between sessions. */
  nextId() {
    this.#lastId = (this.#lastId + 1) >>> 0;
    return { messageId: this.#lastId, callId: this.#session ? callIdOf(this.#session, this.#lastId) : "" };
  }

  /**
   * Sends the waiting calls that have ids and credit.
   * @param {number} now
   */
  sendWaiting(now) {
    const credit = this.#credit;
    if (!credit) return;
    /** The order keys of calls that still lack their ids. Later calls with these keys must not overtake them. */
    const blockedKeys = new Set();
    for (const call of this.#waiting) {
      const size = call.payload.length;
      if (call.deadline <= now) {
        this.expire(call);
        continue;
      }
      const missing = missingFeature(call, credit);
      if (missing) {
        this.fail(call, "unsupported", missing);
        continue;
      }
      if (size > credit.max_payload) {
        this.fail(call, "too_large", `the payload has ${size} bytes, and the router takes ${credit.max_payload}`);
        continue;
      }
      if (this.#inFlight.size >= credit.slots || (this.#inFlight.size > 0 && this.#inFlightBytes + size > credit.bytes)) return;
      const orderKey = call.key.length > 0 ? `${addressOf(call)}/${call.key}` : undefined;
      const route = this.#route(call);
      if (route && !blockedKeys.has(orderKey)) this.#send(call, route, now);
      else if (orderKey) blockedKeys.add(orderKey);
    }
  }

  /**
   * Settles the call that a frame answers. A late answer to an earlier call on the slot is ignored.
   * @param {Frame} frame a RESPONSE or ERROR
   * @param {Envelope} envelope
   * @param {number} now the time for streams
   * @returns {Call | undefined} the call that it answered in time
   */
  receiveAnswer(frame, envelope, now) {
    this.observeEpoch(envelope.epoch);
    const call = this.#slots[envelope.slot];
    const sent = call && this.#inFlight.get(call);
    if (!call || sent?.id !== frame.id) return undefined;
    this.#release(call, sent);
    if (sent.expired) {
      call.settle(lateAnswer(call, frame, envelope));
      return undefined;
    }
    let error = frame.kind === Kind.response ? call.stream?.receiveAcceptance(envelope.payload, now) : decodeError(envelope.payload);
    if (call.offer) error = call.offer.receiveAnswer(error, envelope, now);
    call.settle(error, error ? undefined : envelope.payload);
    return call;
  }

  /**
   * Fails a call unless it has ended, and cancels it if it was sent. It is never sent again.
   * @param {Call} call
   * @param {string} code
   * @param {string} message
   * @param {{cause?: unknown}} [options]
   */
  fail(call, code, message, options) {
    const sent = this.#inFlight.get(call);
    if (sent) {
      this.#release(call, sent);
      this.#canceled.set(sent.slot, sent);
      if (this.#credit && !sent.expired) this.#writeCancel(sent);
    } else if (this.#waiting.has(call)) {
      this.#removeWaiting(call);
    } else {
      return;
    }
    call.settle(new SoeError(code, message, { ...options, maybeRan: sent !== undefined }));
  }

  /**
   * Fails a call whose deadline has passed, or first asks the router whether it may have run. No router can speak for
   * a copy that went to another, and a post is never withdrawn.
   * @param {Call} call
   * @returns {boolean} whether it has asked, and must be called again after expiryTimeout
   */
  expire(call) {
    const sent = this.#inFlight.get(call);
    if (sent && this.#credit?.expiry && !sent.expired && !sent.interrupted && !(call.flags & Flag.durable)) {
      sent.expired = true;
      this.#writeCancel(sent);
      return true;
    }
    this.fail(call, "deadline", tooLate(call, sent ? "was not answered" : this.#credit ? "could not be sent" : "found no connection"));
    return false;
  }

  /**
   * Fails the matching calls that have not been sent.
   * @param {SoeError} error
   * @param {(call: Call) => boolean} [matches]
   */
  failWaiting({ code, message }, matches = () => true) {
    for (const call of this.#waiting) if (matches(call)) this.fail(call, code, message);
  }

  /**
   * Fails every call, whether or not it was sent.
   * @param {SoeError} error
   */
  failAll(error) {
    for (const call of this.#inFlight.keys()) this.fail(call, error.code, error.message);
    this.failWaiting(error);
  }

  /** @param {Call} call */
  #removeWaiting(call) {
    this.#waiting.delete(call);
    this.#waitingBytes -= call.payload.length;
  }

  /**
   * Sends a waiting call for the first time, on a free slot or a new one.
   * @param {Call} call
   * @param {Route} route
   * @param {number} now
   */
  #send(call, { appId, serviceId, fallback }, now) {
    const slot = this.#freeSlots.pop() ?? this.#slots.indexOf(undefined);
    const { messageId, callId } = this.nextId();
    const { instance, deadline } = call;
    const sent = { appId, serviceId, instance, deadline, slot: slot < 0 ? this.#slots.length : slot, id: messageId, epoch: this.#epoch };
    this.#removeWaiting(call);
    this.#canceled.delete(sent.slot);
    this.#slots[sent.slot] = call;
    this.#inFlight.set(call, sent);
    this.#inFlightBytes += call.payload.length;
    call.routed = true;
    call.callId = callId;
    if (call.stream) call.stream.callId = callId;
    if (call.endpoint && call.flags & Flag.durable) call.headers = withFallbackHeader(call, fallback);
    call.stream?.address(appId, serviceId);
    if (call.offer && this.#credit?.streams) call.headers = call.offer.make({ appId, serviceId }, call.headers, callId);
    this.#writeRequest(call, sent, 0, now);
  }

  /**
   * Frees the slot and the credit of a call in flight.
   * @param {Call} call
   * @param {SentCall} sent
   */
  #release(call, { slot }) {
    this.#inFlight.delete(call);
    this.#inFlightBytes -= call.payload.length;
    this.#slots[slot] = undefined;
    if (slot < (this.#credit?.slots ?? Infinity)) this.#freeSlots.push(slot);
  }

  /**
   * @param {Call} call
   * @param {SentCall} sent
   * @param {number} retry Flag.retry for a resend, or 0
   * @param {number} now
   */
  #writeRequest({ flags, key, headers, endpoint, payload, stream }, { appId, serviceId, instance, deadline, slot, id, epoch }, retry, now) {
    const header = { toId: appId, toSn: instance, service: serviceId, kind: stream ? Kind.open : Kind.request, flags: flags | retry, id };
    this.#write(encodeCall(header, { slot, epoch, timeout: Math.max(1, Math.floor(deadline - now)), key, headers, endpoint, payload }));
  }

  /** @param {SentCall} sent */
  #writeCancel({ appId, serviceId, instance, slot, id, epoch, expired }) {
    const payload = encodeText(expired ? "deadline" : "");
    this.#write(encodeCall({ toId: appId, toSn: instance, service: serviceId, kind: Kind.cancel, id }, { slot, epoch, payload }));
  }
}
