// Finds a leader through the seeds. A WebSocket client dials nothing else, because the addresses in LOGIN_HELLO are not
// gateways.

/** @import { Pacer } from "./pacing.js" */
import { decodeJSON } from "./bytes.js";
import { decodeError, SoeError } from "./errors.js";
import { Op } from "./frame.js";
import { Transport } from "./transport.js";
import { backoff, sleep, onTimeoutOrAbort } from "./time.js";

/** The least for which the first dial of one seed holds back that of the next, unless it fails. */
const minStagger = 150;
/** This is longer than the 5 s for which a node without a leader holds a connection. */
const helloTimeout = 8000;

/**
 * @typedef {{version: number, cluster: string, node: string, term: number, nonce: string, features?: string[]}} Hello the body of LOGIN_HELLO
 * @typedef {{transport: Transport, hello: Hello}} DialResult a connection to a leader, before the login
 */

/**
 * Connects to a seed and waits for the leader's LOGIN_HELLO.
 * @param {string} seed
 * @param {AbortSignal} signal
 * @param {(error: SoeError) => void} onError
 * @returns {Promise<DialResult>}
 */
function dial(seed, signal, onError) {
  return new Promise((resolve, reject) => {
    const transport = new Transport(seed);
    const stop = onTimeoutOrAbort(helloTimeout, signal, () => transport.close(new SoeError("unavailable", `${new URL(seed).host} did not answer`)));
    /** @type {SoeError | undefined} */
    let goAway;
    transport.onClose = (reason) => {
      stop();
      reject(goAway ?? reason);
    };
    transport.onFrame = (frame) => {
      if (frame.service === Op.goaway) {
        goAway = decodeError(frame.body);
        onError(goAway);
      }
      if (frame.service !== Op.hello) return;
      const hello = decodeJSON(frame.body);
      if (typeof hello.term !== "number" || atob(hello.nonce).length !== 32) throw new Error("its greeting lacks a term or nonce");
      stop();
      resolve({ transport, hello });
    };
  });
}

/**
 * Tries all seeds until one leads to an acceptable leader.
 * @param {string[]} seeds in order of preference
 * @param {(hello: Hello) => boolean} accept is given each greeting, and says whether to use that leader
 * @param {Pacer} pacer
 * @param {AbortSignal} signal
 * @param {(error: SoeError) => void} onError
 * @returns {Promise<DialResult | undefined>} undefined if the signal aborted first
 */
export function search(seeds, accept, pacer, signal, onError) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve(undefined);
    // Each seed has its own controller, because Node warns about a signal with many listeners.
    const attempts = seeds.map(() => new AbortController());
    /** @param {DialResult} [result] */
    const finish = (result) => {
      signal.removeEventListener("abort", onAbort);
      for (const attempt of attempts) attempt.abort();
      resolve(result);
    };
    const onAbort = () => finish();
    signal.addEventListener("abort", onAbort);

    /**
     * Dials one seed again and again, and starts the next in its turn.
     * @param {number} index
     */
    const keepDialing = async (index) => {
      const attemptSignal = attempts[index].signal;
      const failed = new AbortController();
      // In a crowd a seed is most likely slow because the leader is busy, and a second connection would add to that.
      void sleep(Math.max(minStagger, 1.5 * pacer.spread), attemptSignal, failed.signal).then(() => {
        if (!attemptSignal.aborted && index + 1 < seeds.length) void keepDialing(index + 1);
      });
      for (let failures = 0; !attemptSignal.aborted; failures++) {
        try {
          const result = await dial(seeds[index], attemptSignal, onError);
          if (!attemptSignal.aborted && accept(result.hello)) return finish(result);
          result.transport.close();
        } catch (cause) {
          // A browser throws its own error for a ws:// URL in an HTTPS page.
          if (!attemptSignal.aborted) onError(cause instanceof SoeError ? cause : new SoeError("unavailable", String(cause), { cause }));
        }
        failed.abort();
        await sleep(backoff(failures) + Math.random() * pacer.spread, attemptSignal);
      }
    };
    void keepDialing(0);
  });
}
