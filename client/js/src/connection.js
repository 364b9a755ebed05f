// One connection to a leader: its login, heartbeats and control requests.

/** @import { Frame } from "./frame.js" */
/** @import { Pacer, Pacing } from "./pacing.js" */
/** @import { Transport } from "./transport.js" */
import { decodeJSON, encodeJSON } from "./bytes.js";
import { decodeError, SoeError } from "./errors.js";
import { encodeFrame, isControl, Kind, Op } from "./frame.js";
import { LivenessMonitor } from "./heartbeat.js";
import { callerNow } from "./time.js";

const loginTimeout = 10_000;
/** How long ago a client may have last heard the epoch when it sends a first call. */
const maxEpochAge = 5000;
/** How much longer than its payload a frame may be, for its header, order key and headers. */
const frameOverhead = 131072;

/**
 * @typedef {object} Welcome the answer to a successful login
 * @property {number} session
 * @property {number} sn the instance number
 * @property {number} epoch
 * @property {number} slots how many calls may be unanswered at once
 * @property {number} bytes how many bytes of payload those calls may have
 * @property {number} max_payload
 * @property {number} heartbeat_ms
 * @property {{name: string, id: number}[]} [services]
 *
 * @typedef {{term: number, node: string, epoch: number}} LeaderChange says that the node which holds the connection has
 *   resumed the session, at a new leader or at the same one
 *
 * @typedef {object} Events
 * @property {(welcome: Welcome) => void} welcome is called at login, before any frame is passed on
 * @property {(frame: Frame) => void} frame gets the frames of calls and streams, and PROBEs
 * @property {(epoch: number) => void} epoch gets the epoch from the answer to a heartbeat
 * @property {(change: LeaderChange) => void} leaderChanged
 * @property {(notice: {app_key: string, within_ms: number}) => void} keyRotated
 * @property {(suspected: boolean) => void} suspect says whether to look for another leader
 * @property {(reason: SoeError) => void} closed
 */

/** Why a connection is closed when nothing has come on it for too long. */
export class SilenceError extends SoeError {
  constructor() {
    super("unavailable", "the router has been silent for three heartbeats");
  }
}

/** Why a connection is closed by a node that holds more than its share of the endpoints. */
export class RebalanceError extends SoeError {
  /** @param {string} message */
  constructor(message) {
    super("moved", message);
  }
}

export class Connection {
  #transport;
  #pacer;
  #events;
  /** @type {Map<number, {resolve: (answer: any) => void, reject: (error: SoeError) => void}>} By MessageId. */
  #pendingRequests = new Map();
  #lastId = 0;
  /** @type {LivenessMonitor | undefined} Set at login. */
  #liveness;
  /** Limits the login at first, and then runs #tick. */
  #timer;
  /** When #timer runs #tick, or Infinity. */
  #timerAt = Infinity;
  /** Whether #timer was set from a timer's callback. */
  #timerChained = false;
  /** Whether the node has lost its quorum. The client then stays, but looks for a new leader (failover rule 9). */
  #leaderless = false;
  /** When the router last stated the epoch, by callerNow. */
  #epochSeenAt = -Infinity;
  /** Whether confirm has sent a heartbeat, and none has been answered since. */
  #confirming = false;

  /**
   * Sends the login.
   * @param {Transport} transport
   * @param {object} login the body of LOGIN_REQ
   * @param {Pacer} pacer
   * @param {Events} events
   */
  constructor(transport, login, pacer, events) {
    this.#transport = transport;
    this.#pacer = pacer;
    this.#events = events;
    this.#timer = setTimeout(() => transport.close(new SoeError("unavailable", "the login was not answered")), loginTimeout);
    transport.onFrame = (frame) => this.#receive(frame);
    transport.onBytes = () => this.#inputReceived();
    transport.onClose = (reason) => {
      clearTimeout(this.#timer);
      for (const { reject } of this.#pendingRequests.values()) reject(new SoeError("unavailable", reason.message));
      events.closed(reason);
    };
    transport.write(encodeFrame({ service: Op.login, kind: Kind.request, id: 0 }, encodeJSON(login)));
  }

  /** How many bytes have been written and not yet handed to the network. */
  get buffered() {
    return this.#transport.buffered;
  }

  /** @param {Uint8Array} frame */
  write(frame) {
    this.#transport.write(frame);
  }

  /** Notes that something was sent which should be answered. */
  expectReply() {
    this.#liveness?.requestSent(performance.now());
    this.#setTimer();
  }

  /**
   * Whether the router has been heard from so lately that a first call may be sent.
   *
   * After a long silence the leader may have frozen, the session may have ended, and the client's epoch may be old. Each
   * would fail a call that was sent, with outcome_unknown, and none harms a call that was not.
   */
  get confirmed() {
    return callerNow() - this.#epochSeenAt <= maxEpochAge;
  }

  /** Sends a heartbeat, whose answer makes the connection confirmed. */
  confirm() {
    if (this.#confirming) return;
    this.#confirming = true;
    this.#liveness?.earlyHeartbeatSent(performance.now());
    this.#writeHeartbeat();
    this.#setTimer();
  }

  /**
   * Sends a control request, and resolves with its answer. Rejects with "unavailable" if the connection ends first.
   * @param {number} op
   * @param {object} [body]
   * @returns {Promise<any>}
   */
  request(op, body) {
    return new Promise((resolve, reject) => {
      this.#lastId = (this.#lastId + 1) >>> 0;
      const id = this.#lastId;
      this.#pendingRequests.set(id, { resolve, reject });
      this.write(encodeFrame({ service: op, kind: Kind.request, id }, encodeJSON(body)));
      this.expectReply();
    });
  }

  /** @param {SoeError} reason */
  close(reason) {
    this.#transport.close(reason);
  }

  /** @param {Frame} frame */
  #receive(frame) {
    const { service, kind, body } = frame;
    if (service === Op.goaway) {
      const reason = decodeError(body);
      if (reason.code === "moved" && decodeJSON(body).placement) return this.close(new RebalanceError(reason.message));
      if (reason.code !== "no_leader") return this.close(reason);
      this.#leaderless = true;
      this.#events.suspect(true);
    } else if (!this.#liveness) {
      if (service === Op.login - 1) this.#receiveLoginAnswer(frame);
    } else if (service === Op.heartbeat - 1) {
      // During a long upload the router sends answers that no heartbeat asked for. They have the id 0.
      if (frame.id !== 0) this.#liveness.heartbeatAnswered(performance.now());
      const { epoch = 0, ...pacing } = decodeJSON(body) ?? {};
      this.#pacer.follow(pacing);
      this.#epochSeenAt = callerNow();
      this.#confirming = false;
      this.#events.epoch(epoch);
    } else if (service === Op.leader) {
      this.#leaderless = false;
      this.#events.suspect(false);
      this.#events.leaderChanged(decodeJSON(body));
    } else if (service === Op.renew && kind === Kind.notice) {
      this.#events.keyRotated(decodeJSON(body));
    } else if (kind === Kind.notice) {
      // A later release may send notices that this one does not know.
    } else if (!isControl(frame) || service === Op.probe) {
      if (!isControl(frame)) this.#noteCallFrame(frame);
      this.#events.frame(frame);
    } else if (kind === Kind.response || kind === Kind.error) {
      const request = this.#pendingRequests.get(frame.id);
      if (kind === Kind.error) request?.reject(decodeError(body));
      else request?.resolve(decodeJSON(body) ?? {});
      this.#pendingRequests.delete(frame.id);
    }
  }

  /** @param {Frame} frame */
  #noteCallFrame({ kind }) {
    if (this.#pacer.idleHeartbeat > 0) this.#liveness?.callReceivedWhileIdle(performance.now());
    this.#pacer.noteFrame();
    if (kind === Kind.response || kind === Kind.error) this.#epochSeenAt = callerNow();
  }

  /** @param {Frame} frame */
  #receiveLoginAnswer({ kind, body }) {
    if (kind === Kind.error) return this.close(decodeError(body));
    /** @type {Welcome & Pacing} */
    const welcome = decodeJSON(body);
    this.#transport.reader.limit = welcome.max_payload + frameOverhead;
    this.#pacer.follow(welcome, { login: true });
    this.#epochSeenAt = callerNow();
    this.#liveness = new LivenessMonitor(welcome.heartbeat_ms, performance.now(), () => this.#pacer.idleHeartbeat);
    this.#events.welcome(welcome);
  }

  #inputReceived() {
    this.#liveness?.inputReceived();
    // A frame that has begun may be a long call, for which the router expects heartbeats.
    if (this.#liveness && this.#transport.reader.hasPartialFrame) this.#pacer.noteCall();
    if (!this.#leaderless) this.#events.suspect(false);
    // Chromium delays a hidden tab's timers for up to a minute once five in a row were set from timers.
    // A timer that is set from a message starts a new chain, so the answer to each heartbeat sets it again.
    if (this.#timerChained) this.#timerAt = Infinity;
    this.#timerChained = false;
    this.#setTimer();
  }

  /** Sets the timer, unless it already fires soon enough. */
  #setTimer() {
    const due = this.#liveness?.due ?? Infinity;
    if (due >= this.#timerAt || this.#transport.closed) return;
    clearTimeout(this.#timer);
    this.#timerAt = due;
    this.#timer = setTimeout(() => this.#tick(), Math.ceil(due - performance.now()));
  }

  #writeHeartbeat() {
    this.write(encodeFrame({ service: Op.heartbeat, kind: Kind.request, id: 1 }));
  }

  /** Does what the liveness monitor says is due. */
  #tick() {
    const liveness = /** @type {LivenessMonitor} */ (this.#liveness);
    for (let step = liveness.tick(performance.now()); step; step = liveness.tick(performance.now())) {
      if (step === "silent") return this.close(new SilenceError());
      if (step === "suspect") this.#events.suspect(true);
      else this.#writeHeartbeat();
    }
    this.#timerAt = Infinity;
    this.#timerChained = true;
    this.#setTimer();
  }
}
