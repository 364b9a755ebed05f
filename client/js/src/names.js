// Turns names into ids and back, with RELOAD.

/** @import { Call, Route } from "./caller.js" */
import { SoeError } from "./errors.js";
import { Flag } from "./frame.js";
import { callerNow } from "./time.js";

/** The router allows a connection 16 requests at once. This leaves room for LOGOUT. */
const maxAsking = 8;
const retryPause = 100;
/** How old a name may be when a caller is first seen. An id can pass to another app, but a session's app cannot change. */
const nameFresh = 1000;

/**
 * @typedef {{name: string, id: number}} Named
 * @typedef {{apps?: (Named & {services?: Named[], instances?: number[]})[], denied?: string[], callers?: Named[]}} Routes
 */

/** @param {Call} call */
const waits = (call) => call.key.length > 0 || (call.flags & Flag.wait) !== 0;

/** @param {Call} call */
const question = (call) => `${call.app}/${call.service} ${waits(call)}`;

export class Names {
  /** @type {Map<string, Map<string, Route>>} By app, then service. */
  #routes = new Map();
  /** @type {Map<number, {name: string, learned: number}>} */
  #callers = new Map();
  /** @type {Set<string>} The questions under way. */
  #asking = new Set();
  /** @type {Map<number, ((name: string | undefined) => void)[]>} Who waits for the name behind an id. */
  #wanted = new Map();
  #reload;
  #events;

  /**
   * @param {(body: object) => Promise<Routes> | undefined} reload gives nothing while there is no connection
   * @param {{changed: () => void, failed: (error: SoeError, matches: (call: Call) => boolean) => void}} events
   */
  constructor(reload, events) {
    this.#reload = reload;
    this.#events = events;
  }

  /**
   * Gives a call's ids. If they are not known it asks, and an event follows.
   * @param {Call} call
   */
  route(call) {
    const { app, service } = call;
    const route = this.#routes.get(app)?.get(service);
    if (route) return route;

    const name = `${app}/${service}`;
    const asked = question(call);
    // For a call made after the question, a refusal may be out of date. It asks again.
    const askedAt = callerNow();
    const fail = (/** @type {SoeError} */ error) => this.#events.failed(error, (other) => other.made <= askedAt && question(other) === asked);
    // Only a call that will wait spends one of the app's service ids on a name that may be a typo.
    this.#ask(asked, waits(call) ? { services: [name] } : { apps: [app], check: [name] }, fail, ({ apps, denied }) => {
      if (denied?.length) return fail(new SoeError("not_authorized", `this app may not call ${name}: add it to its may_call`));
      const found = apps?.find((described) => described.name === app);
      if (!found) return fail(new SoeError("not_found", `there is no app named ${app}`));
      const routes = new Map(found.services?.map(({ name, id }) => [name, { appId: found.id, serviceId: id }]));
      this.#routes.set(app, routes);
      if (routes.has(service)) return;
      if (found.instances?.length) fail(new SoeError("no_service", `no instance of ${app} provides ${service}`));
      else fail(new SoeError("not_found", `no instance of ${app} is online`));
    });
    return undefined;
  }

  /**
   * Gives the name of a calling app, or nothing if it may no longer call this one.
   * @param {number} id
   * @param {boolean} newcomer whether the call may be its session's first
   * @returns {string | Promise<string | undefined>}
   */
  caller(id, newcomer) {
    const known = this.#callers.get(id);
    if (known && (!newcomer || callerNow() - known.learned < nameFresh)) return known.name;
    this.#callers.delete(id);
    return new Promise((resolve) => {
      if (!this.#wanted.has(id)) this.#wanted.set(id, []);
      this.#wanted.get(id)?.push(resolve);
      this.pump();
    });
  }

  /** Asks for the callers' names that are wanted. */
  pump() {
    if (this.#wanted.size === 0) return;
    const ids = [...this.#wanted.keys()];
    const tell = (/** @type {Routes} */ { callers }) => {
      for (const { id, name } of callers ?? []) this.#callers.set(id, { name, learned: callerNow() });
      this.#answerCallers(ids);
    };
    this.#ask("callers", { callers: ids }, () => tell({}), tell);
  }

  /** @param {string} app */
  forget(app) {
    this.#routes.delete(app);
  }

  /** Forgets all, since the next session may be in a restored cluster with other ids. */
  reset() {
    this.#routes.clear();
    this.#callers.clear();
    this.#answerCallers([...this.#wanted.keys()]);
  }

  /** @param {number[]} ids */
  #answerCallers(ids) {
    for (const id of ids) {
      for (const resolve of this.#wanted.get(id) ?? []) resolve(this.#callers.get(id)?.name);
      this.#wanted.delete(id);
    }
  }

  /**
   * @param {string} asked
   * @param {object} body
   * @param {(error: SoeError) => void} fail
   * @param {(routes: Routes) => void} learn
   */
  #ask(asked, body, fail, learn) {
    if (this.#asking.has(asked) || this.#asking.size >= maxAsking) return;
    const answer = this.#reload(body);
    if (!answer) return;
    this.#asking.add(asked);
    const done = () => {
      this.#asking.delete(asked);
      this.#events.changed();
    };
    answer.then(learn).then(done, (error) => {
      // Whoever still needs the answer asks again.
      if (error.code === "unavailable" || error.code === "overloaded") return void setTimeout(done, retryPause);
      fail(error);
      done();
    });
  }
}
