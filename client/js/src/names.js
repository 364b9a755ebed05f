// The rules for names and addresses, as the router has them.

import { badRequest } from "./errors.js";

const maxEndpoint = 254;
/** Stands for the name of every endpoint in a broadcast, as in "*@till". */
export const allEndpoints = "*";

/**
 * Returns the name, or throws if the router would refuse it.
 * @param {"app" | "service"} what
 * @param {unknown} name
 */
export function checkName(what, name) {
  const max = what === "app" ? 64 : 128;
  if (typeof name === "string" && name.length <= max && /^[A-Za-z0-9._-]+$/.test(name)) return name;
  throw badRequest(`the ${what} name ${quote(name)} is not 1 to ${max} letters, digits, ".", "_" or "-"`);
}

/**
 * Returns an endpoint's name, or throws if the router would refuse it.
 * @param {unknown} name
 */
export function checkEndpoint(name) {
  if (typeof name === "string" && name.length <= maxEndpoint && /^[!-~]+$/.test(name) && !/[/*]/.test(name)) return name;
  throw badRequest(`the endpoint name ${quote(name)} is not 1 to ${maxEndpoint} visible ASCII characters other than "/" and "*"`);
}

/**
 * Splits "NAME@APP" at its last "@", and throws if either part is not valid. The name of an app gives the endpoint "".
 * @param {unknown} address
 * @param {{broadcast?: boolean}} [options] broadcast allows the name "*"
 */
export function parseAddress(address, { broadcast = false } = {}) {
  if (typeof address !== "string" || !address.includes("@")) return { endpoint: "", app: checkName("app", address) };
  const at = address.lastIndexOf("@");
  const [endpoint, app] = [address.slice(0, at), checkName("app", address.slice(at + 1))];
  if (app === "console") throw badRequest("the app console is built in and has no endpoints");
  if (endpoint === allEndpoints && !broadcast) throw badRequest(`${address} stands for all of an app's endpoints, so only a broadcast can go to it`);
  return { endpoint: endpoint === allEndpoints ? endpoint : checkEndpoint(endpoint), app };
}

/**
 * Undoes parseAddress.
 * @param {{endpoint: string, app: string}} parts
 */
export const addressOf = ({ endpoint, app }) => (endpoint ? `${endpoint}@${app}` : app);

/**
 * Returns a permission, or throws if it is not "app" or "app/service". In both names, * stands for any text.
 * @param {unknown} entry
 */
export function checkMayCall(entry) {
  if (typeof entry === "string" && /^[\w.*-]{1,64}(\/[\w.*-]{1,128})?$/.test(entry)) return entry;
  throw badRequest(`the mayCall entry ${quote(entry)} is not "*", "app" or "app/pattern", where the app may be a pattern too`);
}

/**
 * Quotes a user's value for an error message, and cuts a long one short.
 * @param {unknown} value
 */
const quote = (value) => (typeof value === "string" ? JSON.stringify(value.length > 300 ? value.slice(0, 300) + "…" : value) : String(value));
