// Follows a leader's request to ease off. Thousands of clients that dialed at once would starve the election that they
// wait for, so each waits for a random part of a period, its spread. With few clients, the leader asks for nothing.

import { sleep } from "./time.js";

/** The most that a leader can ask for. */
const maxSpread = 3000;
/** How long a client counts as active after its last call. An instance cannot tell when it will next be needed. */
const activeFor = 1000;
const instanceActiveFor = 10_000;
/** The longest interval between an idle client's heartbeats that a leader can ask for. */
const maxIdleHeartbeat = 300_000;
/** An endpoint stays active between calls only if so many of their frames come in a second. */
const steadyFrames = 5;

/** @typedef {{spread_ms?: number, active_spread_ms?: number, idle_heartbeat_ms?: number}} Pacing */

export class Pacer {
  /** @type {Pacing} The latest from a leader. */
  #pacing = {};
  /** The part of the idle interval after which the next heartbeat is sent. It is random, to keep clients apart. */
  #idleShare = 1;
  #isEndpoint;
  /** How many frames of calls have come since #framesSince. */
  #frames = 0;
  #framesSince = -Infinity;
  #activeFor;
  #longestWait;
  #isBusy;
  #lastCallAt = -Infinity;
  /** @type {Set<AbortController>} Each interrupts the wait of an idle client. */
  #idleWaits = new Set();

  /**
   * @param {{services: unknown[], grace?: number}} settings
   * @param {boolean} isEndpoint
   * @param {() => boolean} isBusy reports whether calls or streams are under way, in either direction
   */
  constructor({ services, grace = Infinity }, isEndpoint, isBusy) {
    this.#isEndpoint = isEndpoint;
    this.#activeFor = services.length > 0 && !isEndpoint ? instanceActiveFor : activeFor;
    this.#longestWait = Math.min(maxSpread, grace / 3);
    this.#isBusy = isBusy;
  }

  /**
   * Takes the pacing from the answer to a login or to a heartbeat.
   * @param {Pacing} pacing
   * @param {{login?: boolean}} [when] clients that log in together spread their first heartbeats over the whole interval
   */
  follow(pacing, { login = false } = {}) {
    this.#pacing = pacing;
    this.#idleShare = login ? 0.97 * Math.random() : 0.9 + 0.07 * Math.random();
  }

  /**
   * Records that a frame of a call or a stream has come. An endpoint is idle again as soon as it has answered. Otherwise
   * each call to one of a large fleet, and each copy of a broadcast, would cost a heartbeat too.
   */
  noteFrame() {
    const now = performance.now();
    if (now - this.#framesSince > activeFor) [this.#frames, this.#framesSince] = [0, now];
    this.#frames++;
    if (!this.#isEndpoint || this.#frames >= steadyFrames) this.noteCall();
  }

  /** Records that a call was made, or that some of one has come. */
  noteCall() {
    this.#lastCallAt = performance.now();
    for (const wait of this.#idleWaits) wait.abort();
  }

  get #active() {
    return this.#isBusy() || performance.now() - this.#lastCallAt < this.#activeFor;
  }

  /** The period over which this client and its like spread their dials. */
  get spread() {
    return Math.min((this.#active ? this.#pacing.active_spread_ms : this.#pacing.spread_ms) ?? 0, this.#longestWait);
  }

  /** The interval between heartbeats that the leader allows while the client is idle, or else 0. */
  get idleHeartbeat() {
    return this.#active ? 0 : this.#idleShare * Math.min(this.#pacing.idle_heartbeat_ms ?? 0, maxIdleHeartbeat);
  }

  /**
   * Waits for a random part of the spread. A call shortens that, since it makes the client active.
   * @param {AbortSignal} signal
   */
  async jitter(signal) {
    const began = performance.now();
    const part = Math.random();
    const remaining = () => began + part * this.spread - performance.now();
    if (!this.#active && remaining() > 0) {
      const wait = new AbortController();
      this.#idleWaits.add(wait);
      await sleep(remaining(), signal, wait.signal);
      this.#idleWaits.delete(wait);
    }
    await sleep(remaining(), signal);
  }
}
