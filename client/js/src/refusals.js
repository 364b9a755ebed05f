// The keyed calls that a provider had no room to remember.
//
// Later calls with their keys may have run since, so a resent one must not, here or at another instance.
// They are kept as one range of MessageIds per caller. That takes in other calls too, which are then only refused.

import { forgetAfter, isBefore, maxTimeout } from "./frame.js";

const maxCallers = 1 << 18;

export class Refusals {
  /** @type {Map<number, {first: number, last: number, until: number}>} */
  #ranges = new Map();
  /** Until then every call counts as refused, because there were too many callers to tell apart. */
  #allUntil = 0;

  /**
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
   * Reports whether a call may be one of them. The router acts on a yes, and may bring
   * here a call that ran elsewhere, so a yes stands for as long as any call can last.
   * @param {number} caller
   * @param {number} id
   * @param {number} now
   */
  claim(caller, id, now) {
    const range = this.#ranges.get(caller);
    const until = now + maxTimeout + forgetAfter;
    if (range && now < range.until && !isBefore(id, range.first) && !isBefore(range.last, id)) range.until = until;
    else if (now < this.#allUntil) this.#allUntil = until;
    else return false;
    return true;
  }

  /** @param {number} now */
  sweep(now) {
    for (const [caller, { until }] of this.#ranges) if (until <= now) this.#ranges.delete(caller);
  }
}
