// The list of apps.

import { get, queryString } from "../api.js";
import { h } from "../dom.js";
import { count, latency, plural, rate } from "../format.js";
import { live } from "../live.js";
import { appLink, badge, button, card, empty, errorRate, heading, link, muted, pager, searchBox, status, table } from "../components.js";
import { createApp } from "./app-forms.js";

/** @param {API.AppSummary} app */
export function presence(app) {
  if (app.banned) return status("Banned", "bad");
  return app.online ? status(`${count(app.online)} online`, "good") : status(muted("Offline"), app.queued ? "warn" : "plain");
}

/** @param {API.AppSummary} app */
const hasEndpoints = (app) => app.endpoints + app.offline_endpoints > 0;

/** @param {API.AppSummary} app */
const endpointsOnline = (app) => (hasEndpoints(app)
  ? link("/endpoints" + queryString({ app: app.name }), `${count(app.endpoints)} of ${count(app.endpoints + app.offline_endpoints)}`)
  : count(0));

/**
 * @param {API.AppSummary} app
 * @param {number} max how many entries to show
 */
export function permissions({ name, may_call, more_may_call = 0 }, max) {
  if (name === "console" || may_call.includes("*")) return muted("any app");
  if (!may_call.length) return muted("nothing");
  const more = Math.max(may_call.length - max, 0) + more_may_call;
  return h("span", { class: "chips" }, may_call.slice(0, max).map((entry) => h("code", {}, entry)), more > 0 && muted(`+${count(more)}`));
}

/** @param {import("../live.js").View} view */
export function apps(view) {
  /** @param {string} by */
  const sort = (by) => ({ active: (view.params.get("sort") ?? "name") === by, ascending: by === "name", choose: () => view.set({ sort: by, offset: 0 }) });
  return [
    heading("Apps", "An app is a name with a key, and a list of what it may call.",
      searchBox(view, "Search apps"), view.admin && button("Create app", createApp, { class: "primary" })),
    live(view, () => get("/apps", { ...Object.fromEntries(view.params), brief: true }), (/** @type {API.AppList} */ { apps, total }) => {
      if (!total) return card("", "", empty("No app matches", "Try a part of its name."));
      return [
        card(plural(total, "app"), "Calls to each app, over the last 10 s",
          table(apps, (app) => app.name,
            { title: "App", sort: sort("name"), cell: (app) => [appLink(app.name), app.name === "console" && badge("built in")] },
            { title: "Sessions", sort: sort("online"), cell: presence },
            { title: "Endpoints", sort: sort("endpoints"), number: true, cell: endpointsOnline },
            { title: "Calls / s", sort: sort("calls"), number: true, cell: (app) => rate(app.recent?.calls_per_second) },
            { title: "Errors / s", sort: sort("errors"), number: true, cell: (app) => errorRate(app.recent, { app: app.name }) },
            { title: "p99", sort: sort("p99"), number: true, cell: (app) => latency(app.recent?.p99_ms) },
            { title: "Queued", sort: sort("queued"), number: true, cell: (app) => count(app.queued) },
            { title: "Streams", sort: sort("streams"), number: true, cell: (app) => count(app.streams) },
            { title: "May call", cell: (app) => permissions(app, 2) }),
          pager(view, apps.length, total)),
        total === 1 && !view.params.has("search") && card("", "", empty("Create your first app",
          "Every program that calls or provides a service logs in as an app. ",
          view.admin ? "Choose Create app to get a key, and a command that puts it online." : "Creating one takes the admin key.")),
      ];
    }),
  ];
}
