// Clocks and waits.

/** How long the machine has been suspended in all, in milliseconds. */
let suspended = 0;
/** The wall clock minus the monotonic clock, at the last reading. */
let offset = Date.now() - performance.now();

/**
 * Returns the time for a caller's deadlines. performance.now() may stand still while the machine is suspended. A call
 * could then outlive its deadline and be resent to a provider that has forgotten it, so this clock adds the time of
 * suspension. Providers use performance.now() itself, since remembering a call for too long is safe.
 */
export function callerNow() {
  const now = performance.now();
  const jump = Date.now() - now - offset;
  offset += jump;
  if (jump > 1000) suspended += jump;
  return now + suspended;
}

/**
 * Waits for ms milliseconds, or until one of the signals aborts.
 * @param {number} ms
 * @param {AbortSignal[]} signals
 * @returns {Promise<void>}
 */
export function sleep(ms, ...signals) {
  if (ms <= 0 || signals.some((signal) => signal.aborted)) return Promise.resolve();
  return new Promise((resolve) => {
    const finish = () => {
      clearTimeout(timer);
      for (const signal of signals) signal.removeEventListener("abort", finish);
      resolve();
    };
    const timer = setTimeout(finish, ms);
    for (const signal of signals) signal.addEventListener("abort", finish);
  });
}

/**
 * Returns the delay after some failures in a row. It has jitter, so that clients do not all return at once.
 * @param {number} failures
 */
export const backoff = (failures) => Math.min(2000, 50 * 2 ** failures) * (0.5 + Math.random() / 2);

/**
 * Calls back once, after ms milliseconds or when the signal aborts.
 * @param {number} ms
 * @param {AbortSignal | undefined} signal
 * @param {(aborted: boolean) => void} callback
 * @returns {() => void} cancels the callback
 */
export function onTimeoutOrAbort(ms, signal, callback) {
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
