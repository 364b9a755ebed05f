// Finds a leader through the seeds. A WebSocket client dials nothing else: the addresses in LOGIN_HELLO are not gateways.

import { decodeJSON } from "./bytes.js";
import { decodeError, SoeError } from "./errors.js";
import { Op } from "./frame.js";
import { Link } from "./link.js";
import { backoff, sleep, whenOver } from "./time.js";

/** The head start of each seed over the next. */
const stagger = 150;
/** A node without a leader holds a connection for 5 s. */
const helloTimeout = 8000;

/**
 * @typedef {{version: number, cluster: string, node: string, term: number, nonce: string}} Hello
 * @typedef {{link: Link, hello: Hello}} Found
 */

/**
 * @param {string} seed
 * @param {AbortSignal} signal
 * @param {(error: SoeError) => void} onProblem
 * @returns {Promise<Found>}
 */
function greet(seed, signal, onProblem) {
  return new Promise((resolve, reject) => {
    const link = new Link(seed);
    const stop = whenOver(helloTimeout, signal, () => link.close(new SoeError("unavailable", `${new URL(seed).host} did not answer`)));
    /** @type {SoeError | undefined} */
    let told;
    link.onClose = (reason) => {
      stop();
      reject(told ?? reason);
    };
    link.onFrame = (frame) => {
      if (frame.service === Op.goaway) onProblem((told = decodeError(frame.body)));
      if (frame.service !== Op.hello) return;
      const hello = decodeJSON(frame.body);
      if (typeof hello.term !== "number" || atob(hello.nonce).length !== 32) throw new Error("its greeting lacks a term or nonce");
      stop();
      resolve({ link, hello });
    };
  });
}

/**
 * Tries all seeds until one leads to an acceptable leader.
 * @param {string[]} seeds in order of preference
 * @param {(hello: Hello) => boolean} acceptable
 * @param {AbortSignal} signal
 * @param {(error: SoeError) => void} onProblem
 * @returns {Promise<Found | undefined>} nothing if the signal aborted first
 */
export function search(seeds, acceptable, signal, onProblem) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve(undefined);
    // One per seed, since Node warns of a signal with many listeners.
    const attempts = seeds.map(() => new AbortController());
    /** @param {Found} [found] */
    const finish = (found) => {
      signal.removeEventListener("abort", abandon);
      for (const attempt of attempts) attempt.abort();
      resolve(found);
    };
    const abandon = () => finish();
    signal.addEventListener("abort", abandon);

    seeds.forEach(async (seed, index) => {
      const over = attempts[index].signal;
      await sleep(index * stagger, over);
      for (let failures = 0; !over.aborted; failures++) {
        try {
          const found = await greet(seed, over, onProblem);
          if (!over.aborted && acceptable(found.hello)) return finish(found);
          found.link.close();
        } catch (cause) {
          // A browser throws its own error for a ws:// URL in an HTTPS page.
          if (!over.aborted) onProblem(cause instanceof SoeError ? cause : new SoeError("unavailable", String(cause), { cause }));
        }
        await sleep(backoff(failures), over);
      }
    });
  });
}
