// The provider's memory of calls: what it holds, what runs next, and what was answered. It has no socket and no clock.

/** @import { Envelope, Frame } from "./frame.js" */
import { concat, viewOf } from "./bytes.js";
import { encodeError, SoeError } from "./errors.js";
import { encodeCall, Kind, probeEntrySize, readSession } from "./frame.js";

/** How long a call is remembered after its deadline. */
const margin = 60_000;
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
 * @property {number} askedOn the connection that is owed its answer
 * @property {Envelope} [request] until it starts
 * @property {Answer} [answer] once done, unless dropped
 * @property {(reason: SoeError) => void} [abort] while it runs
 *
 * @typedef {{kind: number, payload: Uint8Array}} Answer
 */

/**
 * @param {string} code
 * @param {string} message
 * @param {boolean} maybeRan
 * @returns {Answer}
 */
export const failure = (code, message, maybeRan) => ({ kind: Kind.error, payload: encodeError(code, message, maybeRan) });

const replyLost = failure("reply_lost", "the call ran, but the provider no longer has its answer", true);
const tooLate = failure("deadline", "the deadline passed before the call could start", false);

export class Provider {
  /** @type {Map<string, Held>} By place and MessageId: every call that is held. */
  #held = new Map();
  /** @type {Map<string, Held>} By place: the latest call. */
  #latest = new Map();
  /** @type {Map<number, number>} How many calls of each app are held. */
  #counts = new Map();
  /** @type {Set<Held>} Those with an answer, oldest first. */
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
  request({ id, fromId, fromSn, service }, request, now) {
    const { caller, slot } = request;
    const place = `${caller}/${slot}`;
    const known = this.#held.get(`${place}/${id}`);
    if (known) {
      known.askedOn = this.#connection;
      if (known.state === "done") this.#reply(known, known.answer ?? replyLost);
      return;
    }

    // The caller has reused the slot, so it will never ask for the call before.
    const before = this.#latest.get(place);
    this.#latest.delete(place);
    if (before?.state === "done") this.#forget(before);
    else if (before) this.#cancel(before, now);

    const lane = request.key.join();
    /** @type {Held} */
    const call = { place, caller, slot, id, fromId, fromSn, service, lane, request, deadline: now + request.timeout, state: "queued", askedOn: this.#connection };
    const count = this.#counts.get(fromId) ?? 0;
    if (count >= this.#limits.maxCalls) {
      this.#reply(call, failure("overloaded", `the provider already remembers ${count} calls of this app`, false));
      return;
    }
    this.#counts.set(fromId, count + 1);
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
   * @returns {Uint8Array} the entries that are held
   */
  probe(asked) {
    const view = viewOf(asked);
    const held = [];
    for (let at = 0; at + probeEntrySize <= asked.length; at += probeEntrySize) {
      const name = `${readSession(view, at)}/${view.getUint16(at + 8)}/${view.getUint32(at + 10)}`;
      if (this.#held.has(name)) held.push(asked.subarray(at, at + probeEntrySize));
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
    this.#answered.add(call);
    this.#answerBytes += answer.payload.length;
    const over = () => this.#answerBytes > this.#limits.maxAnswerBytes;
    if (over() && now < this.#recoveringUntil) this.#dropAnswer(call);
    while (over()) this.#dropAnswer(/** @type {Held} */ (this.#answered.values().next().value));
  }

  /**
   * Ends and forgets what is too old. Calling it late costs only memory.
   * @param {number} now
   */
  sweep(now) {
    for (const call of this.#held.values()) {
      if (call.deadline > now || call.state === "running") continue;
      if (call.state === "queued") this.finish(call, tooLate, now);
      else if (call.deadline + margin <= now) this.#forget(call);
      else this.#dropAnswer(call);
    }
  }

  /**
   * @param {Held} call
   * @param {number} now
   */
  #cancel(call, now) {
    const message = "the caller gave the call up";
    if (call.state === "queued") this.finish(call, failure("canceled", message, false), now);
    else call.abort?.(new SoeError("canceled", message));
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
  #reply({ askedOn, caller, slot, id, fromId, fromSn, service }, { kind, payload }) {
    if (askedOn !== this.#connection) return;
    this.#write(encodeCall({ toId: fromId, toSn: fromSn, service, kind, id }, { caller, slot, payload }));
  }

  /** @param {Held} call */
  #dropAnswer(call) {
    this.#answered.delete(call);
    this.#answerBytes -= call.answer?.payload.length ?? 0;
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
