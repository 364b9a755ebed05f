// The calls with an order key that a provider refused because it had no room to remember them.
//
// Later calls with the same keys may have run since, so a resent copy must not run, here or at another instance
// (failover rule 3). To save memory, the calls are kept as one range of MessageIds for each caller. A range may include
// other calls too. That is safe, since those are then only refused.

import { forgetAfter, isBefore, maxTimeout } from "./frame.js";

const maxCallers = 1 << 18;

export class Refusals {
  /** @type {Map<number, {first: number, last: number, until: number}>} By the caller's session. */
  #ranges = new Map();
  /** Until this time every call counts as refused, because there were too many callers to tell apart. */
  #allUntil = 0;

  /**
   * Records a refused call until the given time.
   * @param {number} caller
   * @param {number} id
   * @param {number} until
   */
  add(caller, id, until) {
    const range = this.#ranges.get(caller);
    if (range) {
      if (isBefore(id, range.first)) range.first = id;
      if (isBefore(range.last, id)) range.last = id;
      range.until = Math.max(range.until, until);
    } else if (this.#ranges.size < maxCallers) {
      this.#ranges.set(caller, { first: id, last: id, until });
    } else {
      this.#allUntil = Math.max(this.#allUntil, until);
    }
  }

  /**
   * Reports whether a call may have been refused.
   * @param {number} caller
   * @param {number} id
   * @param {number} now
   */
  mayContain(caller, id, now) {
    return this.#rangeOf(caller, id, now) !== undefined || now < this.#allUntil;
  }

  /**
   * Keeps mayContain true for a call for as long as any call can last. Call it before telling the router that the
   * call is held, because the router may then bring here a call that has run elsewhere.
   * @param {number} caller
   * @param {number} id
   * @param {number} now
   */
  retain(caller, id, now) {
    const range = this.#rangeOf(caller, id, now);
    const until = now + maxTimeout + forgetAfter;
    if (range) range.until = until;
    else this.#allUntil = until;
  }

  /**
   * Drops the ranges that have expired.
   * @param {number} now
   */
  sweep(now) {
    for (const [caller, { until }] of this.#ranges) if (until <= now) this.#ranges.delete(caller);
  }

  /**
   * Returns the caller's range, if it has not expired and includes the MessageId.
   * @param {number} caller
   * @param {number} id
   * @param {number} now
   */
  #rangeOf(caller, id, now) {
    const range = this.#ranges.get(caller);
    return range && now < range.until && !isBefore(id, range.first) && !isBefore(range.last, id) ? range : undefined;
  }
}
