// The key that a client logs in with, and its renewal from the user's callback.

/** @import { Settings } from "./config.js" */
/** @import { Key } from "./key.js" */
import { badRequest, describe, retryAfter, SoeError } from "./errors.js";
import { importKey, isSignedBy } from "./key.js";
import { addressOf, parseAddress } from "./names.js";
import { onTimeoutOrAbort, sleep } from "./time.js";

/** A timer stands still while the machine sleeps, so the time of a renewal is compared with the clock this often. */
const clockCheckInterval = 30_000;
/** These bound the wait before a renewal, and between its attempts. */
const minRenewalDelay = 250;
const maxRetryDelay = 60_000;

export class Credentials {
  /** @type {Key} The key of the next login. */
  key;
  /** Whether the router has refused the key, which must then be replaced before the next login. */
  refused = false;
  /** Whether the key has come from the callback and has yet to log in. If it is refused, another is no likelier to work. */
  untried;
  /** The app that the client logs in as, and its name there, or "". */
  app;
  endpoint;

  #settings;
  /** When the key should be renewed, in Unix milliseconds. */
  #renewAt = Infinity;
  /** Interrupts the wait for #renewAt when that changes. */
  #rescheduled = new AbortController();
  /** @type {{appKey: string, at: number} | undefined} The app's previous key, and when the keys that it has signed stop working. */
  #rotation;

  /**
   * Reads the configured key, or else gets the first from the callback.
   * @param {Settings} settings
   * @param {AbortSignal} [signal]
   */
  static async load(settings, signal) {
    const key = settings.key ? await importKey(settings.key) : await askForKey(settings, signal);
    return new Credentials(settings, key);
  }

  /**
   * @param {Settings} settings
   * @param {Key} key
   */
  constructor(settings, key) {
    const address = settings.app ?? key.address;
    if (!address) throw badRequest(`app is missing, and ${settings.key ? "only an endpoint's key names one" : "what renewKey returned is not an endpoint's key"}`);
    ({ app: this.app, endpoint: this.endpoint } = parseAddress(address));
    if (!this.endpoint && (settings.several || settings.callOnly)) throw badRequest("several and callOnly are for an endpoint: give app as NAME@APP");
    this.#settings = settings;
    this.key = this.#check(key);
    this.untried = !settings.key;
    this.#scheduleRenewal();
  }

  /** The app's name, or NAME@APP. */
  get address() {
    return addressOf(this);
  }

  get renewable() {
    return this.#settings.renewKey !== undefined;
  }

  /**
   * Replaces a refused key with one from the callback, or throws.
   * @param {AbortSignal} signal
   */
  async replace(signal) {
    this.key = this.#check(await askForKey(this.#settings, signal));
    this.refused = false;
    this.untried = true;
    this.#scheduleRenewal();
  }

  /**
   * Renews the key before it expires, until the signal aborts. A new key is used for logins only once the router has
   * accepted it, so a bad one costs no session.
   * @param {{connected: () => boolean, renew: (key: Key) => Promise<unknown>, report: (error?: SoeError) => void}} session
   * @param {AbortSignal} signal
   */
  async keepRenewed({ connected, renew, report }, signal) {
    for (let failures = 0; this.renewable && !signal.aborted; ) {
      const wait = Math.max(this.#renewAt - Date.now(), connected() ? 0 : minRenewalDelay);
      if (wait > 0) {
        await sleep(Math.min(wait, clockCheckInterval), signal, this.#rescheduled.signal);
        continue;
      }
      const old = this.key;
      try {
        const key = this.#check(await askForKey(this.#settings, signal));
        if (!key.certificate) throw new SoeError("bad_credentials", "renewKey gave an app's key in place of an endpoint's");
        if (key.certificate === old.certificate) throw new SoeError("bad_credentials", "renewKey gave the key that is in use");
        // The old key may have been refused and replaced meanwhile.
        if (this.key !== old) continue;
        await renew(key);
        this.key = key;
        failures = 0;
        this.#scheduleRenewal();
        report();
      } catch (thrown) {
        if (this.key !== old) continue;
        const error = /** @type {SoeError} */ (thrown);
        const delay = Math.min(minRenewalDelay * 2 ** failures++, maxRetryDelay) * (1 + Math.random() / 2);
        this.#renewAt = Date.now() + Math.max(delay, retryAfter(error));
        report(error);
      }
    }
  }

  /**
   * Takes the router's notice that the app's key has been rotated.
   * @param {{app_key: string, within_ms: number}} notice
   */
  noteRotation({ app_key, within_ms }) {
    this.#rotation = { appKey: app_key, at: Date.now() + within_ms };
    void this.#renewBeforeRotation();
  }

  /** Plans the renewal of a new key. */
  #scheduleRenewal() {
    this.#reschedule(renewalTime(this.key.expires ?? Infinity));
    void this.#renewBeforeRotation();
  }

  /** Brings the renewal forward if the key ends with the app's previous one. */
  async #renewBeforeRotation() {
    const [key, rotation] = [this.key, this.#rotation];
    if (!rotation) return;
    const ends = await isSignedBy(key, rotation.appKey).catch(() => false);
    if (ends && key === this.key) this.#reschedule(Math.min(this.#renewAt, renewalTime(rotation.at)));
  }

  /** @param {number} time */
  #reschedule(time) {
    this.#renewAt = time;
    this.#rescheduled.abort();
    this.#rescheduled = new AbortController();
  }

  /**
   * Returns the key, or throws if it is another endpoint's.
   * @param {Key} key
   */
  #check(key) {
    if (key.address !== undefined && key.address !== this.address) throw new SoeError("bad_credentials", `the key is for ${key.address}, and not for ${this.address}`);
    return key;
  }
}

/**
 * Returns when about a third of a key's remaining life is left. It varies, so that keys which end together are not all renewed at once.
 * @param {number} end in Unix milliseconds
 */
function renewalTime(end) {
  const life = end - Date.now();
  // If this clock is so far ahead that a new key seems to have expired, it says nothing about the key's life.
  return Date.now() + (life > 0 ? Math.max(life * (0.6 + Math.random() / 10), minRenewalDelay) : maxRetryDelay);
}

/**
 * Gets a key from the user's callback. It rejects only with a SoeError, and does not wait for a callback that hangs.
 * @param {Settings} settings
 * @param {AbortSignal | undefined} signal
 */
async function askForKey({ renewKey, timeout }, signal) {
  const attempt = new AbortController();
  let stop = () => {};
  /** @type {unknown} */
  const text = await new Promise((resolve, reject) => {
    stop = onTimeoutOrAbort(timeout, signal, (aborted) => {
      attempt.abort(aborted ? new SoeError("canceled", "getting a key was given up", { cause: signal?.reason }) : new SoeError("deadline", `renewKey gave no key in ${timeout} ms`));
      reject(attempt.signal.reason);
    });
    Promise.resolve(attempt.signal).then(renewKey).then(resolve, (cause) => reject(new SoeError("bad_credentials", `renewKey failed: ${describe(cause)}`, { cause })));
  }).finally(() => stop());
  if (typeof text !== "string" || text.trim() === "") throw new SoeError("bad_credentials", "renewKey must return a key as a string");
  return importKey(text);
}
