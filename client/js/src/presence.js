// Lists, looks up and watches an app's endpoints.

/** @import * as api from "./api.js" */
import { checkRange } from "./config.js";
import { badRequest, SoeError } from "./errors.js";
import { Op } from "./frame.js";
import { checkEndpoint, checkName, parseAddress } from "./names.js";
import { sleep } from "./time.js";

const maxPageSize = 5000;
/** How long the router holds a WATCH that has no change to report. */
const watchWait = 30_000;
/** The router holds 16 WATCHes of an endpoint at once. Watches beyond this many ask again after each pollInterval instead. */
const maxHeldWatches = 8;
const pollInterval = 500;

/**
 * @typedef {(op: number, body: object, options: api.QueryOptions) => Promise<any>} Ask sends a control request
 * @typedef {{name: string, online: boolean, since?: string, revision?: number}} WirePresence
 */

/**
 * @param {WirePresence} presence
 * @returns {api.Presence}
 */
const decodePresence = ({ name, online, since, revision = 0 }) => ({ name, online, since: since ? new Date(since) : undefined, revision });

export class PresenceReader {
  #ask;
  #cluster;
  /** @type {Set<{until: number}>} The WATCHes that the router may hold. It also holds one that was given up, until its time is over. */
  #held = new Set();

  /**
   * @param {Ask} ask
   * @param {() => string} cluster returns the id of the cluster that answered the last login
   */
  constructor(ask, cluster) {
    this.#ask = ask;
    this.#cluster = cluster;
  }

  /** @type {api.Client["presence"]} */
  async lookUp(address, options = {}) {
    const { endpoint, app } = parseAddress(address);
    if (!endpoint) throw badRequest(`${address} is the name of an app, and an endpoint's address is NAME@APP`);
    const { endpoints } = await this.#ask(Op.presence, { app, names: [endpoint] }, options);
    return decodePresence(endpoints[0]);
  }

  /** @type {api.Client["listEndpoints"]} */
  async list(app, options = {}) {
    const { after, prefix, onlineOnly, limit } = options;
    const query = {
      app: checkName("app", app),
      after: after && checkEndpoint(after),
      prefix: prefix && checkEndpoint(prefix),
      online_only: Boolean(onlineOnly),
      limit: checkRange("limit", limit, 1, maxPageSize),
    };
    const page = await this.#ask(Op.presence, query, options);
    return { endpoints: (page.endpoints ?? []).map(decodePresence), revision: page.revision, after: page.after };
  }

  /** @type {api.Client["watchEndpoints"]} */
  async *watch(app, after, { signal } = {}) {
    checkName("app", app);
    if (!Number.isSafeInteger(after) || after < 0) throw badRequest(`the revision is ${after}: give that of a page from listEndpoints, or of the last change seen`);
    const cluster = this.#cluster();
    for (;;) {
      const changes = await this.#changesAfter(app, after, signal);
      // The revisions of a cluster that was restored from a backup count other changes.
      if (this.#cluster() !== cluster) throw new SoeError("revision_gone", "the cluster was replaced; list the endpoints again");
      for (const change of changes) {
        const presence = decodePresence(change);
        after = presence.revision;
        if (signal?.aborted) break;
        yield presence;
      }
    }
  }

  /**
   * Waits for the changes that follow a revision. It may give none.
   * @param {string} app
   * @param {number} after
   * @param {AbortSignal | undefined} signal
   * @returns {Promise<WirePresence[]>}
   */
  async #changesAfter(app, after, signal) {
    for (const watch of this.#held) if (watch.until < performance.now()) this.#held.delete(watch);
    const wait = this.#held.size < maxHeldWatches ? watchWait : 0;
    const watch = { until: performance.now() + wait };
    if (wait) this.#held.add(watch);
    try {
      const { changes } = await this.#ask(Op.watch, { app, after, wait_ms: wait }, { timeout: 2 * watchWait, signal });
      this.#held.delete(watch);
      if (!wait && !changes?.length) await sleep(pollInterval, ...(signal ? [signal] : []));
      return changes ?? [];
    } catch (error) {
      // A watch has no deadline, so it outlasts any time without a leader.
      if (error instanceof SoeError && error.code === "deadline") return [];
      throw error;
    }
  }

  /**
   * Returns the error of a call to an endpoint whose service had no id, which means that no client had logged in with it.
   * @param {{endpoint: string, app: string, service: string}} call
   * @param {api.QueryOptions} options
   */
  async explainUnknownService({ endpoint, app, service }, options) {
    const address = `${endpoint}@${app}`;
    try {
      if ((await this.lookUp(address, options)).online) {
        // It may have come online, with the service, only since the call failed.
        const { apps } = await this.#ask(Op.reload, { check: [`${app}/${service}`], apps: [app], reports_unsent: true }, options);
        const known = apps[0].services.some((/** @type {{name: string}} */ { name }) => name === service);
        if (!known) return new SoeError("no_service", `${address} does not provide ${service}`);
      }
    } catch {
      // An endpoint's key may not allow the look-up.
    }
    return new SoeError("offline", `${address} is not online with the service ${service}`);
  }
}
