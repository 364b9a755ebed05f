// The provider's table of calls. It runs each call at most once, runs those with one order key in order, and answers a
// resent call from its record (failover rule 3). It has no socket and no clock.
//
// A call that has a record is said to be held. That is what the router asks about with PROBE.

/** @import { Envelope, Frame } from "./frame.js" */
import { concat, empty, encodeJSON, viewOf } from "./bytes.js";
import { encodeError, SoeError } from "./errors.js";
import { encodeCall, Flag, forgetAfter, isBefore, Kind, probeEntrySize, readUint64 } from "./frame.js";
import { withStreamHeader } from "./large/header.js";
import { Refusals } from "./refusals.js";

/**
 * For this long after a reconnect, the newest answers are dropped first, because callers are about to ask for the
 * older ones.
 */
const recoveryPeriod = 10_000;

/**
 * @typedef {object} CallRecord
 * @property {string} slotKey the calling session and its slot
 * @property {number} caller the calling session
 * @property {number} slot
 * @property {number} id the MessageId
 * @property {number} fromId the calling app
 * @property {number} fromSn the calling instance
 * @property {string} fromEndpoint the calling endpoint, or ""
 * @property {number} service
 * @property {string} orderKey the bytes of the order key as a string, or ""
 * @property {number} deadline
 * @property {"queued" | "running" | "done"} state
 * @property {boolean} durable whether it comes from the mailbox
 * @property {boolean} opens whether it is the OPEN of a stream
 * @property {boolean} newSlot whether nothing was remembered of its slot, as for a session's first call
 * @property {boolean} retried whether the caller has sent it more than once
 * @property {number} requestedOn the last connection that asked for it
 * @property {number} repliesDue how many of that connection's requests for it are unanswered
 * @property {Envelope} [request] set until the call starts
 * @property {Answer} [answer] set once the call is done, unless it has been dropped
 * @property {Uint8Array} [acceptance] set once it has been answered by accepting a stream. That answer is never dropped
 * @property {(reason: SoeError) => void} [abort] set while the handler runs, until there is an acceptance
 *
 * @typedef {Uint8Array | SoeError} Answer
 */

/** The headers of a RESPONSE that accepts the stream which a REQUEST has offered. */
const offerTaken = withStreamHeader("", empty);

const replyLost = new SoeError("reply_lost", "the call ran, but the provider no longer has its answer", { maybeRan: true });
const superseded = new SoeError("canceled", "the caller has made a later call on this slot", { maybeRan: true });
const expired = new SoeError("deadline", "the deadline passed before the call could start");
const tooManyRecords = new SoeError("overloaded", "the provider remembers as many of this app's calls as it can");
const canceled = new SoeError("canceled", "the caller gave the call up");

/** @param {Answer | undefined} answer */
const sizeOf = (answer) => (answer instanceof SoeError ? answer.message.length + encodeJSON(answer.http?.body).length : (answer?.length ?? 0));

const endpointShareDivisor = 256;

/**
 * Names what a call's record counts against: its app, or else all the app's endpoints and then the calling one.
 * @param {CallRecord} call
 */
const quotasOf = ({ fromId, fromEndpoint }) => (fromEndpoint ? [`*@${fromId}`, `${fromEndpoint}@${fromId}`] : [`${fromId}`]);

export class Provider {
  /** @type {Map<string, CallRecord>} Every call that is held, by slotKey and MessageId. */
  #records = new Map();
  /** @type {Map<string, CallRecord>} The latest call on each slot, by slotKey. */
  #latest = new Map();
  /** @type {Map<string, number>} How many calls are held under each of the names that quotasOf gives. */
  #quotas = new Map();
  #refusals = new Refusals();
  /** @type {Set<CallRecord>} The calls whose answers take up bytes, oldest first. An empty answer is never dropped. */
  #cachedAnswers = new Set();
  #answerBytes = 0;
  /** @type {Set<CallRecord>} The calls that wait only for room in the window. */
  #ready = new Set();
  /** @type {Map<string, Set<CallRecord>>} Unfinished calls by order key. Only the first of each is ready or running. */
  #keyQueues = new Map();
  #running = 0;
  #unfinished = 0;
  /** Counts connections. An answer is written only to the one that asked for it. */
  #connection = 0;
  /** The end of recoveryPeriod. It is 0 until a connection is lost, and Infinity until the next one. */
  #recoveringUntil = 0;
  #write;
  #run;
  #limits;

  /**
   * @param {(frame: Uint8Array) => void} write
   * @param {(call: CallRecord, request: Envelope) => void} run starts a handler, which later leads to finish
   * @param {{window: number, maxCalls?: number, maxAnswerBytes?: number}} limits maxCalls is per calling app, and again for its endpoints
   */
  constructor(write, run, { window, maxCalls = 1 << 18, maxAnswerBytes = 64 << 20 }) {
    this.#write = write;
    this.#run = run;
    this.#limits = { window, maxCalls, maxAnswerBytes };
  }

  /** How many calls are queued or running. */
  get size() {
    return this.#unfinished;
  }

  /**
   * Notes that a connection has logged in.
   * @param {number} now
   */
  attach(now) {
    if (this.#recoveringUntil > 0) this.#recoveringUntil = now + recoveryPeriod;
  }

  /**
   * Notes that the session was resumed while its connection stayed open. Callers are about to resend, as after attach.
   * @param {number} now
   */
  resume(now) {
    this.#recoveringUntil = now + recoveryPeriod;
  }

  /** Notes that the connection has ended. Handlers go on, but their answers wait until the calls are resent. */
  detach() {
    this.#connection++;
    this.#recoveringUntil = Infinity;
  }

  /**
   * Forgets every call, because the session has ended (failover rule 7). Running handlers are aborted, but keep their
   * place in the window and their order key until they return.
   * @param {SoeError} reason
   */
  reset(reason) {
    this.detach();
    this.#refusals = new Refusals();
    const calls = [...this.#records.values()];
    for (const call of calls) this.#forget(call);
    for (const call of calls) if (call.state === "queued") this.#release(call);
    for (const call of calls) call.abort?.(reason);
  }

  /**
   * Handles a REQUEST or an OPEN. A new call is queued, and startReady runs it.
   * @param {Frame} frame
   * @param {Envelope} request
   * @param {number} now
   */
  request({ id, fromId, fromSn, service, kind, flags }, request, now) {
    const { caller, slot } = request;
    const slotKey = `${caller}/${slot}`;
    const retried = (flags & Flag.retry) !== 0;
    const known = this.#records.get(`${slotKey}/${id}`);
    if (known) {
      known.repliesDue = known.requestedOn === this.#connection ? known.repliesDue + 1 : 1;
      known.requestedOn = this.#connection;
      known.retried ||= retried;
      if (known.acceptance) this.#reply(known, known.acceptance);
      else if (known.state === "done") this.#reply(known, known.answer ?? replyLost);
      return;
    }

    const previous = this.#latest.get(slotKey);
    const orderKey = request.key.join();
    /** @type {CallRecord} */
    const call = {
      slotKey, caller, slot, id, fromId, fromSn, fromEndpoint: request.endpoint, service, orderKey, request, retried,
      deadline: now + request.timeout, durable: (flags & Flag.durable) !== 0, opens: kind === Kind.open, newSlot: !previous,
      state: "queued", requestedOn: this.#connection, repliesDue: 1,
    };
    if (previous && isBefore(id, previous.id)) return this.#reply(call, superseded);
    const full = !previous && !this.#hasRoomFor(call);
    const refusedBefore = retried && this.#refusals.mayContain(caller, id, now);
    if (refusedBefore) this.#refusals.retain(caller, id, now);
    if (refusedBefore || full) {
      if (orderKey) this.#refusals.add(caller, id, call.deadline + forgetAfter);
      return this.#reply(call, tooManyRecords);
    }

    // The caller has reused the slot, so it will never ask for the previous call again.
    this.#latest.delete(slotKey);
    if (previous?.state === "done") this.#forget(previous);
    else if (previous) this.#cancel(previous, now);

    this.#count(call, 1);
    this.#records.set(`${slotKey}/${id}`, call);
    this.#latest.set(slotKey, call);
    this.#unfinished++;
    const queue = this.#keyQueues.get(orderKey);
    if (queue) {
      queue.add(call);
      return;
    }
    if (orderKey) this.#keyQueues.set(orderKey, new Set([call]));
    this.#ready.add(call);
  }

  /**
   * Handles a CANCEL.
   * @param {Frame} frame
   * @param {Envelope} envelope
   * @param {number} now
   */
  cancel({ id }, { caller, slot }, now) {
    const call = this.#records.get(`${caller}/${slot}/${id}`);
    if (call) this.#cancel(call, now);
  }

  /**
   * Handles a PROBE, with which the router asks which of some resent calls this provider holds (failover rule 4).
   * @param {Uint8Array} body the body of a PROBE
   * @param {number} now
   * @returns {Uint8Array} the entries that are held
   */
  probe(body, now) {
    const view = viewOf(body);
    const held = [];
    for (let offset = 0; offset + probeEntrySize <= body.length; offset += probeEntrySize) {
      const [caller, slot, id] = [readUint64(view, offset), view.getUint16(offset + 8), view.getUint32(offset + 10)];
      if (!this.#records.has(`${caller}/${slot}/${id}`)) {
        if (!this.#refusals.mayContain(caller, id, now)) continue;
        this.#refusals.retain(caller, id, now);
      }
      held.push(body.subarray(offset, offset + probeEntrySize));
    }
    return concat(held);
  }

  /**
   * Starts ready calls while the window has room.
   * @param {number} now
   */
  startReady(now) {
    for (const call of this.#ready) {
      if (this.#running >= this.#limits.window) return;
      if (call.deadline <= now) {
        this.finish(call, expired, now);
        continue;
      }
      const request = /** @type {Envelope} */ (call.request);
      this.#ready.delete(call);
      this.#running++;
      call.state = "running";
      call.request = undefined;
      this.#run(call, request);
    }
  }

  /**
   * Answers a running call by accepting a stream. It keeps its place in the window and its order key until finish, and
   * only the stream can now stop its handler.
   * @param {CallRecord} call
   * @param {Uint8Array} acceptance
   */
  accept(call, acceptance) {
    call.acceptance = acceptance;
    call.abort = undefined;
    this.#reply(call, acceptance);
  }

  /**
   * Ends a call. Unless it has accepted a stream, this answers it, and keeps the answer for a resend.
   * @param {CallRecord} call
   * @param {Answer} answer
   * @param {number} now
   */
  finish(call, answer, now) {
    this.#release(call);
    if (!call.acceptance) this.#reply(call, answer);
    if (this.#latest.get(call.slotKey) !== call) {
      this.#forget(call);
      return;
    }
    if (call.acceptance) return;
    call.answer = answer;
    if (sizeOf(answer) > 0) this.#cachedAnswers.add(call);
    this.#answerBytes += sizeOf(answer);
    const overLimit = () => this.#answerBytes > this.#limits.maxAnswerBytes;
    if (overLimit() && now < this.#recoveringUntil) this.#dropAnswer(call);
    while (overLimit()) this.#dropAnswer(/** @type {CallRecord} */ (this.#cachedAnswers.values().next().value));
  }

  /**
   * Fails queued calls and drops answers after their deadlines, and later forgets the calls. Calling it late costs
   * only memory.
   * @param {number} now
   */
  sweep(now) {
    this.#refusals.sweep(now);
    for (const call of this.#records.values()) {
      if (call.deadline > now || call.state === "running") continue;
      if (call.state === "queued") this.finish(call, expired, now);
      else if (call.deadline + forgetAfter <= now) this.#forget(call);
      else this.#dropAnswer(call);
    }
  }

  /**
   * Fails a queued call, or aborts a running call's handler.
   * @param {CallRecord} call
   * @param {number} now
   */
  #cancel(call, now) {
    if (call.state === "queued") this.finish(call, canceled, now);
    else call.abort?.(canceled);
  }

  /**
   * Marks a call as done, frees its place in the window, and makes the next call with its order key ready.
   * @param {CallRecord} call
   */
  #release(call) {
    if (call.state === "running") this.#running--;
    this.#unfinished--;
    this.#ready.delete(call);
    call.state = "done";
    call.request = call.abort = undefined;
    const queue = this.#keyQueues.get(call.orderKey);
    if (!queue) return;
    queue.delete(call);
    const [first] = queue;
    if (!first) this.#keyQueues.delete(call.orderKey);
    else if (first.state === "queued") this.#ready.add(first);
  }

  /**
   * Answers each copy of the request that came on this connection, so that each returns its credit.
   * @param {CallRecord} call
   * @param {Answer} answer
   */
  #reply(call, answer) {
    if (call.requestedOn !== this.#connection) return;
    const { caller, slot, id, fromId, fromSn, service, retried } = call;
    const failed = answer instanceof SoeError;
    // An earlier copy of a resent call may have run at another instance.
    const payload = failed ? encodeError(answer, answer.maybeRan || retried) : answer;
    const headers = call.acceptance && !call.opens ? offerTaken : empty;
    const frame = encodeCall({ toId: fromId, toSn: fromSn, service, kind: failed ? Kind.error : Kind.response, id }, { caller, slot, headers, payload });
    for (; call.repliesDue > 0; call.repliesDue--) this.#write(frame);
  }

  /** @param {CallRecord} call */
  #dropAnswer(call) {
    if (!this.#cachedAnswers.has(call)) return;
    this.#cachedAnswers.delete(call);
    this.#answerBytes -= sizeOf(call.answer);
    call.answer = undefined;
  }

  /**
   * Removes a call's record.
   * @param {CallRecord} call
   */
  #forget(call) {
    const key = `${call.slotKey}/${call.id}`;
    // A handler can outlive its session, and the next session may hold a call with the same key.
    if (this.#records.get(key) !== call) return;
    this.#records.delete(key);
    if (this.#latest.get(call.slotKey) === call) this.#latest.delete(call.slotKey);
    this.#dropAnswer(call);
    this.#count(call, -1);
  }

  /**
   * Reports whether one more record of the call's sender fits. Endpoints are trusted less than their app, so once they
   * use half of their limit, each gets only a share of it.
   * @param {CallRecord} call
   */
  #hasRoomFor(call) {
    const { maxCalls } = this.#limits;
    const [shared, own = 0] = quotasOf(call).map((name) => this.#quotas.get(name) ?? 0);
    const overShare = shared >= maxCalls / 2 && own >= maxCalls / endpointShareDivisor;
    return shared < maxCalls && !overShare;
  }

  /**
   * @param {CallRecord} call
   * @param {1 | -1} change
   */
  #count(call, change) {
    for (const name of quotasOf(call)) {
      const records = (this.#quotas.get(name) ?? 0) + change;
      if (records > 0) this.#quotas.set(name, records);
      else this.#quotas.delete(name);
    }
  }
}
