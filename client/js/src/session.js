// Keeps a session connected: finds a leader, logs in or resumes, and starts over when the session ends.

/** @import { Status } from "./api.js" */
/** @import { Settings } from "./config.js" */
/** @import { Welcome } from "./connection.js" */
/** @import { Frame } from "./frame.js" */
/** @import { Found } from "./search.js" */
import { Connection } from "./connection.js";
import { SoeError } from "./errors.js";
import { newToken, signLogin } from "./key.js";
import { search } from "./search.js";
import { backoff, sleep } from "./time.js";

const sdk = "js/0.1.0";
const refusedPause = 5000;

/** The codes, of a GOAWAY or a failed login, after which calls fail at once. */
const refusals = new Set(["bad_credentials", "banned", "revoked"]);
/** Those after which the session is over. */
const endings = new Set([...refusals, "expired", "kicked", "session_expired"]);

/**
 * @typedef {object} Events
 * @property {(welcome: Welcome) => void} attached
 * @property {() => void} detached
 * @property {(reason: SoeError) => void} ended comes after detached
 * @property {(frame: Frame) => void} frame
 * @property {(epoch: number) => void} epoch
 * @property {() => void} status
 */

export class Session {
  /** @type {Status} */
  status = { state: "connecting", leader: "", session: 0, instance: 0 };
  /** @type {Connection | undefined} Set while logged in. */
  connection;
  /** The window that the next login states. */
  window;

  #settings;
  #key;
  #events;
  #seeds;
  #token = newToken();
  /** @type {Map<string, number>} The highest term seen of each cluster. */
  #terms = new Map();
  #stop = new AbortController();

  /**
   * @param {Settings} settings
   * @param {CryptoKey} key
   * @param {Events} events
   */
  constructor(settings, key, events) {
    this.#settings = settings;
    this.#key = key;
    this.#events = events;
    this.window = settings.window;
    // Clients that share a list start at different places in it, and so spread over the gateways.
    const first = Math.floor(Math.random() * settings.seeds.length);
    this.#seeds = [...settings.seeds.slice(first), ...settings.seeds.slice(0, first)];
  }

  /** Runs until stop. */
  async run() {
    const signal = this.#stop.signal;
    /** @type {Found | undefined} */
    let found;
    for (let failures = 0; ; ) {
      found ??= await this.#search(() => true, signal);
      if (!found) return;
      const { link } = found;
      const started = performance.now();
      found = await this.#serve(found);
      this.#seeds = [...this.#seeds.filter((seed) => seed !== link.url), link.url];
      if (found) continue;
      // The first try needs no timer, which a hidden tab would hold back.
      failures = performance.now() - started > 1000 ? 0 : failures + 1;
      await sleep(this.status.state === "refused" ? refusedPause : failures < 2 ? 0 : backoff(failures - 2), signal);
    }
  }

  stop() {
    this.#stop.abort();
    this.#update({ state: "closed", error: undefined });
  }

  /**
   * @param {(hello: Found["hello"]) => boolean} wanted
   * @param {AbortSignal} signal
   */
  #search(wanted, signal) {
    const acceptable = (/** @type {Found["hello"]} */ hello) => {
      if (hello.term < (this.#terms.get(hello.cluster) ?? 0)) return false;
      this.#terms.set(hello.cluster, hello.term);
      return wanted(hello);
    };
    return search(this.#seeds, acceptable, signal, (error) => {
      if (this.status.state === "connecting") this.status = { ...this.status, error };
    });
  }

  /**
   * Logs in on a link and serves it until it closes.
   * @param {Found} found
   * @returns {Promise<Found | undefined>} the newer leader for which it was left, if any
   */
  async #serve({ link, hello }) {
    const signal = this.#stop.signal;
    const signature = await signLogin(this.#key, this.#settings.app, hello.nonce);
    if (signal.aborted) link.close();
    if (link.closed) return undefined;

    return new Promise((resolve) => {
      /** @type {AbortController | undefined} */
      let looking;
      /** @type {Found | undefined} */
      let successor;
      const close = () => link.close();
      signal.addEventListener("abort", close);

      const connection = new Connection(link, this.#login(signature), {
        frame: this.#events.frame,
        epoch: this.#events.epoch,
        welcome: (welcome) => {
          this.connection = connection;
          this.#events.attached(welcome);
          this.#update({ state: "connected", leader: hello.node, session: welcome.session, instance: welcome.sn ?? 0, error: undefined });
        },
        doubt: (doubt) => {
          if (!doubt) {
            looking?.abort();
            looking = undefined;
          } else if (!looking) {
            looking = new AbortController();
            void this.#search(({ cluster, term }) => cluster === hello.cluster && term > hello.term, looking.signal).then((found) => {
              if (!found || link.closed) return found?.link.close();
              // This link delivers its last frame before the next one logs in.
              successor = found;
              link.close(new SoeError("moved", `${found.hello.node} is the leader now`));
            });
          }
        },
        closed: (reason) => {
          signal.removeEventListener("abort", close);
          looking?.abort();
          this.#lost(reason);
          resolve(successor);
        },
      });
    });
  }

  /** @param {string} signature */
  #login(signature) {
    const { app, services, instance, name, heartbeat, grace } = this.#settings;
    return {
      version: 1,
      app,
      signature,
      token: this.#token,
      resume: this.status.session !== 0,
      services: services.map(({ name, idempotent }) => ({ name, idempotent })),
      window: this.window,
      sn: instance,
      name,
      sdk,
      heartbeat_ms: heartbeat,
      grace_ms: grace,
    };
  }

  /** @param {SoeError} error */
  #lost(error) {
    if (error.code === "bad_credentials" && this.status.leader) error = new SoeError("revoked", error.message); // the key has worked before
    if (this.connection) {
      this.connection = undefined;
      this.#events.detached();
    }
    if (!endings.has(error.code)) {
      this.#update({ state: "connecting", error });
      return;
    }
    this.#token = newToken();
    this.#events.ended(error);
    this.#update({ state: refusals.has(error.code) ? "refused" : "connecting", session: 0, instance: 0, error });
  }

  /** @param {Partial<Status>} change */
  #update(change) {
    if (this.status.state === "closed" || (this.#stop.signal.aborted && change.state !== "closed")) return;
    this.status = { ...this.status, ...change };
    this.#events.status();
  }
}
