// The endpoints: devices and users that have a name within an app.

import { get, mailboxPath, queryString, send } from "../api.js";
import { openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { addressOf, age, ago, count, dateTime, plural, unknown, until } from "../format.js";
import { live } from "../live.js";
import { appLink, badge, button, card, cursorPager, empty, heading, link, muted, networkAddress, pageSize, searchBox, searchOtherTab, status, table, tabs, tiles, twoLines, userText } from "../components.js";
import { addBan, liftBan } from "./blacklist.js";

/** @param {API.EndpointSummary} endpoint */
const address = ({ name, app }) => addressOf(name, app);

/** @param {API.EndpointSummary} endpoint */
function kick(endpoint) {
  const submit = () => send("POST", "/endpoints/kick", { address: address(endpoint) }).then(() => toast(`Kicked ${address(endpoint)}.`));
  openDialog({ title: `Kick ${address(endpoint)}?`, confirm: "Kick", danger: true, submit },
    h("p", {}, "Its sessions end and their calls in flight fail. Its clients may log in again; a ban prevents that."));
}

/** @param {API.EndpointSummary} endpoint */
function state(endpoint) {
  const { state, banned, own_ban, sessions, since } = endpoint;
  if (state === "offline") return banned ? status(own_ban ? "Banned" : "App banned", "bad") : status(muted("Offline"), "plain");
  const logins = link("/sessions" + queryString({ app: address(endpoint) }), plural(sessions, "login"));
  if (state === "reconnecting") return twoLines(status("Reconnecting", "warn"), logins);
  return twoLines(status("Online", "good"), [logins, `, ${age(since)}`]);
}

/** @param {API.EndpointSummary} endpoint */
function backlog(endpoint) {
  const { waiting, parked, full } = endpoint;
  const path = mailboxPath(address(endpoint));
  return twoLines([full && [badge("full", "bad"), " "], waiting ? link(path, count(waiting)) : count(0)], parked > 0 && link(path + "?parked=true", `${count(parked)} parked`));
}

/** @param {API.EndpointSummary} endpoint */
function actions(endpoint) {
  const app = address(endpoint);
  const service = endpoint.services?.[0];
  return h("div", { class: "actions" },
    service && link("/call" + queryString({ app, service }), "Try"),
    endpoint.state !== "offline" && button("Kick", () => kick(endpoint), { class: "small danger", "aria-label": `Kick ${app}` }),
    endpoint.own_ban
      ? button("Lift ban", () => liftBan({ app }), { class: "small", "aria-label": `Lift the ban of ${app}` })
      : button("Ban", () => addBan({ app }), { class: "small danger", "aria-label": `Ban ${app}` }));
}

/** @param {import("../live.js").View} view */
export function endpoints(view) {
  const { params } = view;
  const app = params.get("app");
  const pager = cursorPager(view);
  const load = () => get("/endpoints", { app, search: params.get("search"), state: params.get("state"), after: params.get("after"), limit: pageSize });

  /** @param {API.EndpointList} list */
  function nothing({ after }) {
    if (after) return empty("No match so far", "The search has covered only a part of the endpoints. Next goes on with it.");
    if (params.has("after")) return empty("No more", "The page before was the last.");
    const [search, tab] = [params.get("search"), params.get("state")];
    if (search) {
      return empty(tab ? `No ${tab} endpoint matches` : "No endpoint matches", "The search covers the name and the app.",
        tab && searchOtherTab(tab === "online" ? "Online" : "Offline", "All", "/endpoints" + queryString({ app, search })));
    }
    if (tab) return empty(`No endpoint is ${tab}`);
    return empty("No endpoints yet", "A client becomes one by logging in as NAME@APP. ", h("code", {}, "soe endpoint key"), " makes a key for that.");
  }

  /** @param {API.EndpointList} list */
  const render = (list) => [
    tiles(["Online", count(list.online), "with a session, connected or reconnecting"], ["Offline", count(list.offline), "of those that have logged in"]),
    card(app ? `Endpoints of ${app}` : "Endpoints of all apps", [app && link("/endpoints" + queryString({ state: params.get("state"), search: params.get("search") }), "Show all apps"), stateTabs(view)],
      list.endpoints.length
        ? table(list.endpoints, address,
          { title: "Endpoint", cell: (e) => twoLines(h("b", { class: "endpoint" }, userText(e.name)), ["@", appLink(e.app)]) },
          { title: "State", cell: state },
          { title: "Node", cell: (e) => (e.node ? twoLines(userText(e.node), networkAddress(e.address)) : muted(unknown)) },
          { title: "Last seen", number: true, cell: ({ last_seen }) => (last_seen ? h("span", { title: dateTime(last_seen) }, ago(last_seen)) : muted("never")) },
          { title: "Key expires", number: true, cell: ({ key_expires }) => (key_expires ? h("span", { title: dateTime(key_expires) }, until(key_expires)) : muted(unknown)) },
          { title: "Backlog", number: true, cell: backlog },
          view.admin && { title: "", cell: actions })
        : nothing(list),
      pager(list.after, list.endpoints.length)),
  ];

  return [
    heading("Endpoints", "An endpoint is a device or a user with a name of its own, and is called as NAME@APP.", searchBox(view, "Search endpoints")),
    live(view, load, render),
  ];
}

/** @param {import("../live.js").View} view */
function stateTabs(view) {
  const current = view.params.get("state") ?? "";
  /** @type {(label: string, state: string) => [string, string, boolean]} */
  const tab = (label, state) => [label, "/endpoints" + queryString({ app: view.params.get("app"), state }), state === current];
  return tabs(tab("All", ""), tab("Online", "online"), tab("Offline", "offline"));
}
