// Writes a call of the page "Try a call" as a soe command for a POSIX shell.

import { shellQuote } from "../format.js";

// An argument cannot hold a zero byte, and a terminal acts on other control characters when they are pasted.
const controls = /(?!\n)\p{Cc}/gu;

// Linux allows 128 KiB in one argument, and a character takes up to three bytes for each of its code units.
const maxArgumentLength = 32768;

/** @param {string} text */
export const hasControls = (text) => text.search(controls) >= 0;

/**
 * Returns the flag that gives a header, and its argument. With -H, a colon would end the name.
 * @param {string} name
 * @param {string} value
 */
function headerFlag(name, value) {
  const header = `${name}=${value}`;
  if (!name.includes(":") && !hasControls(header)) return ["-H", header];
  return ["--encoded-header", header.replaceAll("%", "%25").replace(controls, encodeURIComponent)];
}

/**
 * Returns a command that prints exactly the text.
 * @param {string} text
 */
function printCommand(text) {
  if (!hasControls(text)) return `printf %s ${shellQuote(text)}`;
  /** @param {string} character */
  const octal = (character) => [...new TextEncoder().encode(character)].map((byte) => "\\0" + byte.toString(8).padStart(3, "0")).join("");
  return `printf %b ${shellQuote(text.replaceAll("\\", "\\\\").replace(controls, octal))}`;
}

/**
 * Returns the soe command that makes the same call. Its app, service and order key must have no control characters.
 * @param {API.TrialCall} call
 * @param {string[]} addresses
 */
export function commandLine({ app, service, body = "", headers = {}, order_key, instance, wait, timeout_ms }, addresses) {
  const flags = ["--app", "console"];
  if (addresses.length) flags.push("--seeds", addresses.join(","));
  for (const [name, value] of Object.entries(headers)) flags.push(...headerFlag(name, value));
  if (order_key) flags.push("--order-key", order_key);
  if (instance) flags.push("--instance", String(instance));
  if (wait) flags.push("--wait");
  // Only a timeout that is given bounds the whole call, as the page's does.
  if (timeout_ms) flags.push("--timeout", timeout_ms % 1000 ? `${timeout_ms}ms` : `${timeout_ms / 1000}s`);
  // As an argument, the first two kinds of body would name a file or standard input.
  const piped = body.startsWith("@") || body === "-" || hasControls(body) || body.length > maxArgumentLength;
  const operands = [app || "APP", service || "SERVICE", piped ? "-" : body];
  if (operands.some((word) => /^-./s.test(word))) flags.push("--");
  return `${piped ? `${printCommand(body)} | ` : ""}SOE_KEY="$SOE_ADMIN_KEY" soe call ${[...flags, ...operands].map(shellQuote).join(" ")}`;
}
