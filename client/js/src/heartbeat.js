// Decides when to send a heartbeat, when to look for another leader, and when to close a silent connection. It has no
// clock of its own.
//
// If a request gets no reply within the reply timeout, an early heartbeat is sent. If that gets none either, the leader
// is suspected. If any heartbeat gets none for two intervals, the connection is dead.
//
// Silence is measured from the request, never from the last byte received. So a timer that a browser has delayed finds
// nothing overdue, and only sends its heartbeat late.

const minReplyTimeout = 250;
/** How long an overdue connection is still kept, since its reply may be queued behind a late timer. */
const finalWait = 50;

export class LivenessMonitor {
  #interval;
  #idleInterval;
  /** A moving average of the heartbeats' round trips. */
  #roundTrip = 0;
  #lastHeartbeatAt;
  /** When a call last came to a client that was idle. */
  #wokenAt = -Infinity;
  /** @type {number | undefined} When the first request since the last input was sent. */
  #unansweredRequestAt;
  /** @type {number | undefined} When the first heartbeat since the last input was sent. */
  #unansweredHeartbeatAt;
  /** @type {number | undefined} When finalWait ends. */
  #deadAt;
  /** Whether an early heartbeat was sent since the last input. */
  #sentEarly = false;
  #suspected = false;

  /**
   * @param {number} interval
   * @param {number} now
   * @param {() => number} [idleInterval] gives a longer interval while the leader allows that
   */
  constructor(interval, now, idleInterval = () => 0) {
    this.#interval = interval;
    this.#idleInterval = idleInterval;
    this.#lastHeartbeatAt = now;
  }

  get #nextHeartbeatAt() {
    const idleInterval = this.#idleInterval();
    if (idleInterval > 0) return this.#lastHeartbeatAt + Math.max(this.#interval, idleInterval);
    return Math.max(this.#lastHeartbeatAt, this.#wokenAt) + this.#interval;
  }

  get #replyTimeout() {
    return Math.max(minReplyTimeout, 3 * this.#roundTrip);
  }

  /** @param {number} now */
  requestSent(now) {
    this.#unansweredRequestAt ??= now;
  }

  /**
   * Notes that a call has come to an idle client. If it is answered within an interval, it needs no heartbeat.
   * @param {number} now
   */
  callReceivedWhileIdle(now) {
    this.#wokenAt = now;
  }

  /**
   * Notes a heartbeat that tick has not asked for.
   * @param {number} now
   */
  earlyHeartbeatSent(now) {
    this.#sentEarly = true;
    this.#heartbeatSent(now);
  }

  /** @param {number} now */
  #heartbeatSent(now) {
    this.#lastHeartbeatAt = now;
    this.#unansweredRequestAt ??= now;
    this.#unansweredHeartbeatAt ??= now;
  }

  inputReceived() {
    this.#unansweredRequestAt = undefined;
    this.#unansweredHeartbeatAt = undefined;
    this.#deadAt = undefined;
    this.#sentEarly = false;
    this.#suspected = false;
  }

  /** @param {number} now */
  heartbeatAnswered(now) {
    this.#roundTrip += (Math.min(now - this.#lastHeartbeatAt, this.#interval) - this.#roundTrip) / 4;
  }

  /** When tick next has something to do. */
  get due() {
    let due = this.#nextHeartbeatAt;
    if (this.#unansweredRequestAt !== undefined && !this.#sentEarly) due = Math.min(due, this.#unansweredRequestAt + this.#replyTimeout);
    if (this.#sentEarly && !this.#suspected) due = Math.min(due, this.#lastHeartbeatAt + this.#replyTimeout);
    if (this.#unansweredHeartbeatAt !== undefined) due = Math.min(due, this.#deadAt ?? this.#unansweredHeartbeatAt + 2 * this.#interval);
    return due;
  }

  /**
   * @param {number} now
   * @returns {"heartbeat" | "suspect" | "silent" | undefined} the next thing to do; call it until there is none
   */
  tick(now) {
    if (this.#deadAt !== undefined && now >= this.#deadAt) return "silent";
    if (this.#unansweredHeartbeatAt !== undefined && now >= this.#unansweredHeartbeatAt + 2 * this.#interval) this.#deadAt ??= now + finalWait;
    if (this.#sentEarly && !this.#suspected && now >= this.#lastHeartbeatAt + this.#replyTimeout) {
      this.#suspected = true;
      return "suspect";
    }
    const sendEarly = !this.#sentEarly && this.#unansweredRequestAt !== undefined && now >= this.#unansweredRequestAt + this.#replyTimeout;
    if (!sendEarly && now < this.#nextHeartbeatAt) return undefined;
    this.#sentEarly ||= sendEarly;
    this.#heartbeatSent(now);
    return "heartbeat";
  }
}
