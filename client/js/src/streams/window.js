// Decides how far a stream lets the other end run ahead of its reader (stream rule 4).
//
// A window that is too small leaves a long link idle. One that is too large fills the queues on the way, and calls on
// the same connections wait behind it. So the receiver times how long a grant takes to bring the first byte that it
// allows. While that stays near the shortest such time, nothing is queueing and the window doubles. Otherwise it is
// scaled to bring the time to a goal. The Go client does the same.

/** @import { Limits } from "./table.js" */

/** A grant may take this many milliseconds, and an eighth of the base time, longer than the base time. */
const minSlack = 2;
/** So many grants must be quick in a row, after a slow one, to show that the link has room. */
const quickGrants = 3;
/** How long a base time can hold a window at its initial size. After that, the link is taken to have become longer. */
const baseLifetime = 10_000;
/** One window may take this part of the free budget, so that streams which stop with a large window leave some. */
const budgetShare = 8;
/** Browsers round their clock to about this many milliseconds. */
const clockResolution = 0.1;

export class ReceiveWindow {
  /** The Limit that the other end is told, which never falls. */
  granted;

  #limits;
  #used;
  #size;
  /** What this window takes from the budget. */
  #reserved = 0;
  /** @type {{from: number, at: number} | undefined} The grant that is being timed: the Limit before it, and its time. */
  #timed;
  /** The shortest time that a grant has taken, and when that was. */
  #base = Infinity;
  #baseAt = 0;
  /** How many more grants must be quick before the window doubles again. */
  #quickGrantsNeeded = 0;

  /**
   * @param {Limits} limits
   * @param {{receiving: number}} used what all the client's windows take from the budget
   */
  constructor(limits, used) {
    this.#limits = limits;
    this.#used = used;
    this.#size = this.granted = limits.initialWindow;
  }

  /**
   * Grants the room that reading has freed, once that is worth a segment.
   * @param {number} read how many bytes have been read in all
   * @param {number} now
   * @returns {boolean} whether granted has grown
   */
  grant(read, now) {
    const { initialWindow, budget } = this.#limits;
    const free = budget - this.#used.receiving + this.#reserved;
    this.#size = Math.min(this.#size, initialWindow + Math.floor(free / budgetShare));
    const grows = read + this.#size - this.granted >= Math.max(this.#size / 8, initialWindow / 2);
    if (grows) {
      this.#timed ??= { from: this.granted, at: now };
      this.granted = read + this.#size;
    }
    this.reserve(this.granted - read);
    return grows;
  }

  /**
   * Records that the stream may have to hold so many received bytes.
   * @param {number} count
   */
  reserve(count) {
    const extra = Math.max(count - this.#limits.initialWindow, 0);
    this.#used.receiving += extra - this.#reserved;
    this.#reserved = extra;
  }

  /**
   * Resizes the window if the bytes that have just come end the timing of a grant.
   * @param {number} received how many bytes have come in all
   * @param {number} unread how many of the earlier ones have not been read
   * @param {number} now
   */
  observeArrival(received, unread, now) {
    if (!this.#timed || received <= this.#timed.from) return;
    const { initialWindow, maxWindow } = this.#limits;
    const took = Math.max(now - this.#timed.at, clockResolution);
    this.#timed = undefined;
    if (took < this.#base || (this.#size === initialWindow && now - this.#baseAt > baseLifetime)) {
      this.#base = took;
      this.#baseAt = now;
    }
    const slack = minSlack + this.#base / 8;
    let factor = Math.max((this.#base + slack) / took, 0.5);
    if (took >= this.#base + slack / 2) this.#quickGrantsNeeded = quickGrants;
    else if (this.#quickGrantsNeeded > 0) this.#quickGrantsNeeded--;
    else factor = 2;
    // A larger window does not help when it is the reader that holds the stream up.
    if (unread > this.#size / 2) factor = Math.min(factor, 1);
    this.#size = Math.min(Math.max(Math.floor(this.#size * factor), initialWindow), maxWindow);
  }

  /** Forgets what was measured, since the stream may now take another path. */
  restart() {
    this.#size = this.#limits.initialWindow;
    this.#timed = undefined;
    this.#base = Infinity;
    this.#quickGrantsNeeded = 0;
  }
}
