// Implements the public Client. It passes frames between the session and the tables of calls and streams.

/** @import * as api from "./api.js" */
/** @import { Call } from "./caller.js" */
/** @import { Settings } from "./config.js" */
/** @import { Welcome } from "./connection.js" */
/** @import { Envelope, Frame } from "./frame.js" */
/** @import { CallRecord } from "./provider.js" */
/** @import { Host } from "./handler.js" */
/** @import { StreamEnd } from "./streams/end.js" */
import { copyBody, decodeJSON, empty, encodeJSON, encodeText } from "./bytes.js";
import { Caller } from "./caller.js";
import { checkName, checkRange } from "./config.js";
import { retryAfter, SoeError, toWireError } from "./errors.js";
import { decodeEnvelope, encodeFrame, Flag, Kind, maxKey, maxTimeout, Op } from "./frame.js";
import { runHandler } from "./handler.js";
import { callLarge } from "./large/call.js";
import { encodeCallHeaders, largeBody } from "./large/header.js";
import { Offer } from "./large/offer.js";
import { Pacer } from "./pacing.js";
import { RouteCache } from "./routes.js";
import { Provider } from "./provider.js";
import { refusalCodes, Session } from "./session.js";
import { invokeStream } from "./streams/messages.js";
import { encodeAcceptance, openingSize } from "./streams/segment.js";
import { SegmentSender } from "./streams/sender.js";
import { Stream } from "./streams/stream.js";
import { StreamTable } from "./streams/table.js";
import { callerNow, onTimeoutOrAbort } from "./time.js";

/** A first login that fails with one of these would fail again, unless the error says when to retry. */
const permanentLoginErrors = new Set(["bad_credentials", "banned", "bad_request", "conflict", "limit", "unsupported"]);

/** How long a provider stays after a resume before it logs out, so that callers can fetch the answers that it holds. */
const resendPeriod = 1000;
/** How long a shutdown without calls waits for a connection to log out on. Without one, the session ends when its grace period does. */
const logoutTimeout = 2000;
/** How long the router may keep a provider that logs out, for its callers to confirm its answers (failover rule 11). */
const confirmTimeout = 3000;

/** @implements {api.Client} */
export class Client {
  #settings;
  #session;
  /** @type {Pacer} */
  #pacer;
  #caller;
  #provider;
  #streams;
  #segmentSender;
  /** How many stream handlers have not returned. */
  #streamHandlers = 0;
  #routes;
  /** @type {Map<number, Settings["services"][number] | undefined>} The provided services, by the id that the router gave them. */
  #services = new Map();
  #maxPayload = 0;
  #resumedAt = -Infinity;
  #updateScheduled = false;
  #sweepTimer;
  /** @type {Set<() => void>} The checks of #waitUntil, which run at each update. */
  #waiters = new Set();
  /** @type {Promise<void> | undefined} Set by the first call of shutdown. */
  #shutdown;
  /** Whether the user may still make calls. */
  #acceptsCalls = true;
  /** @type {api.Status["state"]} The last state that onStatus was given. */
  #reportedState = "connecting";
  /** @type {string | undefined} The message of the limit that onStatus was last told of, since the state changed. */
  #reportedLimit;

  /**
   * @param {Settings} settings
   * @param {CryptoKey} key
   */
  constructor(settings, key) {
    this.#settings = settings;
    this.#streams = new StreamTable({ streams: settings.maxStreams });
    this.#segmentSender = new SegmentSender(this.#streams, () => this.#scheduleUpdate());
    this.#pacer = new Pacer(settings, () => this.#busy);
    this.#session = new Session(settings, key, this.#pacer, {
      attached: (welcome, features) => this.#attach(welcome, features.includes("streams")),
      detached: () => {
        this.#caller.detach();
        this.#provider.detach();
      },
      ended: ({ code, message }) => {
        this.#streams.endAll(refusalCodes.has(code) ? code : "outcome_unknown", `the session ended while the stream was open: ${message}`);
        this.#reset("outcome_unknown", `the session ended before the answer came: ${message}`);
      },
      frame: (frame) => this.#receive(frame),
      epoch: (epoch) => this.#caller.observeEpoch(epoch),
      status: () => this.#statusChanged(),
    });
    this.#routes = new RouteCache((body) => this.#session.connection?.request(Op.reload, body), {
      changed: () => this.#scheduleUpdate(),
      failed: (error, matches) => this.#caller.failWaiting(error, matches),
      epoch: (epoch) => this.#caller.observeEpoch(epoch),
    });
    this.#caller = new Caller(
      (frame) => {
        this.#session.connection?.write(frame);
        this.#session.connection?.expectReply();
      },
      (call) => this.#routes.route(call),
    );
    this.#provider = new Provider(
      (frame) => this.#session.connection?.write(frame),
      (call, request) => void this.#run(call, request),
      { window: settings.window },
    );
    this.#sweepTimer = setInterval(() => {
      this.#provider.sweep(performance.now());
      this.#scheduleUpdate();
    }, 1000);
  }

  get status() {
    return { ...this.#session.status };
  }

  /** Whether incoming calls or streams, or their handlers, have yet to finish. */
  get #serving() {
    return this.#provider.size + this.#streams.accepted + this.#streamHandlers > 0;
  }

  /** Whether any call or stream has yet to finish, in either direction. */
  get #busy() {
    return this.#serving || this.#caller.size + this.#streams.size > 0;
  }

  /**
   * Logs in for the first time.
   * @param {AbortSignal} [signal]
   */
  async start(signal) {
    const { timeout } = this.#settings;
    /** @type {SoeError | undefined} */
    let failure;
    const stop = onTimeoutOrAbort(timeout, signal, (aborted) => {
      const why = this.status.error?.message ?? "no gateway answered";
      failure = aborted
        ? new SoeError("canceled", `connecting was given up: ${why}`, { cause: signal?.reason })
        : new SoeError(this.status.error?.code === "limit" ? "limit" : "unavailable", `not connected after ${timeout} ms: ${why}`);
      this.#scheduleUpdate();
    });
    void this.#session.run();
    await this.#waitUntil(() => {
      const { session, error } = this.#session.status;
      if (error && permanentLoginErrors.has(error.code) && !retryAfter(error)) failure = error;
      return session !== 0 || failure !== undefined;
    });
    stop();
    if (!failure) return;
    this.close();
    throw failure;
  }

  /** @type {api.Client["call"]} */
  call(app, service, body, options = {}) {
    return this.#submit(app, service, body, options);
  }

  /**
   * @param {string} app
   * @param {string} service
   * @param {unknown} [input]
   * @param {api.CallOptions} [options]
   */
  async invoke(app, service, input, options) {
    const answer = await this.call(app, service, encodeJSON(input), options);
    try {
      return decodeJSON(answer);
    } catch (cause) {
      throw new SoeError("bad_answer", `the answer of ${app}/${service} is not JSON`, { maybeRan: true, cause });
    }
  }

  /** @type {api.Client["post"]} */
  async post(app, service, body, options = {}) {
    try {
      await this.#submit(app, service, body, options, { flags: Flag.durable | Flag.wait });
    } catch (error) {
      // The replicated state decides this refusal and knows every copy of a post, so maybeRan is false even after a resend.
      throw error instanceof SoeError && error.code === "mailbox_full" ? new SoeError(error.code, error.message) : error;
    }
  }

  /** @type {api.Client["openStream"]} */
  openStream(app, service, options = {}) {
    return this.#open(app, service, options);
  }

  /**
   * @param {string} app
   * @param {string} service
   * @param {unknown} [input]
   * @param {api.CallOptions} [options]
   * @returns {AsyncGenerator<any, void, void>}
   */
  invokeStream(app, service, input, options = {}) {
    const maxFirst = Math.min(this.#streams.segmentSize, this.#maxPayload - openingSize);
    return invokeStream(input, (first, fin) => this.#open(app, service, options, { first, fin }), maxFirst, options.signal);
  }

  /** @type {api.Client["callLarge"]} */
  async callLarge(app, service, body, options = {}) {
    /** @param {Uint8Array} payload */
    const request = async (payload) => {
      const offer = new Offer(this.#streams);
      const answer = await this.#submit(app, service, payload, options, { offer });
      return offer.taken ? this.#wrap(offer.taken) : answer;
    };
    const open = () => this.#open(app, service, options, { mark: largeBody });
    return callLarge(body, { maxPayload: this.#maxPayload, request, open }, { timeout: this.#timeoutOf(options), signal: options.signal });
  }

  /** @type {api.Client["shutdown"]} */
  shutdown({ timeout = this.#settings.timeout, signal } = {}) {
    this.#shutdown ??= new Promise((resolve, reject) => {
      const stop = onTimeoutOrAbort(timeout, signal, (aborted) => {
        const streams = Math.max(this.#streams.size, this.#streamHandlers);
        const message = `shutdown was cut short with ${this.#caller.size + this.#provider.size} calls and ${streams} streams unfinished`;
        if (this.#busy) reject(new SoeError(aborted ? "canceled" : "deadline", message, { maybeRan: true }));
        this.close();
      });
      void this.#drain().then(() => {
        stop();
        this.close();
        resolve();
      });
    });
    return this.#shutdown;
  }

  close() {
    if (this.#session.status.state === "closed") return;
    this.#acceptsCalls = false;
    clearInterval(this.#sweepTimer);
    this.#session.connection?.request(Op.logout).catch(() => {});
    this.#session.stop();
    this.#segmentSender.stop();
    this.#streams.endAll("closed", "the client was closed");
    this.#reset("closed", "the client was closed");
    this.#caller.failWaiting(new SoeError("closed", "the client was closed"));
  }

  /**
   * Opens a stream.
   * @param {string} app
   * @param {string} service
   * @param {api.CallOptions} options
   * @param {{first?: Uint8Array, fin?: boolean, mark?: string}} opening the bytes that travel with the OPEN, whether they
   *   are all, and the value of the header that marks a large call
   */
  async #open(app, service, options, { first = empty, fin = false, mark } = {}) {
    const { end, payload } = this.#streams.open(first, fin);
    try {
      await this.#submit(app, service, payload, options, { stream: end, mark });
    } catch (error) {
      end.close(toWireError(error, "canceled", true));
      this.#scheduleUpdate();
      throw error;
    }
    return this.#wrap(end);
  }

  /**
   * Returns the user's view of one end of a stream.
   * @param {StreamEnd} end
   */
  #wrap(end) {
    return new Stream(end, () => this.#scheduleUpdate());
  }

  /** @param {api.CallOptions} options */
  #timeoutOf({ timeout }) {
    return checkRange("timeout", timeout, 1, maxTimeout) ?? this.#settings.timeout;
  }

  /**
   * Checks a call, a post or an OPEN, and hands it to the Caller.
   * @param {string} app
   * @param {string} service
   * @param {api.Body} body
   * @param {api.CallOptions} options
   * @param {Partial<Pick<Call, "flags" | "stream" | "offer">> & {mark?: string}} extras mark is as for #open
   * @returns {Promise<Uint8Array>}
   */
  #submit(app, service, body, options, { flags = options.wait ? Flag.wait : 0, stream, offer, mark } = {}) {
    return new Promise((resolve, reject) => {
      const { signal } = options;
      const { state, error } = this.#session.status;
      if (!this.#acceptsCalls) throw new SoeError("closed", "the client was closed");
      if (state === "refused" && error) throw new SoeError(error.code, error.message);
      if (signal?.aborted) throw new SoeError("canceled", "the call was given up", { cause: signal.reason });
      const timeout = this.#timeoutOf(options);
      const key = encodeText(options.orderKey ?? "");
      if (key.length > maxKey) throw new SoeError("bad_request", `orderKey has ${key.length} bytes, and the limit is ${maxKey}`);

      const createdAt = callerNow();
      /** @type {Call} */
      const call = {
        app: checkName("app", app),
        service: checkName("service", service),
        instance: checkRange("instance", options.instance, 0, 255) ?? 0,
        flags,
        key,
        headers: encodeCallHeaders(options.headers, stream !== undefined, mark),
        payload: copyBody(body),
        stream,
        offer,
        createdAt,
        deadline: createdAt + timeout,
        settle: (error, answer) => {
          stop();
          this.#scheduleUpdate();
          offer?.withdraw(error);
          if (answer) resolve(answer);
          else reject(error);
        },
      };
      const stop = onTimeoutOrAbort(timeout, signal, (aborted) => {
        if (aborted) this.#caller.fail(call, "canceled", "the call was given up", { cause: signal?.reason });
        else this.#caller.expire(call);
      });
      this.#caller.add(call);
      this.#pacer.noteCall();
      this.#scheduleUpdate();
    });
  }

  /**
   * Continues the calls and streams on a connection that has just logged in.
   * @param {Welcome} welcome
   * @param {boolean} streams whether the leader knows streams
   */
  #attach(welcome, streams) {
    const { services } = this.#settings;
    this.#services = new Map(welcome.services?.map(({ name, id }) => [id, services.find((service) => service.name === name)]));
    this.#maxPayload = welcome.max_payload;
    if (this.#session.status.session !== 0) this.#resumedAt = performance.now();
    this.#provider.attach(performance.now());
    this.#caller.attach({ ...welcome, streams }, callerNow());
    this.#streams.attach(welcome.session, streams);
  }

  /**
   * Forgets a session that has ended. Its calls in flight fail with this code and message.
   * @param {string} code
   * @param {string} message
   */
  #reset(code, message) {
    this.#caller.reset(code, message);
    this.#provider.reset(new SoeError("canceled", "the provider's session has ended"));
    this.#routes.reset();
  }

  #statusChanged() {
    const status = this.status;
    if (status.state === "refused" && status.error) this.#caller.failWaiting(status.error);
    this.#scheduleUpdate();
    // A limit is news in itself, since the client would otherwise seem to be waiting for a leader.
    const limit = status.error?.code === "limit" ? status.error.message : undefined;
    if (status.state === this.#reportedState && (!limit || limit === this.#reportedLimit)) return;
    this.#reportedState = status.state;
    this.#reportedLimit = limit;
    // The user's code runs later, so that it never sees the client in the middle of a change.
    queueMicrotask(() => this.#settings.onStatus?.(status));
  }

  /**
   * Passes a frame to the table that it is for.
   * @param {Frame} frame
   */
  #receive(frame) {
    if (frame.service === Op.probe) {
      const header = { service: Op.probe - 1, kind: Kind.response, id: frame.id };
      this.#session.connection?.write(encodeFrame(header, this.#provider.probe(frame.body, performance.now())));
      return;
    }
    this.#scheduleUpdate();
    if (frame.kind === Kind.stream) return this.#streams.receive(frame, performance.now());
    const envelope = decodeEnvelope(frame.body);
    if (frame.kind === Kind.request || frame.kind === Kind.open) {
      this.#provider.request(frame, envelope, performance.now());
    } else if (frame.kind === Kind.cancel) {
      this.#provider.cancel(frame, envelope, performance.now());
    } else {
      const call = this.#caller.receiveAnswer(frame, envelope, performance.now());
      // The router's own error may mean that the ids are out of date.
      if (call && frame.service < 0) this.#routes.forget(call.app);
    }
  }

  /**
   * Runs a call's handler, and gives its answer to the Provider.
   * @param {CallRecord} call
   * @param {Envelope} request
   */
  async #run(call, request) {
    /** @type {Host} */
    const host = {
      callerName: () => this.#routes.callerName(call.fromId, call.newSlot),
      maxPayload: this.#maxPayload,
      acceptStream: (opening) => {
        const end = this.#streams.accept(call, opening);
        this.#provider.accept(call, encodeAcceptance(this.#streams.session));
        this.#scheduleUpdate();
        return this.#wrap(end);
      },
      waitAtShutdown: async (handler) => {
        this.#streamHandlers++;
        await handler;
        this.#streamHandlers--;
        this.#scheduleUpdate();
      },
    };
    const answer = await runHandler(this.#services.get(call.service), call, request, host);
    this.#provider.finish(call, answer, performance.now());
    this.#scheduleUpdate();
  }

  /**
   * Schedules one update for all the changes in this turn of the event loop. It starts and sends whatever can now
   * proceed.
   */
  #scheduleUpdate() {
    if (this.#updateScheduled) return;
    this.#updateScheduled = true;
    queueMicrotask(() => {
      this.#updateScheduled = false;
      this.#provider.startReady(performance.now());
      this.#routes.requestCallerNames();
      this.#caller.sendWaiting(callerNow());
      if (this.#session.connection) this.#segmentSender.send(this.#session.connection);
      for (const waiter of this.#waiters) waiter();
    });
  }

  /**
   * Waits for a condition, or until the client is closed.
   * @param {() => unknown} condition
   * @returns {Promise<void>}
   */
  #waitUntil(condition) {
    return new Promise((resolve) => {
      const waiter = () => {
        if (this.#session.status.state !== "closed" && !condition()) return;
        this.#waiters.delete(waiter);
        resolve();
      };
      this.#waiters.add(waiter);
      waiter();
    });
  }

  /** Closes the window, waits for incoming and outgoing calls and streams, and logs out. It starts over on each new connection. */
  async #drain() {
    const session = this.#session;
    const provides = this.#settings.services.length > 0;
    let lostAt = 0;
    const nothingToWaitFor = () => {
      if (session.status.state === "closed") return true;
      if (session.connection || this.#caller.size + this.#streams.size > 0) return false;
      return session.status.session === 0 || (!this.#serving && performance.now() > lostAt + logoutTimeout);
    };
    session.window = 0;
    for (;;) {
      // Handlers may need to call out, so only a pure consumer stops taking calls at once.
      if (!provides) this.#acceptsCalls = false;
      lostAt = performance.now();
      await this.#waitUntil(() => session.connection || nothingToWaitFor());
      const { connection } = session;
      if (!connection) return;
      /** @param {() => boolean} condition */
      const connectedUntil = async (condition) => {
        await this.#waitUntil(() => session.connection !== connection || condition());
        return session.connection === connection;
      };
      try {
        if (provides) await connection.request(Op.window, { window: 0 });
        if (!(await connectedUntil(() => !this.#serving))) continue;
        this.#acceptsCalls = false;
        const resendPeriodOver = () => !provides || performance.now() > this.#resumedAt + resendPeriod;
        if (!(await connectedUntil(() => !this.#busy && resendPeriodOver()))) continue;
        await connection.request(Op.logout, { wait_ms: confirmTimeout });
        return;
      } catch {
        // A leader that refuses the logout may be about to send its clients to another, where a provider repeats it.
        // Without a quorum it cannot be committed, and the session's grace ends it instead.
        const giveUpAt = performance.now() + (provides ? logoutTimeout : 0);
        if (await connectedUntil(() => performance.now() >= giveUpAt)) return;
      }
    }
  }
}
