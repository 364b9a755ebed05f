// Follows a leader's request to ease off. Thousands of clients that dialed at once would starve the election that they
// wait for, so each waits for a random part of a period, its spread. With few clients, the leader asks for nothing.

import { sleep } from "./time.js";

/** The most that a leader can ask for. */
const maxSpread = 3000;
/** How long a client counts as active after its last call. A provider cannot tell when it will next be needed. */
const consumerActiveFor = 1000;
const providerActiveFor = 10_000;

/** @typedef {{spread_ms?: number, active_spread_ms?: number, idle_heartbeat_ms?: number}} Pacing */

export class Pacer {
  /** @type {Pacing} The latest from a leader. */
  pacing = {};

  #activeFor;
  #longestWait;
  #isBusy;
  #lastCallAt = -Infinity;
  /** @type {Set<AbortController>} Each interrupts the wait of an idle client. */
  #idleWaits = new Set();

  /**
   * @param {{services: unknown[], grace?: number}} settings
   * @param {() => boolean} isBusy reports whether calls or streams are under way, in either direction
   */
  constructor({ services, grace = Infinity }, isBusy) {
    this.#activeFor = services.length > 0 ? providerActiveFor : consumerActiveFor;
    this.#longestWait = Math.min(maxSpread, grace / 3);
    this.#isBusy = isBusy;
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
    return Math.min((this.#active ? this.pacing.active_spread_ms : this.pacing.spread_ms) ?? 0, this.#longestWait);
  }

  /** The interval between heartbeats that the leader allows while the client is idle, or else 0. */
  get idleHeartbeat() {
    return this.#active ? 0 : (this.pacing.idle_heartbeat_ms ?? 0);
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
