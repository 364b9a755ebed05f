// Checks what users pass in, so that a mistake is reported before anything is sent.

/** @import * as api from "./api.js" */
import { badRequest, SoeError } from "./errors.js";
import { maxTimeout } from "./frame.js";
import { checkName, parseAddress } from "./names.js";
import { checkLabels, maxLabels } from "./steering.js";

// A hidden tab runs its timers once a second at best, which is too slow for the router's default heartbeat.
const pageHeartbeat = 5000;

/**
 * Returns an optional number rounded up, or throws if it is out of range.
 * @param {string} what
 * @param {number | undefined} value
 * @param {number} min
 * @param {number} max
 */
export function checkRange(what, value, min, max) {
  if (value === undefined) return undefined;
  if (typeof value === "number" && value >= min && value <= max) return Math.ceil(value);
  throw badRequest(`${what} is ${value}, and must be a number from ${min} to ${max}`);
}

/**
 * Returns the WebSocket URL of a seed, or throws if it is not a gateway's URL.
 * @param {string} seed
 */
function checkSeed(seed) {
  let url;
  try {
    url = new URL(seed.trim().replace(/^http/i, "ws"));
  } catch {
    // Reported below, like a wrong scheme.
  }
  const [, host, port] = /^(?:\w+:\/\/)?([0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*):(\d+)(?:\/|$)/i.exec(seed.trim()) ?? [];
  if (host) throw badRequest(`the seed ${JSON.stringify(seed)} needs brackets around its IPv6 address, as in "ws://[${host}]:${port}"`);
  if (url?.username || url?.password) throw badRequest(`the seed for ${url.host} has a user or password: pass app and key instead`);
  if (!url || !/^wss?:$/.test(url.protocol) || url.hash) {
    throw badRequest(`the seed ${JSON.stringify(seed)} is not a gateway's URL, such as "wss://soe.example.com" or "ws://127.0.0.1:7490"`);
  }
  if (url.pathname === "/") url.pathname = "/ws";
  return url.href;
}

/**
 * @template {Function} H
 * @param {string} name
 * @param {H | {handler: H, idempotent?: boolean}} service
 */
function checkService(name, service) {
  const { handler, idempotent = false } = typeof service === "function" ? { handler: service } : (service ?? {});
  if (typeof handler !== "function") throw badRequest(`the service ${name} has no handler function`);
  return { name: checkName("service", name), handler, idempotent };
}

/**
 * Lists the services that a client provides. One name can take both calls and streams.
 * @param {api.Config} config
 */
function checkServices({ services, largeServices, streams }) {
  /** @type {Map<string, {name: string, idempotent: boolean, handler?: api.Handler, largeHandler?: api.LargeHandler, streamHandler?: api.StreamHandler}>} */
  const byName = new Map();
  for (const [name, service] of Object.entries(services ?? {})) {
    byName.set(name, checkService(name, service));
  }
  for (const [name, service] of Object.entries(largeServices ?? {})) {
    if (byName.has(name)) throw badRequest(`the service ${name} is in both services and largeServices, whose handler takes small calls too`);
    const { handler, ...rest } = checkService(name, service);
    byName.set(name, { ...rest, largeHandler: handler });
  }
  for (const [name, streamHandler] of Object.entries(streams ?? {})) {
    if (typeof streamHandler !== "function") throw badRequest(`the stream service ${name} has no handler function`);
    byName.set(name, { name: checkName("service", name), idempotent: false, ...byName.get(name), streamHandler });
  }
  return [...byName.values()];
}

/** @typedef {ReturnType<typeof checkConfig>} Settings */

/**
 * Returns the settings with their defaults filled in, or throws at the first mistake.
 * @param {api.Config} config
 */
export function checkConfig(config) {
  if (typeof WebSocket === "undefined") throw new SoeError("unsupported", "there is no global WebSocket: use Node 22 or later");
  const listed = typeof config?.seeds === "string" ? config.seeds.split(",") : (config?.seeds ?? []);
  const seeds = [...new Set(listed.filter((seed) => seed?.trim()).map(checkSeed))];
  if (seeds.length === 0) throw badRequest("seeds is empty: give the URL of at least one gateway");
  const { app, renewKey } = config;
  const key = typeof config.key === "string" ? config.key.trim() : "";
  if (renewKey !== undefined && typeof renewKey !== "function") throw badRequest("renewKey is not a function");
  if (!key && !renewKey) throw badRequest("key is empty: give the key that `soe app add` or `soe endpoint key` printed");
  if (app !== undefined) parseAddress(app);
  const services = checkServices(config);
  if (config.callOnly && services.length > 0) throw badRequest("a client with callOnly cannot provide services");
  if ((config.standby || config.slowStart !== undefined) && (services.length === 0 || app?.includes("@"))) {
    throw badRequest("standby and slowStart are for an instance with services, and not for a consumer or an endpoint");
  }

  return {
    seeds,
    services,
    app,
    key,
    renewKey,
    several: Boolean(config.several),
    callOnly: Boolean(config.callOnly),
    window: checkRange("window", config.window, 1, 65535) ?? 256,
    maxStreams: checkRange("maxStreams", config.maxStreams, 1, Number.MAX_SAFE_INTEGER),
    timeout: checkRange("timeout", config.timeout, 1, maxTimeout) ?? 30_000,
    instance: checkRange("instance", config.instance, 1, 255),
    heartbeat: checkRange("heartbeat", config.heartbeat, 100, 60_000) ?? ("document" in globalThis ? pageHeartbeat : undefined),
    grace: checkRange("grace", config.grace, 1000, 60_000),
    labels: checkLabels("labels", config.labels, maxLabels),
    standby: config.standby ? true : undefined,
    slowStart: checkRange("slowStart", config.slowStart, 1000, 3_600_000),
    name: config.name,
    onStatus: config.onStatus,
  };
}
