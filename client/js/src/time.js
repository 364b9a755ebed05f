// Clocks and waits.

let slept = 0;
let offset = Date.now() - performance.now();

/**
 * The caller's clock. performance.now() may stand still while the machine sleeps, and a call that outlived
 * its deadline that way could be resent to a provider that has forgotten it. So sleep is added.
 * Providers use performance.now() itself: for them, remembering too long is the safe side.
 */
export function callerNow() {
  const now = performance.now();
  const jump = Date.now() - now - offset;
  offset += jump;
  if (jump > 1000) slept += jump;
  return now + slept;
}

/**
 * Waits, or less if the signal aborts.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function sleep(ms, signal) {
  if (ms <= 0 || signal.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal.addEventListener("abort", wake);
  });
}

/**
 * The pause after some failures in a row, with jitter so that clients do not return all at once.
 * @param {number} failures
 */
export const backoff = (failures) => Math.min(2000, 50 * 2 ** failures) * (0.5 + Math.random() / 2);

/**
 * Calls back once, at a timeout or when the signal aborts.
 * @param {number} ms
 * @param {AbortSignal | undefined} signal
 * @param {(aborted: boolean) => void} callback
 * @returns {() => void} stops the watch
 */
export function whenOver(ms, signal, callback) {
  const stop = () => {
    clearTimeout(timer);
    signal?.removeEventListener("abort", fire);
  };
  const fire = () => {
    stop();
    callback(signal?.aborted ?? false);
  };
  const timer = setTimeout(fire, signal?.aborted ? 0 : ms);
  signal?.addEventListener("abort", fire);
  return stop;
}
