// The calling half of a client: its calls, posts, openings of streams and queries, from the user's arguments to their answers.

/** @import * as api from "./api.js" */
/** @import { Call } from "./caller.js" */
/** @import { Settings } from "./config.js" */
/** @import { Welcome } from "./connection.js" */
/** @import { Envelope, Frame } from "./frame.js" */
/** @import { Pacer } from "./pacing.js" */
/** @import { Variant } from "./request.js" */
/** @import { Session } from "./session.js" */
/** @import { StreamTable } from "./streams/table.js" */
import { empty } from "./bytes.js";
import { Caller, expiryTimeout } from "./caller.js";
import { checkRange } from "./config.js";
import { decodeError, SoeError, toWireError } from "./errors.js";
import { maxTimeout, Op } from "./frame.js";
import { allEndpoints } from "./names.js";
import { PresenceReader } from "./presence.js";
import { Queries } from "./queries.js";
import { checkRequest } from "./request.js";
import { RouteCache } from "./routes.js";
import { Stream } from "./streams/stream.js";
import { callerNow, onTimeoutOrAbort } from "./time.js";
import { encodeUnsent } from "./unsent.js";

export class Outgoing {
  /** Whether the user may still make calls. */
  acceptsCalls = true;
  presence = new PresenceReader((op, body, options) => this.ask(op, body, options), () => this.#session.cluster);
  /** @type {RouteCache} */
  routes;

  #settings;
  #session;
  #streams;
  #pacer;
  #changed;
  /** @type {Caller} */
  #caller;
  #queries;
  /** Whether the leader of the last login knows endpoints. */
  #knowsEndpoints = false;

  /**
   * @param {Settings} settings
   * @param {Session} session
   * @param {StreamTable} streams
   * @param {Pacer} pacer
   * @param {() => void} changed asks for a call of send
   */
  constructor(settings, session, streams, pacer, changed) {
    this.#settings = settings;
    this.#session = session;
    this.#streams = streams;
    this.#pacer = pacer;
    this.#changed = changed;
    this.#queries = new Queries(changed);
    this.routes = new RouteCache((body) => session.connection?.request(Op.reload, body), {
      changed,
      failed: (error, matches) => this.#caller.failWaiting(error, matches),
      epoch: (epoch) => this.#caller.observeEpoch(epoch),
    });
    this.#caller = new Caller(
      (frame) => {
        session.connection?.write(frame);
        session.connection?.expectReply();
      },
      (call) => this.routes.route(call),
    );
  }

  /** How many calls are waiting or in flight. */
  get size() {
    return this.#caller.size;
  }

  /**
   * Continues the calls on a connection that has just logged in.
   * @param {Welcome} welcome
   * @param {string[]} features the leader's
   */
  attach(welcome, features) {
    this.#knowsEndpoints = features.includes("endpoints");
    const has = (/** @type {string} */ feature) => features.includes(feature);
    const known = { streams: has("streams"), endpoints: this.#knowsEndpoints, expiry: has("expiry"), steering: has("steering") };
    this.#caller.attach({ ...welcome, ...known }, callerNow());
  }

  /** Stops sending until the next attach. */
  detach() {
    this.#caller.detach();
  }

  /**
   * Forgets a session that has ended. Its calls in flight fail with this code and message.
   * @param {string} code
   * @param {string} message
   */
  reset(code, message) {
    this.#caller.reset(code, message);
    this.routes.reset();
  }

  /** @param {number} epoch */
  observeEpoch(epoch) {
    this.#caller.observeEpoch(epoch);
    this.#changed();
  }

  /** Sends the calls and queries that can now proceed. */
  send() {
    this.routes.requestCallerNames();
    const { connection } = this.#session;
    if (!connection) return;
    if (this.#caller.hasOnlyUnsent && !connection.confirmed) connection.confirm();
    else this.#caller.sendWaiting(callerNow());
    this.#queries.send(connection, this.#knowsEndpoints);
  }

  /**
   * Settles the call that a frame answers.
   * @param {Frame} frame a RESPONSE or ERROR
   * @param {Envelope} envelope
   */
  receiveAnswer(frame, envelope) {
    const call = this.#caller.receiveAnswer(frame, envelope, performance.now());
    // The router's own error may mean that the ids are out of date. An endpoint that is offline is too common for that.
    if (!call || frame.service >= 0 || decodeError(envelope.payload).code === "offline") return;
    this.routes.forget(call.app);
    if (call.fallback) this.routes.forget(call.fallback.app);
  }

  /**
   * Fails the calls and the queries.
   * @param {SoeError} error
   */
  failAll(error) {
    this.#caller.failAll(error);
    this.#queries.failAll(error);
  }

  /**
   * Gives an id to the error of a call that was never sent, and tells the router of it.
   * @param {import("./unsent.js").UnsentCall} call
   * @param {SoeError} error
   */
  failUnsent(call, error) {
    const { messageId, callId } = this.#caller.nextId();
    // A broadcast to all endpoints has not failed if none of them has the service.
    const reachesNobody = call.endpoint === allEndpoints && error.code === "no_service";
    if (!reachesNobody) this.#session.connection?.write(encodeUnsent(call, messageId, error, callerNow()));
    error.callId = callId;
    return error;
  }

  /** Throws if the client is closed, shutting down or refused. */
  #checkUsable() {
    const { state, error } = this.#session.status;
    if (error && (state === "closed" || (state === "refused" && this.acceptsCalls))) throw new SoeError(error.code, error.message);
    if (!this.acceptsCalls) throw new SoeError("closed", "the client was closed");
  }

  /** @type {import("./presence.js").Ask} */
  async ask(op, body, options) {
    this.#checkUsable();
    return this.#queries.ask(op, body, { timeout: this.timeoutOf(options), signal: options.signal });
  }

  /**
   * Opens a stream.
   * @param {string} app
   * @param {string} service
   * @param {api.CallOptions} options
   * @param {{first?: Uint8Array, fin?: boolean, mark?: string}} opening the bytes that travel with the OPEN, whether they
   *   are all, and the value of the header that marks a large call
   */
  async open(app, service, options, { first = empty, fin = false, mark } = {}) {
    const { end, payload } = this.#streams.open(first, fin);
    try {
      await this.submit(app, service, payload, options, { stream: end, mark });
    } catch (error) {
      end.close(toWireError(error, "canceled", true));
      this.#changed();
      throw error;
    }
    return new Stream(end, this.#changed);
  }

  /**
   * Returns the milliseconds that a request may take.
   * @param {api.QueryOptions} options
   */
  timeoutOf({ timeout }) {
    return checkRange("timeout", timeout, 1, maxTimeout) ?? this.#settings.timeout;
  }

  /**
   * Checks a call, a post or an OPEN, and hands it to the Caller.
   * @param {string} address
   * @param {string} service
   * @param {api.Body} body
   * @param {api.CallOptions & api.PostOptions} options
   * @param {Variant} variant
   * @returns {Promise<Uint8Array>}
   */
  submit(address, service, body, options, variant = {}) {
    return new Promise((resolve, reject) => {
      const { signal } = options;
      this.#checkUsable();
      if (signal?.aborted) throw new SoeError("canceled", "the call was given up", { cause: signal.reason });
      const timeout = this.timeoutOf(options);
      const createdAt = callerNow();
      /** @param {string} id */
      const tellId = (id) => {
        const { onCallId } = options;
        // It runs apart from the client's own work, which an exception would cut short.
        if (onCallId) queueMicrotask(() => onCallId(id));
      };
      /** @param {SoeError} error */
      const fail = (error) => {
        if (call.callId === undefined) this.failUnsent(call, error);
        else error.callId = call.callId;
        tellId(error.callId);
        reject(error);
      };
      /** @type {Call} */
      const call = Object.assign(checkRequest(address, service, body, options, variant), {
        createdAt,
        deadline: createdAt + timeout,
        /** @type {Call["settle"]} */
        settle: (error, answer) => {
          stop();
          this.#changed();
          call.offer?.withdraw(error);
          if (!error) {
            tellId(call.callId ?? "");
            return resolve(answer ?? empty);
          }
          const unknownService = error.code === "no_service" && !call.routed && call.endpoint && call.endpoint !== allEndpoints;
          if (!unknownService) return fail(error);
          void this.presence.explainUnknownService(call, { timeout: Math.max(1, call.deadline - callerNow()), signal }).then(fail);
        },
      });
      /** @param {boolean} aborted */
      const giveUp = (aborted) => {
        if (aborted) this.#caller.fail(call, "canceled", "the call was given up", { cause: signal?.reason });
        const asked = !aborted && this.#caller.expire(call);
        if (asked) stop = onTimeoutOrAbort(expiryTimeout, undefined, giveUp);
      };
      let stop = onTimeoutOrAbort(timeout, signal, giveUp);
      this.#caller.add(call);
      this.#pacer.noteCall();
      this.#changed();
    });
  }
}
