// The caller's memory of calls: slots, credit and resending. It has no socket and no clock.

/** @import { Envelope, Frame } from "./frame.js" */
import { decodeError, SoeError } from "./errors.js";
import { encodeCall, Flag, Kind } from "./frame.js";

// What may wait for a connection or for credit. A promise cannot hold its maker back, so beyond this calls fail.
export const maxWaitingCalls = 1 << 18;
export const maxWaitingBytes = 256 << 20;

/**
 * @typedef {object} Call
 * @property {string} app
 * @property {string} service
 * @property {number} instance
 * @property {number} flags
 * @property {Uint8Array} key
 * @property {Uint8Array} headers
 * @property {Uint8Array} payload
 * @property {number} made
 * @property {number} deadline
 * @property {(error: SoeError | undefined, answer?: Uint8Array) => void} settle is called once
 *
 * @typedef {{appId: number, serviceId: number}} Route
 * @typedef {Route & {instance: number, deadline: number, slot: number, id: number, epoch: number}} Ticket what names a sent call
 * @typedef {{slots: number, bytes: number, max_payload: number, epoch: number}} Credit
 */

export class Caller {
  /** @type {Set<Call>} Not sent yet, oldest first. */
  #waiting = new Set();
  #waitingBytes = 0;
  /** @type {Map<Call, Ticket>} Sent and unanswered, in the order first sent. */
  #sent = new Map();
  #sentBytes = 0;
  /** @type {(Call | undefined)[]} */
  #slots = [];
  /** @type {number[]} Last in, first out: a provider remembers an answer per slot, so few slots cost it less. */
  #free = [];
  /** @type {Map<number, Ticket>} By slot. Their CANCEL may be lost with a connection, so a resume repeats it. */
  #givenUp = new Map();
  /** @type {Credit | undefined} Set while there is a connection. */
  #credit;
  #epoch = 0;
  #lastId = 0;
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

  get size() {
    return this.#waiting.size + this.#sent.size;
  }

  /** @param {Call} call */
  add(call) {
    if (this.#waiting.size >= maxWaitingCalls || this.#waitingBytes + call.payload.length > maxWaitingBytes) {
      call.settle(new SoeError("overloaded", `${this.#waiting.size} calls of ${this.#waitingBytes} bytes already wait to be sent: await some first`));
      return;
    }
    this.#waiting.add(call);
    this.#waitingBytes += call.payload.length;
  }

  /** @param {number} epoch */
  seeEpoch(epoch) {
    if (epoch > this.#epoch) this.#epoch = epoch;
  }

  /**
   * Starts on a new connection: unanswered calls go again, in their first order and before any new one.
   * @param {Credit} credit
   * @param {number} now
   */
  attach(credit, now) {
    this.seeEpoch(credit.epoch);
    // Timers may be late, so the deadlines are checked here.
    for (const call of this.#sent.keys()) if (call.deadline <= now) this.expire(call);
    this.#credit = credit;
    this.#free = this.#free.filter((slot) => slot < credit.slots);
    for (const [slot, ticket] of this.#givenUp) {
      if (ticket.deadline <= now) this.#givenUp.delete(slot);
      else this.#writeCancel(ticket);
    }
    for (const [call, ticket] of this.#sent) this.#writeRequest(call, ticket, Flag.retry, now);
  }

  detach() {
    this.#credit = undefined;
  }

  /**
   * Forgets a session that has ended. Calls not sent yet stay, for the next one.
   * @param {string} code
   * @param {string} message
   */
  reset(code, message) {
    this.detach();
    for (const call of this.#sent.keys()) this.giveUp(call, code, message);
    this.#givenUp.clear();
    this.#epoch = 0;
  }

  /**
   * Sends the waiting calls that have ids and credit.
   * @param {number} now
   */
  pump(now) {
    const credit = this.#credit;
    if (!credit) return;
    /** Keys with an earlier call that still lacks its ids. */
    const blocked = new Set();
    for (const call of this.#waiting) {
      const size = call.payload.length;
      if (call.deadline <= now) {
        this.expire(call);
        continue;
      }
      if (size > credit.max_payload) {
        this.giveUp(call, "too_large", `the payload has ${size} bytes, and the router takes ${credit.max_payload}`);
        continue;
      }
      if (this.#sent.size >= credit.slots || (this.#sent.size > 0 && this.#sentBytes + size > credit.bytes)) return;
      const lane = call.key.length > 0 ? `${call.app}/${call.key}` : undefined;
      const route = this.#route(call);
      if (route && !blocked.has(lane)) this.#send(call, route, now);
      else if (lane) blocked.add(lane);
    }
  }

  /**
   * @param {Frame} frame a RESPONSE or ERROR
   * @param {Envelope} envelope
   * @returns {Call | undefined} the call that it answered
   */
  answer(frame, envelope) {
    this.seeEpoch(envelope.epoch);
    const call = this.#slots[envelope.slot];
    const ticket = call && this.#sent.get(call);
    if (!call || ticket?.id !== frame.id) return undefined;
    this.#release(call, ticket);
    if (frame.kind === Kind.response) call.settle(undefined, envelope.payload);
    else call.settle(decodeError(envelope.payload));
    return call;
  }

  /**
   * Fails a call, unless it has ended. It is never sent again.
   * @param {Call} call
   * @param {string} code
   * @param {string} message
   * @param {{cause?: unknown}} [options]
   */
  giveUp(call, code, message, options) {
    const ticket = this.#sent.get(call);
    if (ticket) {
      this.#release(call, ticket);
      this.#givenUp.set(ticket.slot, ticket);
      if (this.#credit) this.#writeCancel(ticket);
    } else if (!this.#unqueue(call)) {
      return;
    }
    call.settle(new SoeError(code, message, { ...options, maybeRan: ticket !== undefined }));
  }

  /** @param {Call} call */
  expire(call) {
    const why = this.#sent.has(call) ? "was not answered" : this.#credit ? "could not be sent" : "found no connection";
    this.giveUp(call, "deadline", `the call to ${call.app}/${call.service} ${why} before its deadline`);
  }

  /**
   * @param {SoeError} error
   * @param {(call: Call) => boolean} [matches]
   */
  failWaiting({ code, message }, matches = () => true) {
    for (const call of this.#waiting) if (matches(call)) this.giveUp(call, code, message);
  }

  /** @param {Call} call */
  #unqueue(call) {
    const found = this.#waiting.delete(call);
    if (found) this.#waitingBytes -= call.payload.length;
    return found;
  }

  /**
   * @param {Call} call
   * @param {Route} route
   * @param {number} now
   */
  #send(call, { appId, serviceId }, now) {
    const slot = this.#free.pop() ?? this.#slots.indexOf(undefined);
    this.#lastId = (this.#lastId + 1) >>> 0;
    const { instance, deadline } = call;
    const ticket = { appId, serviceId, instance, deadline, slot: slot < 0 ? this.#slots.length : slot, id: this.#lastId, epoch: this.#epoch };
    this.#unqueue(call);
    this.#givenUp.delete(ticket.slot);
    this.#slots[ticket.slot] = call;
    this.#sent.set(call, ticket);
    this.#sentBytes += call.payload.length;
    this.#writeRequest(call, ticket, 0, now);
  }

  /**
   * @param {Call} call
   * @param {Ticket} ticket
   */
  #release(call, { slot }) {
    this.#sent.delete(call);
    this.#sentBytes -= call.payload.length;
    this.#slots[slot] = undefined;
    if (slot < (this.#credit?.slots ?? Infinity)) this.#free.push(slot);
  }

  /**
   * @param {Call} call
   * @param {Ticket} ticket
   * @param {number} retry
   * @param {number} now
   */
  #writeRequest({ flags, key, headers, payload }, { appId, serviceId, instance, deadline, slot, id, epoch }, retry, now) {
    const header = { toId: appId, toSn: instance, service: serviceId, kind: Kind.request, flags: flags | retry, id };
    this.#write(encodeCall(header, { slot, epoch, timeout: Math.max(1, Math.floor(deadline - now)), key, headers, payload }));
  }

  /** @param {Ticket} ticket */
  #writeCancel({ appId, serviceId, instance, slot, id, epoch }) {
    this.#write(encodeCall({ toId: appId, toSn: instance, service: serviceId, kind: Kind.cancel, id }, { slot, epoch }));
  }
}
