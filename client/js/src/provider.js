// The provider's memory of calls: what it holds, what runs next, and what was answered. It has no socket and no clock.

/** @import { Envelope, Frame } from "./frame.js" */
import { concat, viewOf } from "./bytes.js";
import { encodeError, SoeError } from "./errors.js";
import { encodeCall, Flag, forgetAfter, isBefore, Kind, probeEntrySize, readSession } from "./frame.js";
import { Refusals } from "./refusals.js";

/** How long after a reconnect the older answers, which callers are about to ask for, are the last to be dropped. */
const recovery = 10_000;

/**
 * @typedef {object} Held
 * @property {string} place the calling session and slot
 * @property {number} caller
 * @property {number} slot
 * @property {number} id
 * @property {number} fromId
 * @property {number} fromSn
 * @property {number} service
 * @property {string} lane the order key, or ""
 * @property {number} deadline
 * @property {"queued" | "running" | "done"} state
 * @property {boolean} durable whether it comes from the mailbox
 * @property {boolean} newSlot whether nothing was remembered of its place, as for a session's first call
 * @property {boolean} retried whether the caller has sent it more than once
 * @property {number} askedOn the last connection that asked for it
 * @property {number} owed how many of that connection's requests for it are unanswered
 * @property {Envelope} [request] until it starts
 * @property {Answer} [answer] once done, unless dropped
 * @property {(reason: SoeError) => void} [abort] while it runs
 *
 * @typedef {Uint8Array | SoeError} Answer
 */

const replyLost = new SoeError("reply_lost", "the call ran, but the provider no longer has its answer", { maybeRan: true });
const superseded = new SoeError("canceled", "the caller has made a later call on this slot", { maybeRan: true });
const tooLate = new SoeError("deadline", "the deadline passed before the call could start");
const memoryFull = new SoeError("overloaded", "the provider remembers as many of this app's calls as it can");
const givenUp = new SoeError("canceled", "the caller gave the call up");

/** @param {Answer | undefined} answer */
const sizeOf = (answer) => (answer instanceof SoeError ? answer.message.length : (answer?.length ?? 0));

export class Provider {
  /** @type {Map<string, Held>} By place and MessageId: every call that is held. */
  #held = new Map();
  /** @type {Map<string, Held>} By place: the latest call. */
  #latest = new Map();
  /** @type {Map<number, number>} How many calls of each app are held. */
  #counts = new Map();
  #refusals = new Refusals();
  /** @type {Set<Held>} Those whose answer takes bytes, oldest first. An empty one is never dropped. */
  #answered = new Set();
  #answerBytes = 0;
  /** @type {Set<Held>} Those that wait for nothing but room in the window. */
  #ready = new Set();
  /** @type {Map<string, Set<Held>>} Unfinished calls by order key. Only the first of each is ready or running. */
  #lanes = new Map();
  #running = 0;
  #unfinished = 0;
  /** Counts connections. An answer is written only to the one that asked for it. */
  #connection = 0;
  #recoveringUntil = 0;
  #write;
  #run;
  #limits;

  /**
   * @param {(frame: Uint8Array) => void} write
   * @param {(call: Held, request: Envelope) => void} run starts a handler, which later leads to finish
   * @param {{window: number, maxCalls?: number, maxAnswerBytes?: number}} limits maxCalls is per calling app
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

  /** @param {number} now */
  attach(now) {
    if (this.#recoveringUntil > 0) this.#recoveringUntil = now + recovery;
  }

  detach() {
    this.#connection++;
    this.#recoveringUntil = Infinity;
  }

  /**
   * Forgets a session that has ended. Running handlers are aborted, and keep their room and their key until they return.
   * @param {SoeError} reason
   */
  reset(reason) {
    this.detach();
    this.#refusals = new Refusals();
    const calls = [...this.#held.values()];
    for (const call of calls) this.#forget(call);
    for (const call of calls) if (call.state === "queued") this.#retire(call);
    for (const call of calls) call.abort?.(reason);
  }

  /**
   * @param {Frame} frame
   * @param {Envelope} request
   * @param {number} now
   */
  request({ id, fromId, fromSn, service, flags }, request, now) {
    const { caller, slot } = request;
    const place = `${caller}/${slot}`;
    const retried = (flags & Flag.retry) !== 0;
    const known = this.#held.get(`${place}/${id}`);
    if (known) {
      known.owed = known.askedOn === this.#connection ? known.owed + 1 : 1;
      known.askedOn = this.#connection;
      known.retried ||= retried;
      if (known.state === "done") this.#reply(known, known.answer ?? replyLost);
      return;
    }

    const before = this.#latest.get(place);
    const lane = request.key.join();
    /** @type {Held} */
    const call = {
      place, caller, slot, id, fromId, fromSn, service, lane, request, retried,
      deadline: now + request.timeout, durable: (flags & Flag.durable) !== 0, newSlot: !before,
      state: "queued", askedOn: this.#connection, owed: 1,
    };
    if (before && isBefore(id, before.id)) return this.#reply(call, superseded);
    const full = !before && (this.#counts.get(fromId) ?? 0) >= this.#limits.maxCalls;
    if ((retried && this.#refusals.claim(caller, id, now)) || full) {
      if (lane) this.#refusals.add(caller, id, call.deadline + forgetAfter);
      return this.#reply(call, memoryFull);
    }

    // The caller has reused the slot, so it will never ask for the call before.
    this.#latest.delete(place);
    if (before?.state === "done") this.#forget(before);
    else if (before) this.#cancel(before, now);

    this.#counts.set(fromId, (this.#counts.get(fromId) ?? 0) + 1);
    this.#held.set(`${place}/${id}`, call);
    this.#latest.set(place, call);
    this.#unfinished++;
    const queue = this.#lanes.get(lane);
    if (queue) {
      queue.add(call);
      return;
    }
    if (lane) this.#lanes.set(lane, new Set([call]));
    this.#ready.add(call);
  }

  /**
   * @param {Frame} frame
   * @param {Envelope} envelope
   * @param {number} now
   */
  cancel({ id }, { caller, slot }, now) {
    const call = this.#held.get(`${caller}/${slot}/${id}`);
    if (call) this.#cancel(call, now);
  }

  /**
   * @param {Uint8Array} asked the body of a PROBE
   * @param {number} now
   * @returns {Uint8Array} the entries that are held
   */
  probe(asked, now) {
    const view = viewOf(asked);
    const held = [];
    for (let at = 0; at + probeEntrySize <= asked.length; at += probeEntrySize) {
      const [caller, slot, id] = [readSession(view, at), view.getUint16(at + 8), view.getUint32(at + 10)];
      if (this.#held.has(`${caller}/${slot}/${id}`) || this.#refusals.claim(caller, id, now)) held.push(asked.subarray(at, at + probeEntrySize));
    }
    return concat(held);
  }

  /**
   * Starts the calls that have room.
   * @param {number} now
   */
  pump(now) {
    for (const call of this.#ready) {
      if (this.#running >= this.#limits.window) return;
      if (call.deadline <= now) {
        this.finish(call, tooLate, now);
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
   * @param {Held} call
   * @param {Answer} answer
   * @param {number} now
   */
  finish(call, answer, now) {
    this.#retire(call);
    this.#reply(call, answer);
    if (this.#latest.get(call.place) !== call) {
      this.#forget(call);
      return;
    }
    call.answer = answer;
    if (sizeOf(answer) > 0) this.#answered.add(call);
    this.#answerBytes += sizeOf(answer);
    const over = () => this.#answerBytes > this.#limits.maxAnswerBytes;
    if (over() && now < this.#recoveringUntil) this.#dropAnswer(call);
    while (over()) this.#dropAnswer(/** @type {Held} */ (this.#answered.values().next().value));
  }

  /**
   * Ends and forgets what is too old. Calling it late costs only memory.
   * @param {number} now
   */
  sweep(now) {
    this.#refusals.sweep(now);
    for (const call of this.#held.values()) {
      if (call.deadline > now || call.state === "running") continue;
      if (call.state === "queued") this.finish(call, tooLate, now);
      else if (call.deadline + forgetAfter <= now) this.#forget(call);
      else this.#dropAnswer(call);
    }
  }

  /**
   * @param {Held} call
   * @param {number} now
   */
  #cancel(call, now) {
    if (call.state === "queued") this.finish(call, givenUp, now);
    else call.abort?.(givenUp);
  }

  /**
   * Frees a call's room, and lets the next with its key go.
   * @param {Held} call
   */
  #retire(call) {
    if (call.state === "running") this.#running--;
    this.#unfinished--;
    this.#ready.delete(call);
    call.state = "done";
    call.request = call.abort = undefined;
    const queue = this.#lanes.get(call.lane);
    if (!queue) return;
    queue.delete(call);
    const [first] = queue;
    if (!first) this.#lanes.delete(call.lane);
    else if (first.state === "queued") this.#ready.add(first);
  }

  /**
   * @param {Held} call
   * @param {Answer} answer
   */
  #reply(call, answer) {
    if (call.askedOn !== this.#connection) return;
    const { caller, slot, id, fromId, fromSn, service, retried } = call;
    const failed = answer instanceof SoeError;
    // An earlier copy of a resent call may have run at another instance.
    const payload = failed ? encodeError(answer.code, answer.message, answer.maybeRan || retried) : answer;
    const frame = encodeCall({ toId: fromId, toSn: fromSn, service, kind: failed ? Kind.error : Kind.response, id }, { caller, slot, payload });
    for (; call.owed > 0; call.owed--) this.#write(frame);
  }

  /** @param {Held} call */
  #dropAnswer(call) {
    if (!this.#answered.delete(call)) return;
    this.#answerBytes -= sizeOf(call.answer);
    call.answer = undefined;
  }

  /** @param {Held} call */
  #forget(call) {
    const name = `${call.place}/${call.id}`;
    // A handler can outlive its session, and the next session may hold a call of the same name.
    if (this.#held.get(name) !== call) return;
    this.#held.delete(name);
    if (this.#latest.get(call.place) === call) this.#latest.delete(call.place);
    this.#dropAnswer(call);
    this.#counts.set(call.fromId, (this.#counts.get(call.fromId) ?? 1) - 1);
  }
}
