// The first page: the cluster's health and its traffic.

import { get } from "../api.js";
import { trafficCharts } from "../charts.js";
import { h } from "../dom.js";
import { bytes, count, latency, plural, rate } from "../format.js";
import { live } from "../live.js";
import { appLink, bar, card, empty, endpointTiles, errorRate, errorsLink, heading, icon, link, rateTiles, table, tiles } from "../components.js";

/** @type {Record<API.Health["verdict"], [string, import("../components.js").Tone]>} */
export const verdicts = { healthy: ["Healthy", "good"], degraded: ["Degraded", "warn"], down: ["No leader", "bad"] };

const verdictIcons = { healthy: "M6 12.5l4 4 8-9", degraded: "M12 6v7M12 17.5v.5", down: "M7 7l10 10M17 7L7 17" };

/** @type {Record<string, string>} */
const errorMeanings = {
  provider: "the handler returned an error",
  deadline: "no answer came in time",
  canceled: "the caller gave up",
  not_found: "no such app, or no instance online",
  no_service: "no instance provides the service",
  offline: "the endpoint has no session",
  not_authorized: "the caller may not call this",
  overloaded: "a queue was full",
  too_large: "the payload is over the limit",
  outcome_unknown: "a session ended in mid-call",
  mailbox_full: "the mailbox had no room for the post",
  bad_request: "the call was malformed",
};

/** @param {import("../live.js").View} view */
export function overview(view) {
  // Two live parts of the page share one request.
  /** @type {Promise<API.Traffic> | undefined} */
  let pending;
  const traffic = () => (pending ??= get("/traffic").finally(() => (pending = undefined)));
  return [
    heading("Overview", ""),
    live(view, () => get("/health"), verdict),
    live(view, traffic, ({ current }) => tiles(
      ...rateTiles(current),
      ["In flight", count(current?.in_flight), current && `${count(current.queued)} queued`],
      ["Open streams", count(current?.streams), current && `${bytes(Math.round(current.stream_bytes_per_second))} / s`],
      ["Sessions", count(current?.sessions), link("/sessions", "See all")],
      ...endpointTiles(current))),
    trafficCharts(view),
    live(view, traffic, ({ current }) => current && h("div", { class: "columns" }, busiest(current.busiest), failures(current.errors_by_code))),
  ];
}

/** @param {API.Health} health */
function verdict({ verdict, leader, term, nodes, alive, spare, alerts }) {
  const [label, tone] = verdicts[verdict];
  let margin = spare > 0 ? `${plural(spare, "more node")} may fail` : "No more nodes may fail";
  if (spare < 0) margin = `${plural(-spare, "more node")} needed for a quorum`;
  if (nodes === 1 && leader) margin = "One node, so no failover";
  return h("section", { class: `card verdict ${tone}` },
    h("div", { class: "summary" },
      h("span", { class: "mark" }, icon(verdictIcons[verdict])),
      h("div", {}, h("h2", {}, label), h("p", {}, `${alive} of ${plural(nodes, "node")} up.`, leader && ` ${leader} leads in term ${term}.`)),
      h("a", { class: "margin", href: "#/cluster" }, margin)),
    alerts.length > 0 && h("ul", {}, alerts.map(({ text, page }) => h("li", {}, text, " ", link(page, "Details")))));
}

/** @param {API.AppRates[]} apps */
function busiest(apps) {
  const max = apps[0]?.calls_per_second ?? 0;
  return card("Busiest apps", link("/apps?sort=calls", "All apps"), max
    ? table(apps, (app) => app.name,
      { title: "App", cell: (app) => appLink(app.name) },
      { title: "Calls / s", number: true, cell: (app) => h("span", { class: "gauge" }, rate(app.calls_per_second), bar(app.calls_per_second, max)) },
      { title: "Errors / s", number: true, cell: (app) => errorRate(app, { app: app.name }) },
      { title: "p99", number: true, cell: (app) => latency(app.p99_ms) })
    : empty("No calls in the last 10 s", link("/apps", "Create an app"), ", start it with its key, and ", link("/call", "try a call"), "."));
}

/** @param {API.ErrorRate[]} codes */
function failures(codes) {
  return card("Errors by code", "", codes.length
    ? table(codes, (row) => row.code,
      { title: "Code", cell: (row) => h("code", {}, row.code) },
      { title: "Meaning", cell: (row) => h("span", { class: "muted prose" }, errorMeanings[row.code]) },
      { title: "Errors / s", number: true, cell: (row) => errorsLink(row.errors_per_second, { outcome: row.code }, rate(row.errors_per_second)) })
    : empty("No errors in the last 10 s", "Calls that fail are counted here by their cause."));
}
