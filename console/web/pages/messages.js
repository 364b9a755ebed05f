// The table of a mailbox's messages, and the page of one message.

import { APIError, get, mailboxPath, queryString } from "../api.js";
import { h } from "../dom.js";
import { addressOf, age, ago, bytes, count, dateTime, plural, splitAddress, until } from "../format.js";
import { live } from "../live.js";
import { addressLink, badge, button, card, empty, facts, heading, link, muted, snippet, table, twoLines, userText } from "../components.js";
import { changeOne } from "./message-forms.js";

/** @import { View } from "../live.js" */

// The table has so many characters of the start of a payload, and of the end of an error.
const previewLength = 60;
const errorLength = 160;
// A page shows so many bytes of a payload. Laying out more would take a browser seconds.
const maxShownText = 1 << 20;
const maxShownBinary = 16 << 10;
// The leader finds a message by scanning its mailbox from the front, so its page asks only this often.
const messageRefreshSeconds = 30;

/**
 * @param {string} address of its mailbox
 * @param {number} id
 * @param {boolean} parked
 */
export const messagePath = (address, id, parked) => mailboxPath(address) + queryString({ message: id, parked });

/**
 * What holds a message up, or what it holds up.
 * @param {API.Message} m
 * @param {string} address of its mailbox
 */
const progress = (m, address) => [
  m.running && badge("running", "good"),
  m.next_attempt && `next attempt ${until(m.next_attempt)}`,
  m.holds_key && badge("holds its key", "bad"),
  !!m.held_by && link(messagePath(address, m.held_by, true), `held by message ${m.held_by}`),
  m.for && userText(`not taken by ${m.for}`),
  m.fallback && userText(`or ${m.fallback} ${m.fallback_at ? until(m.fallback_at) : ""}`),
].map((note) => note && h("div", {}, note));

/**
 * @param {API.Message} m
 * @param {string} address of its mailbox
 * @param {string} [size] the class of the buttons
 */
const actions = (m, address, size = "") => [
  m.parked && button("Retry", () => changeOne("retry", address, m), { class: size, "aria-label": `Retry message ${m.id}` }),
  button("Delete", () => changeOne("purge", address, m), { class: `${size} danger`, "aria-label": `Delete message ${m.id}` }),
];

/**
 * @param {string} endpoint
 * @param {string} address of a mailbox or a queue of its app
 */
const queueLink = (endpoint, address) => h("a", { href: "#" + mailboxPath(addressOf(endpoint, splitAddress(address)[1])), class: "endpoint" }, userText(endpoint));

/** @param {string} text */
function startOf(text) {
  const characters = [...text];
  return characters.length > previewLength ? characters.slice(0, previewLength).join("") + "…" : text;
}

/** @param {string} text */
function endOf(text) {
  const characters = [...text];
  return characters.length > errorLength ? "…" + characters.slice(-errorLength).join("") : text;
}

/**
 * @param {View} view
 * @param {API.Message[]} messages
 * @param {boolean} parked
 */
export function messageTable(view, messages, parked) {
  const address = view.subject;
  const [endpoint] = splitAddress(address);
  return h("div", { class: "messages" }, table(messages, (m) => m.id,
    { title: "Message", cell: (m) => twoLines(
      [h("a", { href: "#" + messagePath(address, m.id, parked), "aria-label": `Open message ${m.id}` }, `#${m.id}`), " ", h("b", {}, userText(m.service))],
      [!endpoint && m.endpoint && h("div", {}, "for ", queueLink(m.endpoint, address)), ...progress(m, address)]) },
    { title: "From", cell: (m) => twoLines(addressLink(m.from_endpoint, m.from), m.key && userText(`key ${startOf(m.key)}`)) },
    { title: "Age", number: true, cell: (m) => twoLines(age(m.posted), m.failures > 0 && plural(m.failures, "failure")) },
    view.admin
      ? { title: "Payload", cell: (m) => (m.text ? twoLines(h("code", {}, userText(startOf(m.text))), bytes(m.size)) : muted(bytes(m.size))) }
      : { title: "Size", number: true, cell: (m) => bytes(m.size) },
    parked && view.admin && { title: "Why", cell: (m) => userText(endOf(m.reason ?? "")) },
    view.admin && { title: "", cell: (m) => h("div", { class: "actions" }, actions(m, address, "small")) }));
}

/**
 * Returns the bytes as text, or undefined if they are not UTF-8 or have control characters.
 * @param {Uint8Array} data
 * @param {boolean} cut whether they may end inside a character
 */
function asText(data, cut) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(data, { stream: cut });
    return /[^\P{Cc}\t\n\r]/u.test(text) ? undefined : text;
  } catch {
    return undefined;
  }
}

/** @param {Uint8Array} data */
const asHex = (data) => Array.from(data, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/**
 * Decodes a payload once, and returns a function that draws its card.
 * @param {View} view
 * @param {API.MessageDetail} m
 */
function payloadCard(view, m) {
  const binary = atob(m.payload ?? "");
  const data = new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
  const text = asText(data.subarray(0, maxShownText), data.length > maxShownText);
  const shownBytes = Math.min(data.length, text === undefined ? maxShownBinary : maxShownText);
  const shown = text ?? asHex(data.subarray(0, shownBytes));
  const url = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  view.signal.addEventListener("abort", () => URL.revokeObjectURL(url));
  return () => card("Payload", [bytes(m.size), text === undefined && ", in hexadecimal", m.size > 0 && h("a", { href: url, download: `message-${m.id}` }, "Download")],
    m.size === 0 ? empty("It is empty") : h("div", { class: "padded stack" },
      shownBytes < m.size && h("p", { class: "notice" }, `This is only the first ${bytes(shownBytes)}. The download has ${bytes(data.length)}.`),
      snippet(shown, "payload")));
}

/**
 * @param {API.Message} m
 * @param {string} address of its mailbox
 */
function detailsCard(m, address) {
  return card("Details", "", facts(
    ["State", [m.parked ? `Parked ${ago(m.parked)}` : "Waiting", ...progress(m, address)]],
    ["Service", userText(m.service)],
    ["For", m.endpoint && queueLink(m.endpoint, address)],
    ["From", addressLink(m.from_endpoint, m.from)],
    ["Posted", [dateTime(m.posted), " ", muted(ago(m.posted))]],
    ["Key", m.key && userText(m.key)],
    ["Size", bytes(m.size)],
    ["Failed attempts", count(m.failures)]));
}

/** @param {Record<string, string>} headers */
const headersCard = (headers) => card("Headers", "", Object.keys(headers).length
  ? table(Object.entries(headers), ([name]) => name,
    { title: "Name", cell: ([name]) => h("code", {}, userText(name)) },
    { title: "Value", cell: ([, value]) => h("code", {}, userText(value)) })
  : empty("It has none"));

/**
 * The page of the message that the query names. It goes on showing one that has left the mailbox.
 * @param {View} view
 */
export function messagePage(view) {
  const address = view.subject;
  const id = view.params.get("message") ?? "";
  /** @type {API.MessageDetail | undefined} */
  let message;
  /** @type {(() => HTMLElement) | undefined} A payload never changes, so it is loaded once. */
  let payload;
  /** @type {APIError | undefined} The answer that the message is not there, after which the page asks no more. */
  let gone;

  async function load() {
    if (!gone) await read();
    if (!message) throw gone;
    return message;
  }

  async function read() {
    const parked = message ? !!message.parked : view.params.has("parked");
    try {
      /** @type {API.MessageDetail} */
      const found = await get(`${mailboxPath(address)}/messages/${encodeURIComponent(id)}`, { parked, brief: !!payload });
      payload ??= payloadCard(view, found);
      message = found;
    } catch (error) {
      if (!(error instanceof APIError && error.code === "not_found")) throw error;
      gone = error;
    }
  }

  return [
    h("p", { class: "breadcrumb" }, link(mailboxPath(address) + queryString({ parked: view.params.has("parked") }), `‹ Messages of ${address}`)),
    live(view, load, (m) => [
      heading(`Message ${m.id}`, `Looking at a message leaves it where it is. This page refreshes every ${messageRefreshSeconds} s.`, view.admin && !gone && actions(m, address)),
      gone ? h("p", { class: "notice" }, "This message is no longer there: it has been delivered, deleted or moved to its fallback.") : detailsCard(m, address),
      m.reason && card("Why it was parked", m.reason.includes("[...]") && "[...] marks what was cut", h("div", { class: "padded" }, snippet(m.reason, "error"))),
      view.admin ? headersCard(m.headers ?? {}) : card("", "", empty("Its content needs the admin key")),
      view.admin && payload?.(),
    ], messageRefreshSeconds * 1000),
  ];
}
