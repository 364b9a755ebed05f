// Looks up the ids of apps and services, and the names of calling apps, with RELOAD requests. It caches the answers.

/** @import { Call, Route } from "./caller.js" */
import { SoeError } from "./errors.js";
import { Flag } from "./frame.js";
import { callerNow } from "./time.js";

/** The router allows a connection 16 requests at once. This leaves room for LOGOUT, RENEW and those of queries.js. */
const maxPendingRequests = 8;
const retryDelay = 100;
/**
 * How old a cached name may be for a session's first call. An id can pass to another app, but a session's app cannot
 * change, so later calls can use a name of any age.
 */
const maxNameAge = 1000;

/**
 * @typedef {{app: string, service: string, endpoint?: string}} Target
 * @typedef {{name: string, id: number}} Named
 * @typedef {{apps?: (Named & {services?: Named[], instances?: number[]})[], denied?: string[], callers?: Named[], epoch?: number}} Routes
 */

/** @param {Call} call */
const waitsForProvider = (call) => call.key.length > 0 || (call.flags & Flag.wait) !== 0;

/**
 * Calls with the same lookup key share one request.
 * @param {Call} call
 * @param {Target} target the call itself, or its fallback
 */
const lookupKey = (call, { app, service, endpoint }) => `${app}/${service} ${waitsForProvider(call)} ${Boolean(endpoint)}`;

export class RouteCache {
  /** @type {Map<string, Map<string, Route>>} By app, then service. */
  #routes = new Map();
  /** @type {Map<number, {name: string, cachedAt: number}>} The names of calling apps, by id. */
  #callers = new Map();
  /** @type {Set<string>} The lookup keys of the requests that are unanswered. */
  #pendingRequests = new Set();
  /** @type {Map<number, ((name: string | undefined) => void)[]>} The handlers that wait for a calling app's name, by its id. */
  #nameWaiters = new Map();
  #reload;
  #events;

  /**
   * @param {(body: object) => Promise<Routes> | undefined} reload returns undefined while there is no connection
   * @param {{changed: () => void, failed: (error: SoeError, matches: (call: Call) => boolean) => void, epoch: (epoch: number) => void}} events
   */
  constructor(reload, events) {
    this.#reload = reload;
    this.#events = events;
  }

  /**
   * Returns a call's ids if they are cached. Otherwise it starts a lookup, which ends in events.changed or
   * events.failed.
   * @param {Call} call
   * @returns {Route | undefined}
   */
  route(call) {
    const route = this.#routeTo(call, call);
    if (!call.fallback) return route;
    const fallback = this.#routeTo(call, call.fallback);
    return route && fallback && { ...route, fallback };
  }

  /**
   * @param {Call} call
   * @param {Target} target the call itself, or its fallback
   */
  #routeTo(call, target) {
    const { app, service } = target;
    const route = this.#routes.get(app)?.get(service);
    if (route) return route;

    const name = `${app}/${service}`;
    const key = lookupKey(call, target);
    // A refusal may be out of date for a call that was made after the request, so such a call gets a new lookup.
    const requestedAt = callerNow();
    const needsThis = (/** @type {Call} */ other) => [other, other.fallback].some((needed) => needed && lookupKey(other, needed) === key);
    const fail = (/** @type {SoeError} */ error) => this.#events.failed(error, (other) => other.createdAt <= requestedAt && needsThis(other));
    // Asking for a service by name makes the router assign it an id. The name may be a typo and ids are limited,
    // so only a call that will wait for its provider does that.
    const query = waitsForProvider(call) ? { services: [name] } : { apps: [app], check: [name] };
    this.#request(key, { ...query, reports_unsent: true }, fail, ({ apps, denied, epoch = 0 }) => {
      this.#events.epoch(epoch);
      if (denied?.length) return fail(new SoeError("not_authorized", `this app may not call ${name}: add it to its may_call`));
      const found = apps?.find((described) => described.name === app);
      if (!found) return fail(new SoeError("not_found", `there is no app named ${app}`));
      const routes = new Map(found.services?.map(({ name, id }) => [name, { appId: found.id, serviceId: id }]));
      this.#routes.set(app, routes);
      if (routes.has(service)) return;
      if (target.endpoint) fail(new SoeError("no_service", `no endpoint of ${app} provides ${service}`));
      else if (found.instances?.length) fail(new SoeError("no_service", `no instance of ${app} provides ${service}`));
      else fail(new SoeError("not_found", `no instance of ${app} is online`));
    });
    return undefined;
  }

  /**
   * Returns the name of a calling app, or undefined if it may no longer call this one.
   * @param {number} id
   * @param {boolean} maybeNewSession whether the call may be its session's first
   * @returns {string | Promise<string | undefined>}
   */
  callerName(id, maybeNewSession) {
    const known = this.#callers.get(id);
    if (known && (!maybeNewSession || callerNow() - known.cachedAt < maxNameAge)) return known.name;
    this.#callers.delete(id);
    return new Promise((resolve) => {
      if (!this.#nameWaiters.has(id)) this.#nameWaiters.set(id, []);
      this.#nameWaiters.get(id)?.push(resolve);
      this.requestCallerNames();
    });
  }

  /** Asks for the names that handlers are waiting for. */
  requestCallerNames() {
    if (this.#nameWaiters.size === 0) return;
    const ids = [...this.#nameWaiters.keys()];
    const onAnswer = (/** @type {Routes} */ { callers }) => {
      for (const { id, name } of callers ?? []) this.#callers.set(id, { name, cachedAt: callerNow() });
      this.#wakeNameWaiters(ids);
    };
    this.#request("callers", { callers: ids }, () => onAnswer({}), onAnswer);
  }

  /**
   * Drops an app's cached ids.
   * @param {string} app
   */
  forget(app) {
    this.#routes.delete(app);
  }

  /** Empties the caches, because the next session may be in a restored cluster with other ids. */
  reset() {
    this.#routes.clear();
    this.#callers.clear();
    this.#wakeNameWaiters([...this.#nameWaiters.keys()]);
  }

  /** @param {number[]} ids */
  #wakeNameWaiters(ids) {
    for (const id of ids) {
      for (const resolve of this.#nameWaiters.get(id) ?? []) resolve(this.#callers.get(id)?.name);
      this.#nameWaiters.delete(id);
    }
  }

  /**
   * Sends a RELOAD, unless one with this key is pending, too many are, or there is no connection. The client tries
   * again after each change.
   * @param {string} key
   * @param {object} body
   * @param {(error: SoeError) => void} fail
   * @param {(routes: Routes) => void} onAnswer
   */
  #request(key, body, fail, onAnswer) {
    if (this.#pendingRequests.has(key) || this.#pendingRequests.size >= maxPendingRequests) return;
    const answer = this.#reload(body);
    if (!answer) return;
    this.#pendingRequests.add(key);
    const done = () => {
      this.#pendingRequests.delete(key);
      this.#events.changed();
    };
    answer.then(onAnswer).then(done, (error) => {
      // Whoever still needs the answer asks again.
      if (error.code === "unavailable" || error.code === "overloaded") return void setTimeout(done, retryDelay);
      fail(error);
      done();
    });
  }
}
