// Formats numbers and times for display. An unknown value is a dash, never a zero.

import { now } from "./api.js";

export const unknown = "–";

/** @typedef {number | null | undefined} OptionalNumber */

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} n */
const digits = (n) => String(Number(n.toPrecision(n < 1 ? 2 : 3)));

/** @param {OptionalNumber} n */
export const count = (n) => (typeof n === "number" ? whole.format(n) : unknown);

/** @param {OptionalNumber} n */
export function rate(n) {
  if (typeof n !== "number") return unknown;
  return n >= 10000 ? compact.format(n) : n >= 100 ? whole.format(Math.round(n)) : digits(n);
}

/** @param {OptionalNumber} ms */
export function latency(ms) {
  if (typeof ms !== "number") return unknown;
  if (ms === 0) return "0";
  return ms < 0.9995 ? `${Math.round(ms * 1000)} µs` : ms < 999.5 ? `${digits(ms)} ms` : `${digits(ms / 1000)} s`;
}

/** @param {number} n */
export function bytes(n) {
  const power = n < 1024 ? 0 : Math.min(4, Math.floor(Math.log2(n) / 10));
  return `${power ? digits(n / 1024 ** power) : n} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} share */
export const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${Number((100 * share).toFixed(1))}%`);

/** @param {number} ms */
export function duration(ms) {
  const s = Math.max(0, Math.round(ms / 1000));
  if (s < 1) return "<1 s";
  if (s < 60) return `${s} s`;
  if (s < 3570) return `${Math.round(s / 60)} min`;
  return s < 172800 ? `${Number((s / 3600).toFixed(1))} h` : `${Math.round(s / 86400)} days`;
}

/** @param {string | undefined} time */
export const age = (time) => (time ? duration(now() - Date.parse(time)) : unknown);

/** @param {string | undefined} time */
export const ago = (time) => (time ? age(time) + " ago" : unknown);

/** @param {string} time */
export const until = (time) => "in " + duration(Date.parse(time) - now());

/** @param {string | number} time */
export const timeOfDay = (time) => new Date(time).toTimeString().slice(0, 8);

/** @param {string} time */
export const dateTime = (time) => new Date(time).toLocaleDateString("en", { month: "short", day: "numeric" }) + ", " + timeOfDay(time);

/**
 * @param {number} n
 * @param {string} noun
 */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/**
 * Returns NAME@APP, or the app if there is no endpoint.
 * @param {string | undefined} endpoint
 * @param {string} app
 */
export const addressOf = (endpoint, app) => (endpoint ? `${endpoint}@${app}` : app);

/**
 * Undoes addressOf.
 * @param {string} address
 * @returns {[endpoint: string, app: string]}
 */
export function splitAddress(address) {
  const at = address.lastIndexOf("@");
  return at > 0 ? [address.slice(0, at), address.slice(at + 1)] : ["", address];
}

/**
 * Quotes a word for a POSIX shell, and for zsh, which expands one that starts with "=".
 * @param {string} word
 */
export const shellQuote = (word) => (/^(?!=)[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
