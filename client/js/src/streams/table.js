// The streams of one client, at either end. It finds the end that a segment is for, keeps the limits, and has the
// streams take turns to send. It has no socket and no clock.
//
// A stream is opened by a call, so caller.js and provider.js make sure that it reaches one instance, once.

/** @import { Frame } from "../frame.js" */
/** @import { EndID } from "./segment.js" */
import { SoeError } from "../errors.js";
import { StreamEnd } from "./end.js";
import { decodeOpening, decodeSegment, encodeOpening, encodeSegment, maxSegment, SegmentOp } from "./segment.js";

/**
 * @typedef {object} Limits
 * @property {number} streams bounds those that the client has opened, and those that it has accepted from one app.
 *   It accepts twice as many from all apps together
 * @property {number} initialWindow is fixed by the protocol, and is set only by tests
 * @property {number} maxWindow bounds what one stream holds in each direction
 * @property {number} budget bounds what all streams hold beyond their initial windows, in each direction
 */

/** Why streams fail at a leader that lacks the feature. */
export const noStreams = "the leader runs a release that has no streams: upgrade the cluster";

/** How long an acknowledgement waits for a segment to travel with (stream rule 4). */
const ackDelay = 100;

/**
 * Returns an end's key in the table. That of an outgoing stream needs no sessions, which are not known at first.
 * @param {EndID} id
 */
const keyOf = ({ providing, caller, number, service }) => (providing ? `${caller}/${number}/${service}` : number);

export class StreamTable {
  /** @type {Limits} */
  limits;
  /** The bytes that count against the budget. */
  used = { sending: 0, receiving: 0 };
  /** The client's session, as of the last login. */
  session = 0;
  /** Whether the leader of the last login knows streams. */
  supported = true;
  /**
   * These count against limits.streams. A stream counts until it has both ended and been closed, since until then it
   * may hold bytes.
   */
  opened = 0;
  accepted = 0;

  /** @type {Map<number, number>} How many of the accepted streams come from each app. */
  #acceptedFrom = new Map();
  /** @type {Map<string | bigint, StreamEnd>} The streams that have not ended, by keyOf. */
  #ends = new Map();
  /** A number is never given out again, even in a later session, since an OPEN that was not yet sent waits for that. */
  #lastNumber = 0n;
  /** @type {Set<StreamEnd>} Those with a segment to send, in round-robin order. */
  #ready = new Set();
  /** @type {Set<StreamEnd>} Those that become ready at #ackAt. */
  #delayed = new Set();
  #ackAt = 0;
  /** @type {Map<string, EndID>} The RESETs to send. With one for each end, the streams that the router knows bound them. */
  #resets = new Map();

  /** @param {Partial<Limits>} limits */
  constructor({ streams = 16384, initialWindow = 64 << 10, maxWindow = 8 << 20, budget = 64 << 20 } = {}) {
    this.limits = { streams, initialWindow, maxWindow, budget };
  }

  /** How many streams have not ended. */
  get size() {
    return this.#ends.size;
  }

  /** How many bytes go in one segment. */
  get segmentSize() {
    return Math.min(this.limits.initialWindow / 2, maxSegment);
  }

  /** Whether the limit leaves room for one more outgoing stream. */
  get canOpen() {
    return this.opened < this.limits.streams;
  }

  /** Whether output has more to give. */
  get hasOutput() {
    return this.#ready.size + this.#resets.size > 0;
  }

  /** When output must next be called for the acknowledgements that wait, or Infinity. */
  get ackAt() {
    return this.#delayed.size > 0 ? this.#ackAt : Infinity;
  }

  /**
   * Makes the caller's end of a stream and the payload of its OPEN, or throws at the limit. The owner uses the end
   * once the OPEN has succeeded, and closes it if that fails.
   * @param {Uint8Array} data the first bytes, at most segmentSize
   * @param {boolean} fin whether they are all
   */
  open(data, fin) {
    if (!this.canOpen) throw new SoeError("overloaded", `the client has opened ${this.opened} streams that are not closed, which is its limit`);
    this.#lastNumber++;
    const opening = { number: this.#lastNumber, data, fin };
    const end = new StreamEnd(this, { caller: 0, provider: 0, number: opening.number, service: 0, providing: false }, 0, opening);
    this.#ends.set(keyOf(end.id), end);
    this.opened++;
    return { end, payload: encodeOpening(opening) };
  }

  /**
   * Makes the provider's end of a stream, or throws the error that refuses its OPEN.
   * @param {{caller: number, fromId: number, service: number}} call the OPEN
   * @param {Uint8Array} payload
   */
  accept({ caller, fromId, service }, payload) {
    // The OPEN may have waited in the provider's queue while the leader changed.
    if (!this.supported) throw new SoeError("unsupported", noStreams);
    const opening = decodeOpening(payload);
    const id = { caller, provider: this.session, number: opening.number, service, providing: true };
    const fromApp = this.#acceptedFrom.get(fromId) ?? 0;
    if (this.#ends.has(keyOf(id))) throw new SoeError("bad_request", `the stream number ${id.number} is in use`);
    if (fromApp >= this.limits.streams) throw new SoeError("overloaded", `the instance has ${fromApp} streams from this app, which is its limit`);
    if (this.accepted >= 2 * this.limits.streams) throw new SoeError("overloaded", `the instance has ${this.accepted} streams, which is its limit`);
    const end = new StreamEnd(this, id, fromId, opening);
    this.#ends.set(keyOf(id), end);
    this.#acceptedFrom.set(fromId, fromApp + 1);
    this.accepted++;
    // A caller that has given up answers this first segment with RESET (stream rule 1).
    this.schedule(end);
    return end;
  }

  /**
   * Starts over on a new connection, on which every stream replays (stream rule 3).
   * @param {number} session if it is a new one, endAll must have been called
   * @param {boolean} supported whether the leader knows streams
   */
  attach(session, supported = true) {
    this.session = session;
    this.supported = supported;
    if (!supported) this.endAll("unsupported", noStreams);
    this.#resets.clear();
    this.replay();
  }

  /** Has every stream send again what the other end has not acknowledged. */
  replay() {
    for (const end of this.#ends.values()) if (end.bound) end.replay();
  }

  /**
   * Ends the streams, because their session is over (stream rule 7). One that no provider has accepted yet shares the
   * fate of its OPEN instead.
   * @param {string} code
   * @param {string} message
   */
  endAll(code, message) {
    for (const end of this.#ends.values()) if (end.bound) end.end({ code, message });
  }

  /**
   * Takes a STREAM frame, and keeps no reference to it. It throws if the frame is malformed.
   * @param {Frame} frame
   * @param {number} now
   */
  receive(frame, now) {
    const segment = decodeSegment(frame);
    const id = { ...segment.from, providing: !segment.from.providing };
    const end = this.#ends.get(keyOf(id));
    // A provider's segments can overtake its answer to the OPEN, so the first from the app that was called binds the stream.
    if (end && !end.bound && end.peerApp === frame.fromId && end.id.service === id.service) end.bind(id.provider);
    if (end?.id.caller === id.caller && end.id.provider === id.provider && end.id.service === id.service) end.receive(segment, now);
    else if (segment.op !== SegmentOp.reset) this.reset(id); // An unknown stream gets RESET (stream rule 6).
  }

  /**
   * Returns the frames to send next: all RESETs, and segments until they have passed a number of bytes.
   * @param {number} room
   * @param {number} now
   */
  output(room, now) {
    if (now >= this.ackAt) for (const end of this.#delayed) this.schedule(end);
    const frames = Array.from(this.#resets.values(), (from) => encodeSegment({ from, op: SegmentOp.reset }));
    this.#resets.clear();
    // A stream that has more joins the back of the set, where this loop finds it again.
    for (const end of this.#ready) {
      if (room <= 0) break;
      this.#ready.delete(end);
      const frame = end.nextSegment();
      frames.push(frame);
      room -= frame.length;
    }
    return frames;
  }

  // The methods below are for StreamEnd.

  /**
   * Has a stream send a segment, with whatever it has to say by then.
   * @param {StreamEnd} end
   */
  schedule(end) {
    this.#delayed.delete(end);
    this.#ready.add(end);
  }

  /**
   * Schedules a stream within ackDelay. In an exchange of requests and answers its next segment comes sooner, so
   * acknowledgements cost nothing.
   * @param {StreamEnd} end
   * @param {number} now
   */
  scheduleSoon(end, now) {
    if (this.#ready.has(end)) return;
    if (this.#delayed.size === 0) this.#ackAt = now + ackDelay;
    this.#delayed.add(end);
  }

  /**
   * Tells the other end, and the router, that this end of a stream does not exist.
   * @param {EndID} id
   */
  reset(id) {
    this.#resets.set(`${id.providing}/${id.caller}/${id.provider}/${id.number}/${id.service}`, id);
  }

  /**
   * Forgets a stream that has ended.
   * @param {StreamEnd} end
   */
  remove(end) {
    this.#ends.delete(keyOf(end.id));
    this.#ready.delete(end);
    this.#delayed.delete(end);
  }

  /**
   * Stops counting a stream that has ended and is closed.
   * @param {StreamEnd} end
   */
  release({ id, peerApp }) {
    if (!id.providing) {
      this.opened--;
      return;
    }
    this.accepted--;
    this.#acceptedFrom.set(peerApp, (this.#acceptedFrom.get(peerApp) ?? 1) - 1);
  }
}
