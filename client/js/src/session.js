// Keeps a session connected: finds a leader, logs in or resumes, and starts over when the session ends.

/** @import { Status } from "./api.js" */
/** @import { Settings } from "./config.js" */
/** @import { Welcome } from "./connection.js" */
/** @import { Credentials } from "./credentials.js" */
/** @import { Frame } from "./frame.js" */
/** @import { Key } from "./key.js" */
/** @import { Pacer } from "./pacing.js" */
/** @import { DialResult } from "./search.js" */
import { fromBase64, viewOf } from "./bytes.js";
import { Connection, RebalanceError, SilenceError } from "./connection.js";
import { retryAfter, SoeError } from "./errors.js";
import { Op, writeUint64 } from "./frame.js";
import { newToken, signLogin } from "./key.js";
import { noEndpoints } from "./queries.js";
import { search } from "./search.js";
import { noSteering } from "./steering.js";
import { backoff, sleep } from "./time.js";

const sdk = "js/0.1.0";
/** The delay between logins while the app is refused. */
const refusedRetryDelay = 5000;
/** The user's backend is asked for a key this many times less often than a gateway is dialed. */
const keyRetryFactor = 5;
/** The longest wait that a leader can ask for. */
const maxRetryAfter = 30_000;

/** The codes, of a GOAWAY or a failed login, that another key could mend. */
const keyRefusalCodes = new Set(["bad_credentials", "key_expired", "revoked"]);
/** The codes with which the router shuts a client out. */
export const refusalCodes = new Set([...keyRefusalCodes, "banned", "replaced"]);
/** The codes after which the session is over. */
const sessionEndCodes = new Set([...refusalCodes, "expired", "kicked", "session_expired"]);

/**
 * @typedef {object} Events
 * @property {(welcome: Welcome, features: string[]) => void} attached is called after each login or resume, with the leader's features
 * @property {() => void} resumed is called when the session was resumed while its connection stayed open
 * @property {() => void} detached is called when a logged-in connection ends
 * @property {(reason: SoeError) => void} ended is called when the session is over, after detached
 * @property {(reason: SoeError) => void} shutOut is called when no later login could or should succeed, after ended
 * @property {(frame: Frame) => void} frame
 * @property {(epoch: number) => void} epoch
 * @property {() => void} status is called after each change of Session.status
 */

export class Session {
  /** @type {Status} */
  status = { state: "connecting", leader: "", session: 0, instance: 0 };
  /** @type {Connection | undefined} Set while logged in. */
  connection;
  /** The window that the next login states. */
  window;
  /** When the session was last resumed, by performance.now(). */
  resumedAt = -Infinity;
  /** The id of the cluster that answered the last login. */
  cluster = "";

  #settings;
  #credentials;
  #pacer;
  #events;
  /** In the order in which they are tried. The seed of a lost connection moves to the end. */
  #seeds;
  /** Names this session when it is resumed. */
  #token = newToken();
  /** @type {Map<string, number>} The highest term seen of each cluster. */
  #highestTerms = new Map();
  #stop = new AbortController();

  /**
   * @param {Settings} settings
   * @param {Credentials} credentials
   * @param {Pacer} pacer
   * @param {Events} events
   */
  constructor(settings, credentials, pacer, events) {
    this.#settings = settings;
    this.#credentials = credentials;
    this.#pacer = pacer;
    this.#events = events;
    this.window = settings.window;
    // Clients that share a list start at different places in it, and so spread over the gateways.
    const first = Math.floor(Math.random() * settings.seeds.length);
    this.#seeds = [...settings.seeds.slice(first), ...settings.seeds.slice(0, first)];
  }

  /** Connects, and reconnects after each loss, until stop is called. */
  async run() {
    const signal = this.#stop.signal;
    void this.#credentials.keepRenewed({
      connected: () => this.connection !== undefined,
      renew: (key) => this.#renew(key),
      report: (keyError) => this.#updateStatus({ keyError }),
    }, signal);
    /** @type {DialResult | undefined} */
    let leader;
    for (let failures = 0; ; ) {
      await this.#replaceRefusedKey(signal);
      leader ??= await this.#search(() => true, signal);
      if (!leader) return;
      const { transport } = leader;
      const started = performance.now();
      leader = await this.#serve(leader);
      this.#seeds = [...this.#seeds.filter((seed) => seed !== transport.url), transport.url];
      if (leader) continue;
      failures = performance.now() - started > 1000 ? 0 : failures + 1;
      await this.#pause(failures, signal);
    }
  }

  /**
   * Waits before the next search, when so many connections in a row have ended early.
   * @param {number} failures
   * @param {AbortSignal} signal
   */
  async #pause(failures, signal) {
    const { state, error } = this.status;
    const asked = Math.min(retryAfter(error), maxRetryAfter);
    // A leader gives the same time to all who exceed its longest wait, so they add up to half of it.
    if (asked > 0) return sleep(asked * (1 + Math.random() / 2), signal);
    if (state === "refused") return sleep(refusedRetryDelay * (0.5 + Math.random() / 2), signal);
    // Outside a crowd the first retry uses no timer, because a hidden tab would delay it.
    await sleep(failures < 2 ? 0 : backoff(failures - 2), signal);
    // Clients notice a silence at different moments already, and it has used up much of their grace. A node that
    // evens out its load sends only a few away at a time.
    if (!(error instanceof SilenceError || error instanceof RebalanceError)) await this.#pacer.jitter(signal);
  }

  /** @param {SoeError} [error] why the client is closed, if its user did not ask for that */
  stop(error) {
    this.#stop.abort();
    this.#updateStatus({ state: "closed", error });
  }

  /**
   * Asks for a key until one comes, if the router has refused the last.
   * @param {AbortSignal} signal
   */
  async #replaceRefusedKey(signal) {
    for (let failures = 0; this.#credentials.refused && !signal.aborted; failures++) {
      try {
        await this.#credentials.replace(signal);
        this.#updateStatus({ keyError: undefined });
      } catch (error) {
        this.#updateStatus({ keyError: /** @type {SoeError} */ (error) });
        await sleep(keyRetryFactor * backoff(failures), signal);
      }
    }
  }

  /**
   * Gives the session a new key.
   * @param {Key} key
   */
  async #renew(key) {
    const nonce = new Uint8Array(8);
    writeUint64(viewOf(nonce), 0, this.status.session);
    const { connection } = this;
    const signature = await signLogin(key, this.#credentials.address, nonce);
    if (!connection || connection !== this.connection) throw new SoeError("unavailable", "the connection ended before the key was renewed");
    await connection.request(Op.renew, { certificate: key.certificate, signature });
  }

  /**
   * Looks for a leader that is wanted. A client never goes back to a lower term of the same cluster (failover rule 1).
   * @param {(hello: DialResult["hello"]) => boolean} wanted
   * @param {AbortSignal} signal
   */
  #search(wanted, signal) {
    const accept = (/** @type {DialResult["hello"]} */ hello) => {
      if (hello.term < (this.#highestTerms.get(hello.cluster) ?? 0)) return false;
      this.#highestTerms.set(hello.cluster, hello.term);
      return wanted(hello);
    };
    return search(this.#seeds, accept, this.#pacer, signal, (error) => {
      if (this.status.state === "connecting") this.#updateStatus({ error });
    });
  }

  /**
   * Logs in on a transport and serves it until it closes.
   * @param {DialResult} leader
   * @returns {Promise<DialResult | undefined>} a newer leader, if that is why the transport was closed
   */
  async #serve({ transport, hello }) {
    const signal = this.#stop.signal;
    const { key, address, endpoint } = this.#credentials;
    const features = hello.features ?? [];
    const { labels, standby, slowStart } = this.#settings;
    const lacksEndpoints = endpoint && !features.includes("endpoints");
    if (lacksEndpoints || ((labels || standby || slowStart) && !features.includes("steering"))) {
      transport.close();
      this.#connectionLost(new SoeError("unsupported", lacksEndpoints ? noEndpoints : noSteering));
      return undefined;
    }
    const signature = await signLogin(key, address, fromBase64(hello.nonce));
    if (signal.aborted) transport.close();
    if (transport.closed) return undefined;

    return new Promise((resolve) => {
      /** @type {AbortController | undefined} */
      let backgroundSearch;
      /** @type {DialResult | undefined} */
      let newLeader;
      let { term } = hello;
      const isNewer = (/** @type {DialResult["hello"]} */ other) => other.cluster === hello.cluster && other.term > term;
      const close = () => transport.close();
      signal.addEventListener("abort", close);

      const connection = new Connection(transport, this.#loginRequest(key, signature), this.#pacer, {
        frame: this.#events.frame,
        epoch: this.#events.epoch,
        welcome: (welcome) => {
          this.connection = connection;
          this.cluster = hello.cluster;
          this.#credentials.untried = false;
          if (this.status.session !== 0) this.resumedAt = performance.now();
          this.#events.attached(welcome, features);
          this.#updateStatus({ state: "connected", leader: hello.node, session: welcome.session, instance: welcome.sn ?? 0, error: undefined });
        },
        leaderChanged: (change) => {
          term = change.term;
          this.#highestTerms.set(hello.cluster, Math.max(term, this.#highestTerms.get(hello.cluster) ?? 0));
          this.resumedAt = performance.now();
          this.#events.epoch(change.epoch);
          this.#events.resumed();
          this.#updateStatus({ leader: change.node });
        },
        keyRotated: (notice) => this.#credentials.noteRotation(notice),
        suspect: (suspected) => {
          if (!suspected) {
            backgroundSearch?.abort();
            backgroundSearch = undefined;
          } else if (!backgroundSearch) {
            backgroundSearch = new AbortController();
            const { signal } = backgroundSearch;
            const found = this.#pacer.jitter(signal).then(() => this.#search(isNewer, signal));
            void found.then((leader) => {
              if (!leader || transport.closed || !isNewer(leader.hello)) return leader?.transport.close();
              // A client takes frames from one connection at a time, so this one is closed
              // before the next one logs in (failover rule 1).
              newLeader = leader;
              transport.close(new SoeError("moved", `${leader.hello.node} is the leader now`));
            });
          }
        },
        closed: (reason) => {
          signal.removeEventListener("abort", close);
          backgroundSearch?.abort();
          this.#connectionLost(reason);
          resolve(newLeader);
        },
      });
    });
  }

  /**
   * Returns the body of LOGIN_REQ.
   * @param {Key} key
   * @param {string} signature
   */
  #loginRequest({ certificate }, signature) {
    const { services, instance, name, heartbeat, grace, several, callOnly, labels, standby, slowStart } = this.#settings;
    const { app, endpoint } = this.#credentials;
    return {
      version: 1,
      app,
      ...(endpoint && { endpoint, certificate, several, call_only: callOnly }),
      signature,
      token: this.#token,
      resume: this.status.session !== 0,
      services: services.map(({ name, idempotent }) => ({ name, idempotent })),
      window: this.window,
      sn: instance,
      labels,
      standby,
      slow_start_ms: slowStart,
      name,
      sdk,
      features: ["receipts", "pacing", "streams", "endpoints", "trunks"],
      heartbeat_ms: heartbeat,
      grace_ms: grace,
    };
  }

  /**
   * Handles the end of a connection. Its reason says whether the session has ended too.
   * @param {SoeError} error
   */
  #connectionLost(error) {
    // A key that has worked before must have been revoked since.
    if (error.code === "bad_credentials" && this.status.leader) error = new SoeError("revoked", error.message);
    const credentials = this.#credentials;
    const wasLoggedIn = this.connection !== undefined;
    if (wasLoggedIn) {
      this.connection = undefined;
      this.#events.detached();
    }
    credentials.refused = credentials.renewable && keyRefusalCodes.has(error.code);
    // A login that is refused for its key says nothing about the session, so the next key must try to resume it. The
    // session may have a newer key than this client knows. Or a newer login may have the name by now, which a new session
    // would replace.
    const mayResume = credentials.refused && !wasLoggedIn;
    if (!sessionEndCodes.has(error.code) || mayResume) {
      this.#updateStatus({ state: mayResume && credentials.untried ? "refused" : "connecting", error });
      return;
    }
    this.#token = newToken();
    this.#events.ended(error);
    if (error.code === "replaced" || (error.code === "key_expired" && !credentials.renewable)) {
      this.status = { ...this.status, session: 0 };
      this.#events.shutOut(error);
      return;
    }
    // Calls wait if a new key is to come.
    const refused = refusalCodes.has(error.code) && !credentials.refused;
    this.#updateStatus({ state: refused ? "refused" : "connecting", session: 0, instance: 0, error });
  }

  /**
   * Changes the status. Once stop has been called, it can only become "closed".
   * @param {Partial<Status>} change
   */
  #updateStatus(change) {
    if (this.status.state === "closed" || (this.#stop.signal.aborted && change.state !== "closed")) return;
    this.status = { ...this.status, ...change };
    this.#events.status();
  }
}
