// The control requests that users' code waits for. They change nothing, so each is sent again after a failover.

/** @import { Connection } from "./connection.js" */
import { SoeError } from "./errors.js";
import { Op } from "./frame.js";
import { onTimeoutOrAbort } from "./time.js";

/** The router allows a connection 16 control requests at once, of which routes.js takes 8. */
const maxInFlight = 4;
const retryDelay = 100;

/** Why calls and queries about endpoints fail at a leader that lacks the feature. */
export const noEndpoints = "the leader runs a release that has no endpoints: upgrade the cluster";

/**
 * @typedef {object} Query
 * @property {number} op
 * @property {object} body
 * @property {(error: SoeError | undefined, answer?: unknown) => void} settle only its first call counts
 */

/** @param {Query} query */
const needsEndpoints = ({ op, body }) => op === Op.presence || op === Op.watch || ("name" in body && String(body.name).includes("@"));

export class Queries {
  /** @type {Set<Query>} Every query that is not settled. */
  #all = new Set();
  /** @type {Set<Query>} Those that wait to be sent, oldest first. */
  #waiting = new Set();
  #inFlight = 0;
  #changed;

  /** @param {() => void} changed asks for a call of send */
  constructor(changed) {
    this.#changed = changed;
  }

  /**
   * Resolves with the answer to a request.
   * @param {number} op
   * @param {object} body
   * @param {{timeout: number, signal?: AbortSignal}} bounds
   * @returns {Promise<any>}
   */
  ask(op, body, { timeout, signal }) {
    return new Promise((resolve, reject) => {
      /** @type {Query} */
      const query = {
        op,
        body,
        settle: (error, answer) => {
          stop();
          this.#all.delete(query);
          this.#waiting.delete(query);
          if (error) reject(error);
          else resolve(answer);
        },
      };
      const giveUp = () => query.settle(new SoeError("canceled", "the request was given up", { cause: signal?.reason }));
      const stop = onTimeoutOrAbort(timeout, signal, (aborted) => (aborted ? giveUp() : query.settle(new SoeError("deadline", `no leader answered in ${timeout} ms`))));
      if (signal?.aborted) return giveUp();
      this.#all.add(query);
      this.#waiting.add(query);
      this.#changed();
    });
  }

  /**
   * Sends the waiting queries for which there is room.
   * @param {Connection} connection
   * @param {boolean} endpoints whether the leader knows endpoints
   */
  send(connection, endpoints) {
    for (const query of this.#waiting) {
      if (this.#inFlight >= maxInFlight) return;
      this.#waiting.delete(query);
      if (endpoints || !needsEndpoints(query)) void this.#exchange(connection, query);
      else query.settle(new SoeError("unsupported", noEndpoints));
    }
  }

  /**
   * Fails every query.
   * @param {SoeError} error
   */
  failAll({ code, message }) {
    for (const query of this.#all) query.settle(new SoeError(code, message));
  }

  /**
   * Sends a query once, and settles it or queues it again.
   * @param {Connection} connection
   * @param {Query} query
   */
  async #exchange(connection, query) {
    // A watch waits for long, and the router counts those apart.
    const places = query.op === Op.watch ? 0 : 1;
    this.#inFlight += places;
    try {
      query.settle(undefined, await connection.request(query.op, query.body));
    } catch (thrown) {
      const error = /** @type {SoeError} */ (thrown);
      if (error.code === "unavailable" || error.code === "overloaded") setTimeout(() => this.#retry(query), retryDelay);
      else query.settle(error);
    }
    this.#inFlight -= places;
    this.#changed();
  }

  /** @param {Query} query */
  #retry(query) {
    if (this.#all.has(query)) this.#waiting.add(query);
    this.#changed();
  }
}
