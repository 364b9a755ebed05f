// One connection to a leader: its login, heartbeats and control requests.

/** @import { Frame } from "./frame.js" */
/** @import { Link } from "./link.js" */
import { decodeJSON, encodeJSON } from "./bytes.js";
import { decodeError, SoeError } from "./errors.js";
import { encodeFrame, isControl, Kind, Op } from "./frame.js";
import { Pulse } from "./pulse.js";

const loginTimeout = 10_000;

/**
 * @typedef {object} Welcome
 * @property {number} session
 * @property {number} sn
 * @property {number} epoch
 * @property {number} slots
 * @property {number} bytes
 * @property {number} max_payload
 * @property {number} heartbeat_ms
 * @property {{name: string, id: number}[]} [services]
 *
 * @typedef {object} Events
 * @property {(welcome: Welcome) => void} welcome comes before any later frame
 * @property {(frame: Frame) => void} frame is a call's, or a PROBE
 * @property {(epoch: number) => void} epoch
 * @property {(doubt: boolean) => void} doubt says whether to look for another leader
 * @property {(reason: SoeError) => void} closed
 */

export class Connection {
  #link;
  #events;
  /** @type {Map<number, {resolve: (answer: any) => void, reject: (error: SoeError) => void}>} */
  #requests = new Map();
  #lastId = 0;
  /** @type {Pulse | undefined} Set at login. */
  #pulse;
  #timer;
  #timerAt = Infinity;
  /** Whether the timer was set from a timer. */
  #chained = false;
  #leaderless = false;

  /**
   * @param {Link} link
   * @param {object} login the body of LOGIN_REQ
   * @param {Events} events
   */
  constructor(link, login, events) {
    this.#link = link;
    this.#events = events;
    this.#timer = setTimeout(() => link.close(new SoeError("unavailable", "the login was not answered")), loginTimeout);
    link.onFrame = (frame) => this.#receive(frame);
    link.onBytes = () => this.#heard();
    link.onClose = (reason) => {
      clearTimeout(this.#timer);
      for (const { reject } of this.#requests.values()) reject(new SoeError("unavailable", reason.message));
      events.closed(reason);
    };
    link.write(encodeFrame({ service: Op.login, kind: Kind.request, id: 0 }, encodeJSON(login)));
  }

  /** @param {Uint8Array} frame */
  write(frame) {
    this.#link.write(frame);
  }

  /** Notes that something was sent which should be answered. */
  expectReply() {
    this.#pulse?.asked(performance.now());
    this.#schedule();
  }

  /**
   * Rejects with "unavailable" if the connection ends first.
   * @param {number} op
   * @param {object} [body]
   * @returns {Promise<any>}
   */
  request(op, body) {
    return new Promise((resolve, reject) => {
      const id = (this.#lastId = (this.#lastId + 1) >>> 0);
      this.#requests.set(id, { resolve, reject });
      this.write(encodeFrame({ service: op, kind: Kind.request, id }, encodeJSON(body)));
      this.expectReply();
    });
  }

  /** @param {SoeError} reason */
  close(reason) {
    this.#link.close(reason);
  }

  /** @param {Frame} frame */
  #receive(frame) {
    const { service, kind, body } = frame;
    if (service === Op.goaway) {
      const reason = decodeError(body);
      if (reason.code !== "no_leader") return this.close(reason);
      this.#leaderless = true;
      this.#events.doubt(true);
    } else if (!this.#pulse) {
      if (service === Op.login - 1) this.#loggedIn(frame);
    } else if (service === Op.heartbeat - 1) {
      // One that was not asked for, during a long upload, has the id 0.
      if (frame.id !== 0) this.#pulse.echoed(performance.now());
      this.#events.epoch(decodeJSON(body)?.epoch ?? 0);
    } else if (kind === Kind.notice) {
      // A later release may send notices that this one does not know.
    } else if (!isControl(frame) || service === Op.probe) {
      this.#events.frame(frame);
    } else if (kind === Kind.response || kind === Kind.error) {
      const request = this.#requests.get(frame.id);
      if (kind === Kind.error) request?.reject(decodeError(body));
      else request?.resolve(decodeJSON(body) ?? {});
      this.#requests.delete(frame.id);
    }
  }

  /** @param {Frame} frame */
  #loggedIn({ kind, body }) {
    if (kind === Kind.error) return this.close(decodeError(body));
    /** @type {Welcome} */
    const welcome = decodeJSON(body);
    this.#link.reader.limit = welcome.max_payload + 131072;
    this.#pulse = new Pulse(welcome.heartbeat_ms, performance.now());
    this.#events.welcome(welcome);
  }

  #heard() {
    this.#pulse?.heard();
    if (!this.#leaderless) this.#events.doubt(false);
    // Chromium holds back a hidden tab's timers for up to a minute once they are chained five deep.
    // A timer that is set from a message is no part of a chain, so each heartbeat's answer sets the next.
    if (this.#chained) this.#timerAt = Infinity;
    this.#chained = false;
    this.#schedule();
  }

  #schedule() {
    const due = this.#pulse?.due ?? Infinity;
    if (due >= this.#timerAt || this.#link.closed) return;
    clearTimeout(this.#timer);
    this.#timerAt = due;
    this.#timer = setTimeout(() => this.#tick(), Math.ceil(due - performance.now()));
  }

  #tick() {
    const pulse = /** @type {Pulse} */ (this.#pulse);
    for (let step; (step = pulse.tick(performance.now())); ) {
      if (step === "silent") return this.close(new SoeError("unavailable", "the router has been silent for three heartbeats"));
      if (step === "suspect") this.#events.doubt(true);
      else this.write(encodeFrame({ service: Op.heartbeat, kind: Kind.request, id: 1 }));
    }
    this.#timerAt = Infinity;
    this.#chained = true;
    this.#schedule();
  }
}
