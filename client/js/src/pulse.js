// Decides when to send a heartbeat, to look for another leader and to give a connection up. It has no clock.
//
// Silence counts from the question, never from the last byte. A timer that a browser held back
// then finds nothing overdue, and only sends its heartbeat late.

const minPatience = 250;

export class Pulse {
  #interval;
  #roundTrip = 0;
  #beatAt;
  /** @type {number | undefined} When the oldest request without a byte in reply was sent. */
  #askedAt;
  /** @type {number | undefined} When the oldest such heartbeat was. */
  #pingedAt;
  /** @type {number | undefined} When silence becomes final. Bytes may be queued behind a late timer, so it gets a second look. */
  #verdictAt;
  #hurried = false;
  #suspected = false;

  /**
   * @param {number} interval
   * @param {number} now
   */
  constructor(interval, now) {
    this.#interval = interval;
    this.#beatAt = now;
  }

  get #patience() {
    return Math.max(minPatience, 3 * this.#roundTrip);
  }

  /** @param {number} now */
  asked(now) {
    this.#askedAt ??= now;
  }

  heard() {
    this.#askedAt = this.#pingedAt = this.#verdictAt = undefined;
    this.#hurried = this.#suspected = false;
  }

  /** @param {number} now when a heartbeat was answered */
  echoed(now) {
    this.#roundTrip += (Math.min(now - this.#beatAt, this.#interval) - this.#roundTrip) / 4;
  }

  /** When tick next has something to do. */
  get due() {
    let due = this.#beatAt + this.#interval;
    if (this.#askedAt !== undefined && !this.#hurried) due = Math.min(due, this.#askedAt + this.#patience);
    if (this.#hurried && !this.#suspected) due = Math.min(due, this.#beatAt + this.#patience);
    if (this.#pingedAt !== undefined) due = Math.min(due, this.#verdictAt ?? this.#pingedAt + 2 * this.#interval);
    return due;
  }

  /**
   * @param {number} now
   * @returns {"beat" | "suspect" | "silent" | undefined} the next thing to do; call it until there is none
   */
  tick(now) {
    if (this.#verdictAt !== undefined && now >= this.#verdictAt) return "silent";
    if (this.#pingedAt !== undefined && now >= this.#pingedAt + 2 * this.#interval) this.#verdictAt ??= now + 50;
    if (this.#hurried && !this.#suspected && now >= this.#beatAt + this.#patience) {
      this.#suspected = true;
      return "suspect";
    }
    const hurry = !this.#hurried && this.#askedAt !== undefined && now >= this.#askedAt + this.#patience;
    if (!hurry && now < this.#beatAt + this.#interval) return undefined;
    this.#hurried ||= hurry;
    this.#beatAt = now;
    this.#askedAt ??= now;
    this.#pingedAt ??= now;
    return "beat";
  }
}
