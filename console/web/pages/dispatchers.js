// The dispatchers, and the apps that each posts to.

import { get, mailboxPath } from "../api.js";
import { h } from "../dom.js";
import { age, ago, count, dateTime, latency, rate, unknown } from "../format.js";
import { live } from "../live.js";
import { appLink, badge, card, empty, facts, heading, link, muted, networkAddress, pager, pageSize, snippet, status, table, twoLines, userText } from "../components.js";

/** @type {Map<string, [string, import("../components.js").Tone]>} */
const risks = new Map([
  ["normal", ["Normal", "good"]],
  ["backlog_growing", ["Backlog growing", "warn"]],
  ["paused", ["Paused", "bad"]],
  ["parked", ["Messages parked", "warn"]],
  ["no_app", ["No such app", "bad"]],
]);

/**
 * Whether a dispatcher still reports. The counts of one that does not are true, but its rates are out of date and are hidden.
 * @param {API.Dispatcher} d
 */
const running = (d) => !d.stale && !d.stopping;

/** @param {API.Dispatcher} d */
function state(d) {
  if (d.stale) return badge(`Stale: last heard ${ago(d.reported)}`, "bad");
  if (d.stopping) return badge(`Stopped ${ago(d.reported)}`, d.source_error ? "bad" : undefined);
  if (d.paused) return badge("Paused", "bad");
  if (d.source_error) return badge("Source failing", "bad");
  return d.warning ? badge("Needs attention", "warn") : badge("Running", "good");
}

/** @param {API.Feed} feed */
function addresses({ instances = 0, addresses = [] }) {
  if (!instances) return muted("offline");
  return h("div", { class: "lines" }, addresses.map((address) => networkAddress(address)),
    instances > addresses.length && h("small", {}, `and ${count(instances - addresses.length)} more`));
}

/** @param {API.Dispatcher} d */
function feeds(d) {
  /** @param {API.Flow} flow */
  const flow = ({ per_second, latency_ms }) => (running(d) ? twoLines(`${rate(per_second)} / s`, !!latency_ms && latency(latency_ms)) : unknown);
  return table(d.feeds, (feed) => feed.app,
    { title: "App", cell: (feed) => (feed.risk === "no_app" ? userText(feed.app) : appLink(feed.app)) },
    { title: "Address", cell: addresses },
    { title: "While online", number: true, cell: (feed) => flow(feed.online) },
    { title: "While offline", number: true, cell: (feed) => flow(feed.offline) },
    { title: "Posted", number: true, cell: (feed) => count(feed.posted) },
    { title: "Invalid", number: true, cell: (feed) => count(feed.invalid) },
    { title: "Backlog", number: true, cell: (feed) => twoLines(count(running(d) ? feed.backlog : null),
      !!feed.parked && link(mailboxPath(feed.app) + "?parked=true", `${count(feed.parked)} parked`)) },
    !d.stopping && { title: "Risk", cell: (feed) => status(...((!d.stale && risks.get(feed.risk)) || ["Unknown", "plain"])) });
}

/** @param {API.Dispatcher} d */
function dispatcher(d) {
  const perSecond = d.feeds.reduce((sum, feed) => sum + feed.online.per_second + feed.offline.per_second, 0);
  /** @param {string | undefined} text */
  const errorText = (text) => !d.stale && text && h("span", { class: "text-bad" }, userText(text));
  const details = facts(
    ["Source", userText(d.source)],
    ["Source error", errorText(d.source_error)],
    ["Paused by", running(d) && errorText(d.paused)],
    [d.stopping ? "Ran as" : "Runs as", [appLink(d.app), " from ", h("code", {}, d.address), running(d) && muted(` for ${age(d.started)}`)]],
    ["Stopped", d.stopping && dateTime(d.reported)],
    ["Script", d.script && [userText(d.script.name), muted(` loaded ${ago(d.script.loaded)}`)]],
    ["New script refused", errorText(d.script?.refused)],
    ["Messages", `${count(d.posted)} posted, ${count(d.invalid)} invalid${d.dropped ? `, ${count(d.dropped)} dropped by the script` : ""}`],
    ["Rate", running(d) && [`${rate(perSecond)} / s`, muted(" over the last 10 s")]],
    ["Last invalid", d.last_invalid && userText(d.last_invalid)]);
  return h("div", { class: "stack", "data-key": d.session },
    card(d.name || d.address, state(d),
      d.warning && h("div", { class: "padded" }, h("p", { class: "notice" }, "Warning: ", userText(d.warning), ".")),
      details,
      d.feeds.length ? feeds(d) : empty(running(d) ? "Nothing posted yet" : "Nothing was posted", "An app is listed once a message has gone to it.")));
}

/** @param {import("../live.js").View} view */
export function dispatchers(view) {
  return [
    heading("Dispatchers", "Each reads a queue and posts to mailboxes. Latency is from reading a message until the cluster has it on disk."),
    live(view, () => get("/dispatchers", { stopped: true, offset: view.params.get("offset"), limit: pageSize }), (/** @type {API.DispatcherList} */ { dispatchers, total }) => total
      ? [dispatchers.map(dispatcher), pager(view, dispatchers.length, total)]
      : card("", "", empty("No dispatcher has reported to this leader", "One moves messages from Kafka, Redis Streams or a file into mailboxes."),
        h("div", { class: "padded" }, snippet("soe dispatch --jsonl orders.jsonl --follow --to billing/charge", "the command")))),
  ];
}
