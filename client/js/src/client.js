// Joins the session to the two ends' memory of calls, and gives users their API.

/** @import * as api from "./api.js" */
/** @import { Call } from "./caller.js" */
/** @import { Settings } from "./config.js" */
/** @import { Welcome } from "./connection.js" */
/** @import { Envelope, Frame } from "./frame.js" */
/** @import { Held } from "./provider.js" */
import { copyBody, decodeJSON, encodeJSON, encodeText } from "./bytes.js";
import { Caller } from "./caller.js";
import { checkName, checkRange } from "./config.js";
import { SoeError } from "./errors.js";
import { decodeEnvelope, encodeFrame, encodeHeaders, Flag, Kind, maxKey, maxTimeout, Op } from "./frame.js";
import { runHandler } from "./handler.js";
import { Names } from "./names.js";
import { Provider } from "./provider.js";
import { Session } from "./session.js";
import { callerNow, whenOver } from "./time.js";

/** A first login that fails with one of these would fail again. */
const hopeless = new Set(["bad_credentials", "banned", "bad_request", "conflict", "unsupported"]);

/** How long a provider stays after a resume before it logs out, so that callers can fetch the answers that it holds. */
const linger = 1000;
/** How long a shutdown without calls waits for a connection to log out on. Without one, the grace ends the session. */
const logoutPatience = 2000;

/** @implements {api.Client} */
export class Client {
  #settings;
  #session;
  #caller;
  #provider;
  #names;
  /** @type {Map<number, Settings["services"][number] | undefined>} */
  #services = new Map();
  #maxPayload = 0;
  #resumedAt = -Infinity;
  #pumping = false;
  #sweeper;
  /** @type {Set<() => void>} Called after each change. */
  #watchers = new Set();
  /** @type {Promise<void> | undefined} */
  #shutdown;
  #takesCalls = true;
  /** @type {api.Status["state"]} */
  #toldState = "connecting";

  /**
   * @param {Settings} settings
   * @param {CryptoKey} key
   */
  constructor(settings, key) {
    this.#settings = settings;
    this.#session = new Session(settings, key, {
      attached: (welcome) => this.#attach(welcome),
      detached: () => {
        this.#caller.detach();
        this.#provider.detach();
      },
      ended: (reason) => this.#reset("outcome_unknown", `the session ended before the answer came: ${reason.message}`),
      frame: (frame) => this.#receive(frame),
      epoch: (epoch) => this.#caller.seeEpoch(epoch),
      status: () => this.#statusChanged(),
    });
    this.#names = new Names((body) => this.#session.connection?.request(Op.reload, body), {
      changed: () => this.#changed(),
      failed: (error, matches) => this.#caller.failWaiting(error, matches),
    });
    this.#caller = new Caller(
      (frame) => {
        this.#session.connection?.write(frame);
        this.#session.connection?.expectReply();
      },
      (call) => this.#names.route(call),
    );
    this.#provider = new Provider(
      (frame) => this.#session.connection?.write(frame),
      (call, request) => void this.#run(call, request),
      { window: settings.window },
    );
    this.#sweeper = setInterval(() => {
      this.#provider.sweep(performance.now());
      this.#changed();
    }, 1000);
  }

  get status() {
    return { ...this.#session.status };
  }

  /**
   * Logs in for the first time.
   * @param {AbortSignal} [signal]
   */
  async start(signal) {
    const { timeout } = this.#settings;
    /** @type {SoeError | undefined} */
    let failure;
    const stop = whenOver(timeout, signal, (aborted) => {
      const why = this.status.error?.message ?? "no gateway answered";
      failure = aborted
        ? new SoeError("canceled", `connecting was given up: ${why}`, { cause: signal?.reason })
        : new SoeError("unavailable", `not connected after ${timeout} ms: ${why}`);
      this.#changed();
    });
    void this.#session.run();
    await this.#until(() => {
      const { session, error } = this.#session.status;
      if (error && hopeless.has(error.code)) failure = error;
      return session !== 0 || failure !== undefined;
    });
    stop();
    if (!failure) return;
    this.close();
    throw failure;
  }

  /** @type {api.Client["call"]} */
  call(app, service, body, options = {}) {
    return this.#submit(app, service, body, options, options.wait ? Flag.wait : 0);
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
      await this.#submit(app, service, body, options, Flag.durable | Flag.wait);
    } catch (error) {
      // This refusal comes from the replicated state, which knows of every copy, so a resend leaves no doubt.
      throw error instanceof SoeError && error.code === "mailbox_full" ? new SoeError(error.code, error.message) : error;
    }
  }

  /** @type {api.Client["shutdown"]} */
  shutdown({ timeout = this.#settings.timeout, signal } = {}) {
    return (this.#shutdown ??= new Promise((resolve, reject) => {
      const stop = whenOver(timeout, signal, (aborted) => {
        const left = this.#caller.size + this.#provider.size;
        const message = `shutdown was cut short with ${left} calls unfinished`;
        if (left > 0) reject(new SoeError(aborted ? "canceled" : "deadline", message, { maybeRan: true }));
        this.close();
      });
      void this.#drain().then(() => {
        stop();
        this.close();
        resolve();
      });
    }));
  }

  close() {
    if (this.#session.status.state === "closed") return;
    this.#takesCalls = false;
    clearInterval(this.#sweeper);
    this.#session.connection?.request(Op.logout).catch(() => {});
    this.#session.stop();
    this.#reset("closed", "the client was closed");
    this.#caller.failWaiting(new SoeError("closed", "the client was closed"));
  }

  /**
   * @param {string} app
   * @param {string} service
   * @param {api.Body} body
   * @param {api.CallOptions} options
   * @param {number} flags
   * @returns {Promise<Uint8Array>}
   */
  #submit(app, service, body, options, flags) {
    return new Promise((resolve, reject) => {
      const { signal } = options;
      const { state, error } = this.#session.status;
      if (!this.#takesCalls) throw new SoeError("closed", "the client was closed");
      if (state === "refused" && error) throw new SoeError(error.code, error.message);
      if (signal?.aborted) throw new SoeError("canceled", "the call was given up", { cause: signal.reason });
      const timeout = checkRange("timeout", options.timeout, 1, maxTimeout) ?? this.#settings.timeout;
      const key = encodeText(options.orderKey ?? "");
      if (key.length > maxKey) throw new SoeError("bad_request", `orderKey has ${key.length} bytes, and the limit is ${maxKey}`);

      const made = callerNow();
      /** @type {Call} */
      const call = {
        app: checkName("app", app),
        service: checkName("service", service),
        instance: checkRange("instance", options.instance, 0, 255) ?? 0,
        flags,
        key,
        headers: encodeHeaders(options.headers),
        payload: copyBody(body),
        made,
        deadline: made + timeout,
        settle: (error, answer) => {
          stop();
          this.#changed();
          if (answer) resolve(answer);
          else reject(error);
        },
      };
      const stop = whenOver(timeout, signal, (aborted) => {
        if (aborted) this.#caller.giveUp(call, "canceled", "the call was given up", { cause: signal?.reason });
        else this.#caller.expire(call);
      });
      this.#caller.add(call);
      this.#changed();
    });
  }

  /** @param {Welcome} welcome */
  #attach(welcome) {
    const { services } = this.#settings;
    this.#services = new Map(welcome.services?.map(({ name, id }) => [id, services.find((service) => service.name === name)]));
    this.#maxPayload = welcome.max_payload;
    if (this.#session.status.session !== 0) this.#resumedAt = performance.now();
    this.#provider.attach(performance.now());
    this.#caller.attach(welcome, callerNow());
  }

  /**
   * @param {string} code
   * @param {string} message
   */
  #reset(code, message) {
    this.#caller.reset(code, message);
    this.#provider.reset(new SoeError("canceled", "the provider's session has ended"));
    this.#names.reset();
  }

  #statusChanged() {
    const status = this.status;
    if (status.state === "refused" && status.error) this.#caller.failWaiting(status.error);
    this.#changed();
    if (status.state === this.#toldState) return;
    this.#toldState = status.state;
    // On a stack of its own, the user's code cannot find the client half way through a change.
    queueMicrotask(() => this.#settings.onStatus?.(status));
  }

  /** @param {Frame} frame */
  #receive(frame) {
    if (frame.service === Op.probe) {
      const header = { service: Op.probe - 1, kind: Kind.response, id: frame.id };
      this.#session.connection?.write(encodeFrame(header, this.#provider.probe(frame.body, performance.now())));
      return;
    }
    const envelope = decodeEnvelope(frame.body);
    if (frame.kind === Kind.request) {
      this.#provider.request(frame, envelope, performance.now());
    } else if (frame.kind === Kind.cancel) {
      this.#provider.cancel(frame, envelope, performance.now());
    } else {
      const call = this.#caller.answer(frame, envelope);
      // The router's own error may mean that the ids are out of date.
      if (call && frame.service < 0) this.#names.forget(call.app);
    }
    this.#changed();
  }

  /**
   * @param {Held} call
   * @param {Envelope} request
   */
  async #run(call, request) {
    const callerName = () => this.#names.caller(call.fromId, call.newSlot);
    const answer = await runHandler(this.#services.get(call.service), call, request, callerName, this.#maxPayload);
    this.#provider.finish(call, answer, performance.now());
    this.#changed();
  }

  /** Sends and starts what can be, once for all the changes of this turn. */
  #changed() {
    if (this.#pumping) return;
    this.#pumping = true;
    queueMicrotask(() => {
      this.#pumping = false;
      this.#provider.pump(performance.now());
      this.#names.pump();
      this.#caller.pump(callerNow());
      for (const watcher of this.#watchers) watcher();
    });
  }

  /**
   * Waits for a condition, or until the client is closed.
   * @param {() => unknown} condition
   * @returns {Promise<void>}
   */
  #until(condition) {
    return new Promise((resolve) => {
      const watcher = () => {
        if (this.#session.status.state !== "closed" && !condition()) return;
        this.#watchers.delete(watcher);
        resolve();
      };
      this.#watchers.add(watcher);
      watcher();
    });
  }

  /** Closes the window, waits for both ends' calls and logs out. A new connection starts that over. */
  async #drain() {
    const session = this.#session;
    const provides = this.#settings.services.length > 0;
    let lostAt = 0;
    const over = () => {
      if (session.status.state === "closed") return true;
      if (session.connection || this.#caller.size > 0) return false;
      return session.status.session === 0 || (this.#provider.size === 0 && performance.now() > lostAt + logoutPatience);
    };
    session.window = 0;
    for (;;) {
      // Handlers may need to call out, so only a pure consumer stops taking calls at once.
      if (!provides) this.#takesCalls = false;
      lostAt = performance.now();
      await this.#until(() => session.connection || over());
      const { connection } = session;
      if (!connection) return;
      /** @param {() => boolean} condition */
      const connectedUntil = async (condition) => {
        await this.#until(() => session.connection !== connection || condition());
        return session.connection === connection;
      };
      try {
        if (provides) await connection.request(Op.window, { window: 0 });
        if (!(await connectedUntil(() => this.#provider.size === 0))) continue;
        this.#takesCalls = false;
        const settled = () => !provides || performance.now() > this.#resumedAt + linger;
        if (!(await connectedUntil(() => this.#caller.size + this.#provider.size === 0 && settled()))) continue;
        await connection.request(Op.logout);
        return;
      } catch {
        // Without a quorum the logout cannot be committed, and the session's grace ends it instead.
        if (session.connection === connection) return;
      }
    }
  }
}
