// Labels, and the other settings that bear on which instance gets a call.

import { badRequest } from "./errors.js";

/** The header that has the labels which a call's instance must have. The router takes it off. */
export const selectHeader = "soe-select";

/** Why labels, standby, slow start and select fail at a leader that lacks the feature. */
export const noSteering = "the leader runs a release that has no labels, standby or slow start: upgrade the cluster";

export const maxLabels = 16;
const maxSelected = 8;

/**
 * Returns a copy of the labels, or undefined if there are none. It throws if the router would refuse them.
 * @param {string} what the option
 * @param {Record<string, string> | undefined} labels
 * @param {number} limit
 */
export function checkLabels(what, labels, limit) {
  if (labels === undefined) return undefined;
  if (Object.prototype.toString.call(labels) !== "[object Object]") throw badRequest(`${what} is not a plain object such as { version: "2" }`);
  const entries = Object.entries(labels);
  if (entries.length > limit) throw badRequest(`${what} has ${entries.length} labels, and the limit is ${limit}`);
  for (const [name, value] of entries) {
    if (!/^[\w./-]{1,63}$/.test(name)) {
      throw badRequest(`${what} has the name ${JSON.stringify(name.slice(0, 100))}, which is not 1 to 63 letters, digits, ".", "_", "-" or "/"`);
    }
    if (typeof value !== "string" || !/^[\w./+-]{1,128}$/.test(value)) {
      throw badRequest(`${what}.${name} is not a string of 1 to 128 letters, digits, ".", "_", "-", "/" or "+"`);
    }
  }
  return entries.length > 0 ? { ...labels } : undefined;
}

/**
 * Returns the value of the selectHeader, or "" for a call that selects nothing.
 * @param {Record<string, string> | undefined} select
 */
export function encodeSelector(select) {
  const labels = checkLabels("select", select, maxSelected);
  return labels ? Object.entries(labels).map(([name, value]) => `${name}=${value}`).join(",") : "";
}
