// Implements the public Client. It passes frames between the session and the tables of calls and streams.

/** @import * as api from "./api.js" */
/** @import { Settings } from "./config.js" */
/** @import { Welcome } from "./connection.js" */
/** @import { Credentials } from "./credentials.js" */
/** @import { Envelope, Frame } from "./frame.js" */
/** @import { CallRecord } from "./provider.js" */
/** @import { Host } from "./handler.js" */
/** @import { StreamEnd } from "./streams/end.js" */
import { broadcast } from "./broadcast.js";
import { decodeJSON, encodeJSON } from "./bytes.js";
import { retryAfter, SoeError } from "./errors.js";
import { decodeEnvelope, encodeFrame, Kind, Op } from "./frame.js";
import { runHandler } from "./handler.js";
import { callLarge } from "./large/call.js";
import { largeBody } from "./large/header.js";
import { Offer } from "./large/offer.js";
import { parseAddress } from "./names.js";
import { Outgoing } from "./outgoing.js";
import { Pacer } from "./pacing.js";
import { Provider } from "./provider.js";
import { refusalCodes, Session } from "./session.js";
import { drain } from "./shutdown.js";
import { invokeStream } from "./streams/messages.js";
import { encodeAcceptance, openingSize } from "./streams/segment.js";
import { SegmentSender } from "./streams/sender.js";
import { Stream } from "./streams/stream.js";
import { StreamTable } from "./streams/table.js";
import { onTimeoutOrAbort } from "./time.js";

/** A first login that fails with one of these would fail again, unless the error says when to retry. */
const permanentLoginErrors = new Set(["bad_request", "conflict", "limit", "unsupported"]);

/** @implements {api.Client} */
export class Client {
  #settings;
  #session;
  /** @type {Pacer} */
  #pacer;
  /** @type {Outgoing} */
  #outgoing;
  #provider;
  #streams;
  #segmentSender;
  /** How many stream handlers have not returned. */
  #streamHandlers = 0;
  /** @type {Map<number, Settings["services"][number] | undefined>} The provided services, by the id that the router gave them. */
  #services = new Map();
  #maxPayload = 0;
  #updateScheduled = false;
  #sweepTimer;
  /** @type {Set<() => void>} The checks of #waitUntil, which run at each update. */
  #waiters = new Set();
  /** @type {Promise<void> | undefined} Set by the first call of shutdown. */
  #shutdown;
  /** What onStatus was last told, as far as a change of it is news. */
  #reported = { state: "connecting", leader: "", limit: "", keyError: "" };

  /**
   * @param {Settings} settings
   * @param {Credentials} credentials
   */
  constructor(settings, credentials) {
    this.address = credentials.address;
    this.#settings = settings;
    this.#streams = new StreamTable({ streams: settings.maxStreams });
    this.#segmentSender = new SegmentSender(this.#streams, () => this.#scheduleUpdate());
    this.#pacer = new Pacer(settings, credentials.endpoint !== "", () => this.#busy);
    this.#session = new Session(settings, credentials, this.#pacer, {
      attached: (welcome, features) => this.#attach(welcome, features),
      resumed: () => {
        this.#provider.resume(performance.now());
        this.#streams.replay();
      },
      shutOut: (error) => this.#end(error),
      detached: () => {
        this.#outgoing.detach();
        this.#provider.detach();
      },
      ended: ({ code, message }) => {
        this.#streams.endAll(refusalCodes.has(code) ? code : "outcome_unknown", `the session ended while the stream was open: ${message}`);
        this.#reset("outcome_unknown", `the session ended before the answer came: ${message}`);
      },
      frame: (frame) => this.#receive(frame),
      epoch: (epoch) => this.#outgoing.observeEpoch(epoch),
      status: () => this.#statusChanged(),
    });
    this.#outgoing = new Outgoing(settings, this.#session, this.#streams, this.#pacer, () => this.#scheduleUpdate());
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
    return this.#serving || this.#outgoing.size + this.#streams.size > 0;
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
      const why = (this.status.keyError ?? this.status.error)?.message ?? "no gateway answered";
      failure = aborted
        ? new SoeError("canceled", `connecting was given up: ${why}`, { cause: signal?.reason })
        : new SoeError(this.status.error?.code === "limit" ? "limit" : "unavailable", `not connected after ${timeout} ms: ${why}`);
      this.#scheduleUpdate();
    });
    void this.#session.run();
    await this.#waitUntil(() => {
      const { state, session, error } = this.#session.status;
      if (error && (state === "refused" || (permanentLoginErrors.has(error.code) && !retryAfter(error)))) failure = error;
      return session !== 0 || failure !== undefined;
    });
    stop();
    if (this.status.state === "closed") failure = this.status.error;
    if (!failure) return;
    this.close();
    throw failure;
  }

  /** @type {api.Client["call"]} */
  call(app, service, body, options = {}) {
    return this.#outgoing.submit(app, service, body, options);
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
      await this.#outgoing.submit(app, service, body, options, { durable: true });
    } catch (error) {
      // The replicated state decides this refusal and knows every copy of a post, so maybeRan is false even after a resend.
      throw error instanceof SoeError && error.code === "mailbox_full" ? new SoeError(error.code, error.message) : error;
    }
  }

  /** @type {api.Client["backlog"]} */
  async backlog(address, options = {}) {
    parseAddress(address);
    const { waiting, parked, bytes, oldest, online, limits } = await this.#outgoing.ask(Op.backlog, { name: address }, options);
    return { waiting, parked, bytes, maxMessages: limits.max_messages, maxBytes: limits.max_bytes, oldest: oldest ? new Date(oldest) : undefined, online };
  }

  /** @type {api.Client["broadcast"]} */
  broadcast(address, service, body, options = {}) {
    return broadcast(address, service, body, options, {
      ask: (op, query, bounds) => this.#outgoing.ask(op, query, bounds),
      failUnsent: (call, error) => this.#outgoing.failUnsent(call, error),
      call: (payload, callOptions, toAll) => this.#outgoing.submit(address, service, payload, callOptions, { broadcast: toAll }),
    });
  }

  /** @type {api.Client["presence"]} */
  presence(address, options) {
    return this.#outgoing.presence.lookUp(address, options);
  }

  /** @type {api.Client["listEndpoints"]} */
  listEndpoints(app, options) {
    return this.#outgoing.presence.list(app, options);
  }

  /** @type {api.Client["watchEndpoints"]} */
  watchEndpoints(app, after, options) {
    return this.#outgoing.presence.watch(app, after, options);
  }

  /** @type {api.Client["openStream"]} */
  openStream(app, service, options = {}) {
    return this.#outgoing.open(app, service, options);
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
    return invokeStream(input, (first, fin) => this.#outgoing.open(app, service, options, { first, fin }), maxFirst, options.signal);
  }

  /** @type {api.Client["callLarge"]} */
  async callLarge(app, service, body, options = {}) {
    const bounds = { timeout: this.#outgoing.timeoutOf(options), signal: options.signal, callId: "" };
    const { onCallId } = options;
    options = {
      ...options,
      onCallId(id) {
        bounds.callId = id;
        onCallId?.(id);
      },
    };
    /** @param {Uint8Array} payload */
    const request = async (payload) => {
      const offer = new Offer(this.#streams);
      const answer = await this.#outgoing.submit(app, service, payload, options, { offer });
      return offer.taken ? this.#wrap(offer.taken) : answer;
    };
    const open = () => this.#outgoing.open(app, service, options, { mark: largeBody });
    return callLarge(body, { maxPayload: this.#maxPayload, request, open }, bounds);
  }

  /** @type {api.Client["shutdown"]} */
  shutdown({ timeout = this.#settings.timeout, signal } = {}) {
    this.#shutdown ??= new Promise((resolve, reject) => {
      const stop = onTimeoutOrAbort(timeout, signal, (aborted) => {
        const streams = Math.max(this.#streams.size, this.#streamHandlers);
        const message = `shutdown was cut short with ${this.#outgoing.size + this.#provider.size} calls and ${streams} streams unfinished`;
        if (this.#busy) reject(new SoeError(aborted ? "canceled" : "deadline", message, { maybeRan: true }));
        this.close();
      });
      void drain(this.#session, {
        provides: this.#settings.services.length > 0,
        serving: () => this.#serving,
        calling: () => this.#outgoing.size + this.#streams.size > 0,
        refuseCalls: () => (this.#outgoing.acceptsCalls = false),
        waitUntil: (condition) => this.#waitUntil(condition),
      }).then(() => {
        stop();
        this.close();
        resolve();
      });
    });
    return this.#shutdown;
  }

  close() {
    this.#end();
  }

  /**
   * Closes the client.
   * @param {SoeError} [error] why, if its user did not ask for that
   */
  #end(error) {
    if (this.#session.status.state === "closed") return;
    const reason = error ?? new SoeError("closed", "the client was closed");
    this.#outgoing.acceptsCalls = false;
    clearInterval(this.#sweepTimer);
    this.#session.connection?.request(Op.logout).catch(() => {});
    this.#session.stop(error);
    this.#segmentSender.stop();
    this.#streams.endAll(reason.code, reason.message);
    this.#reset(reason.code, reason.message);
    this.#outgoing.failAll(reason);
  }

  /**
   * Returns the user's view of one end of a stream.
   * @param {StreamEnd} end
   */
  #wrap(end) {
    return new Stream(end, () => this.#scheduleUpdate());
  }

  /**
   * Continues the calls and streams on a connection that has just logged in.
   * @param {Welcome} welcome
   * @param {string[]} features the leader's
   */
  #attach(welcome, features) {
    const { services } = this.#settings;
    this.#services = new Map(welcome.services?.map(({ name, id }) => [id, services.find((service) => service.name === name)]));
    this.#maxPayload = welcome.max_payload;
    this.#provider.attach(performance.now());
    this.#outgoing.attach(welcome, features);
    this.#streams.attach(welcome.session, features.includes("streams"));
  }

  /**
   * Forgets a session that has ended. Its calls in flight fail with this code and message.
   * @param {string} code
   * @param {string} message
   */
  #reset(code, message) {
    this.#outgoing.reset(code, message);
    this.#provider.reset(new SoeError("canceled", "the provider's session has ended"));
  }

  #statusChanged() {
    const status = this.status;
    const { state, leader, error, keyError } = status;
    if (state === "refused" && error) {
      this.#streams.endAll(error.code, error.message);
      this.#outgoing.failAll(error);
    }
    this.#scheduleUpdate();
    // A limit is news in itself, since the client would otherwise seem to be waiting for a leader.
    const sameState = state === this.#reported.state;
    const limit = error?.code === "limit" ? error.message : sameState ? this.#reported.limit : "";
    const news = { state, leader, limit, keyError: keyError?.message ?? "" };
    if (JSON.stringify(news) === JSON.stringify(this.#reported)) return;
    this.#reported = news;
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
    const envelope = decodeEnvelope(frame);
    if (frame.kind === Kind.request || frame.kind === Kind.open) {
      this.#provider.request(frame, envelope, performance.now());
    } else if (frame.kind === Kind.cancel) {
      this.#provider.cancel(frame, envelope, performance.now());
    } else {
      this.#outgoing.receiveAnswer(frame, envelope);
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
      callerName: () => this.#outgoing.routes.callerName(call.fromId, call.newSlot),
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
      this.#outgoing.send();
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
}
