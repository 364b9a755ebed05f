// The page of one app: its traffic, services, instances and callers.

import { appPath, APIError, get, mailboxPath, queryString } from "../api.js";
import { trafficCharts } from "../charts.js";
import { readThenOpen } from "../dialog.js";
import { h } from "../dom.js";
import { ago, bytes, count, latency, plural, rate, until } from "../format.js";
import { live } from "../live.js";
import { appLink, badge, bar, button, card, empty, endpointTiles, errorsLink, facts, heading, link, muted, networkAddress, rateTiles, status, table, tiles, twoLines, userText } from "../components.js";
import { editPermissions, removeApp, rotateKey } from "./app-forms.js";
import { permissions, presence } from "./apps.js";
import { addBan, liftBan } from "./blacklist.js";
import { handlerErrors } from "./calls.js";
import { kickButton } from "./sessions.js";
import { editSplit, hasOnlyEndpoints, instanceChips, labelsCard, withShare } from "./steering.js";

/** @import { View } from "../live.js" */

const maxCallers = 20;

/** @param {View} view */
export function app(view) {
  // The router counts by service but keeps no rates, so they come from the readings of the last 10 s.
  /** @type {API.AppDetail[]} */
  let readings = [];
  // This is the title until the app has been read, which needs a leader.
  const plainHeading = heading(view.subject, "");
  // Two live parts of the page share one request.
  /** @type {Promise<API.AppDetail> | undefined} */
  let pending;
  const load = () => (pending ??= get(appPath(view.subject)).then((/** @type {API.AppDetail} */ app) => {
    readings = [...readings.filter((old) => old.calls <= app.calls && Date.parse(app.time) - Date.parse(old.time) < 11000), app];
    plainHeading.remove();
    lowerPart.hidden = false;
    return app;
  }, (error) => {
    lowerPart.hidden = error instanceof APIError && error.code === "not_found";
    throw error;
  }).finally(() => (pending = undefined)));

  /** @type {HTMLElement} */
  const lowerPart = h("div", { class: "stack" }, trafficCharts(view, view.subject), live(view, load, (app) => [
    services(view, app, readings[0] ?? app),
    labelsCard(app, readings[0] ?? app),
    instances(view, app),
    h("div", { class: "columns" }, detailsCard(app), callers(app)),
  ]));
  return [
    h("p", { class: "breadcrumb" }, link("/apps", "‹ Apps")),
    plainHeading,
    live(view, load, (app) => [appHeading(view, app), tiles(
      ...rateTiles(app.recent, app.name),
      ["In flight", count(app.in_flight), `${count(app.queued)} queued`],
      ["Open streams", count(app.streams), "at its instances"],
      ["Sessions", count(app.online), link("/sessions" + queryString({ app: app.name }), "See all")],
      ["Mailbox", [count(app.waiting), app.mailbox_full && [" ", badge("full", "bad")]], link(mailboxPath(app.name), app.parked ? `waiting, ${count(app.parked)} parked` : "messages waiting")],
      ...endpointTiles(app))]),
    lowerPart,
  ];
}

/**
 * @param {View} view
 * @param {API.AppDetail} app
 */
function appHeading(view, app) {
  /** @param {(app: API.AppDetail) => void} dialog */
  const opens = (dialog) => () => readThenOpen(view, appPath(app.name), dialog);
  return heading([app.name, " ", badge(presence(app))], "", view.admin && app.name !== "console" && [
    button("Permissions", opens(editPermissions)),
    button("Split", opens(editSplit)),
    button("Rotate key", opens(rotateKey)),
    app.banned ? button("Lift ban", () => liftBan({ app: app.name })) : button("Ban", () => addBan({ app: app.name }), { class: "danger" }),
    button("Remove", opens(removeApp), { class: "danger" }),
  ]);
}

/**
 * @param {Record<string, number>} errors
 * @param {import("../api.js").Query} filter selects the calls that they count
 */
const byCode = (errors, filter) => Object.keys(errors).length
  ? h("span", { class: "chips" }, Object.entries(errors).map(([code, n]) =>
    errorsLink(n, { ...filter, outcome: code }, badge(code === handlerErrors ? plural(n, "handler error") : `${count(n)} ${code}`, "bad"))))
  : muted("none");

/**
 * @param {View} view
 * @param {API.AppDetail} app
 * @param {API.AppDetail} before
 */
function services(view, app, before) {
  const seconds = (Date.parse(app.time) - Date.parse(before.time)) / 1000;
  const earlier = new Map(before.services.map((service) => [service.name, service.calls]));
  return card("Services", "Counts and latency since this leader took over", app.services.length
    ? table(app.services, (service) => service.name,
      { title: "Service", cell: (service) => [h("span", { class: "name" }, service.name), service.no_provider && [" ", badge("no provider", "warn")]] },
      { title: "Calls / s", number: true, cell: (service) => rate(seconds >= 1 ? Math.max(0, service.calls - (earlier.get(service.name) ?? 0)) / seconds : null) },
      { title: "Calls", number: true, cell: (service) => count(service.calls) },
      { title: "p50", number: true, cell: (service) => latency(service.p50_ms) },
      { title: "p99", number: true, cell: (service) => latency(service.p99_ms) },
      { title: "Errors", cell: (service) => byCode(service.errors, { app: app.name, service: service.name }) },
      view.admin && !hasOnlyEndpoints(app) && { title: "", cell: (service) => link("/call" + queryString({ app: app.name, service: service.name }), "Try") })
    : empty("No services yet", "A service appears when an instance or an endpoint logs in with it. With the app's key, ", h("code", {}, "soe provide echo --echo"), " starts one."));
}

/**
 * @param {View} view
 * @param {API.AppDetail} app
 */
function instances(view, app) {
  if (!app.services.length || hasOnlyEndpoints(app)) return null;
  return card("Instances", "Failures are the errors that count against an instance, and not a handler's own codes", app.instances.length
    ? table(app.instances, (instance) => instance.session,
      { title: "Instance", cell: (instance) => twoLines(
        [status(`#${instance.sn}`, instance.set_aside ? "bad" : instance.connected ? "good" : "warn"), " ", userText(instance.details?.name)],
        [h("div", {}, networkAddress(instance.details?.address)), instanceChips(instance)]) },
      { title: "Window in use", number: true, cell: ({ in_flight, window }) =>
        h("span", { class: "gauge" }, window ? `${count(in_flight)} of ${count(window)}` : "paused", bar(in_flight, window, in_flight >= window ? "warn" : "accent")) },
      { title: "Calls", number: true, cell: (instance) => count(instance.calls) },
      { title: "Errors", number: true, cell: ({ sn, calls, errors = 0, failures = 0 }) => twoLines(
        errorsLink(errors, { app: app.name, instance: sn }, withShare(errors, calls)),
        errors > 0 && h("span", { class: failures > 0 && "text-bad" }, plural(failures, "failure"))) },
      { title: "p99", number: true, cell: (instance) => twoLines(latency(instance.p99_ms), `p50 ${latency(instance.p50_ms)}`) },
      { title: "Streams", number: true, cell: (instance) => count(instance.streams ?? 0) },
      { title: "Last heartbeat", number: true, cell: ({ details }) => ago(details?.last_heartbeat) },
      view.admin && { title: "", cell: ({ details }) => details && kickButton(details) })
    : empty("No instance is online", "Calls to this app fail, unless they ask to wait for one."));
}

/** @param {API.AppDetail} app */
function detailsCard(app) {
  return card("Details", "Since this leader took over", facts(
    ["May call", permissions(app, 30)],
    ["Received", `${count(app.messages_in)} messages, ${bytes(app.bytes_in)}`],
    ["Sent", `${count(app.messages_out)} messages, ${bytes(app.bytes_out)}`],
    ["On streams", `${bytes(app.stream_bytes_in)} received, ${bytes(app.stream_bytes_out)} sent`],
    ["Errors", byCode(app.errors, { app: app.name })],
    ["Invalid frames", count(app.invalid)],
    ["App id", String(app.id)],
    ["Previous key", app.previous_until && `stops working ${until(app.previous_until)}`]));
}

/** @param {API.AppDetail} app */
function callers({ name, callers, calls }) {
  return card(callers.length > maxCallers ? `Top ${maxCallers} of ${count(callers.length)} callers` : "Callers",
    link("/graph" + queryString({ app: name }), "Call graph"), callers.length
      ? table(callers.toSorted((a, b) => b.calls - a.calls).slice(0, maxCallers), (caller) => caller.app,
        { title: "App", cell: (caller) => appLink(caller.app) },
        { title: "Calls", number: true, cell: (caller) => count(caller.calls) },
        { title: "Errors", number: true, cell: (caller) => errorsLink(caller.errors, { app: name, caller: caller.app }, count(caller.errors)) })
      : empty("No callers under this leader", calls > 0
        ? "Deliveries from its mailbox count as calls under Services, but the apps that posted them are not listed here."
        : "An app that calls this one needs it in its permissions."));
}
