// The open sessions, and the connections that closed recently.

import { get, queryString, send } from "../api.js";
import { openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { addressOf, age, ago, bytes, count, plural, splitAddress, unknown } from "../format.js";
import { live } from "../live.js";
import { addressLink, badge, button, card, empty, heading, link, muted, networkAddress, pageButtons, pager, pageSize, searchBox, searchOtherTab, status, table, tabs, twoLines, userText } from "../components.js";

/** @param {API.Session} session */
export function kickButton({ session, app: appName, endpoint, address }) {
  const app = addressOf(endpoint, appName);
  const submit = () => send("DELETE", `/sessions/${session}`).then(() => toast(`Kicked a session of ${app}.`));
  return button("Kick", () => openDialog({ title: `Kick this session of ${app}?`, confirm: "Kick", danger: true, submit },
    h("p", {}, `Session ${session}, from ${address}, ends and its calls in flight fail. Its client may log in again; a ban prevents that.`)),
  { class: "small danger", "aria-label": `Kick session ${session} of ${app}` });
}

/** @type {Array<import("../components.js").Column<API.Session>>} */
const identity = [
  { title: "App", cell: (s) => twoLines([addressLink(s.endpoint, s.app), s.sn > 0 && muted(` #${s.sn}`)], s.session) },
  { title: "Name and SDK", cell: (s) => twoLines(s.name ? userText(s.name) : muted(unknown), userText(s.sdk)) },
  { title: "Address", cell: (s) => twoLines(networkAddress(s.address), s.via && `through ${s.via}`) },
];

/** @type {Record<string, string>} */
const reasons = {
  logout: "the client logged out",
  closed: "the client closed the connection",
  broken: "the connection failed",
  silent: "three heartbeats were missed",
  slow: "the client did not read its output",
  protocol: "the client sent an invalid frame",
  moved: "a newer connection took over",
  expired: "its grace ran out",
  kicked: "an admin kicked it",
  banned: "a ban covers it",
  revoked: "its key or its app is gone",
  replaced: "a newer login took its name",
  key_expired: "its key was not renewed",
};

/** @param {import("../live.js").View} view */
export function sessions(view) {
  const { params } = view;
  const closed = params.has("closed");
  const app = params.get("app");
  const without_endpoints = params.has("without_endpoints");
  // Open sessions are paged by id, and the URL has the last id of each page before this one.
  const cursors = () => params.get("after")?.split("-") ?? [];
  const load = () => get("/sessions", { app, closed, without_endpoints, search: params.get("search"), after: cursors().at(-1), offset: params.get("offset"), limit: pageSize });

  /** @param {API.SessionPage} page */
  const openList = ({ sessions, total, more }) => [
    table(sessions, (s) => s.session, ...identity,
      { title: "State", cell: (s) => (s.connected ? status("Connected", "good") : status("Detached", "warn")) },
      { title: "Age", number: true, cell: (s) => age(s.started) },
      { title: "Heartbeat", number: true, cell: (s) => ago(s.last_heartbeat) },
      { title: "Backlog out / in", number: true, cell: (s) => (s.connected ? `${bytes(s.send_backlog)} / ${bytes(s.receive_backlog)}` : unknown) },
      view.admin && { title: "", cell: kickButton }),
    pageButtons(cursors().length * pageSize, sessions.length, total,
      cursors().length > 0 && (() => view.set({ after: cursors().slice(0, -1).join("-") })),
      more && (() => view.set({ after: [...cursors(), sessions.at(-1)?.session].join("-") }))),
  ];

  /** @param {API.SessionPage} page */
  const closedList = ({ sessions, total }) => [
    table(sessions, (s) => `${s.session} ${s.closed}`, ...identity,
      { title: "Reason", cell: ({ reason = "" }) => twoLines(badge(reason, ["logout", "closed", "moved"].includes(reason) ? "plain" : "warn"), reasons[reason]) },
      { title: "Closed", number: true, cell: (s) => ago(s.closed) }),
    pager(view, sessions.length, total),
  ];

  return [
    heading("Sessions", "A session is one login. It outlives a dropped connection and a change of leader.",
      tabs(["Open", "/sessions" + queryString({ app, without_endpoints }), !closed], ["Recently closed", "/sessions" + queryString({ app, without_endpoints, closed: true }), closed]),
      searchBox(view, "Search sessions")),
    live(view, load, (/** @type {API.SessionPage} */ page) => {
      const title = closed ? `${count(page.total)} closed under this leader` : plural(page.total, "session");
      const [endpoint, appName] = splitAddress(app ?? "");
      const offersFilter = !endpoint && (without_endpoints || page.sessions.some((s) => s.endpoint));
      const scope = [
        app && [h("span", {}, "Only of ", addressLink(endpoint, appName)), link("/sessions" + queryString({ closed, search: params.get("search") }), "Show all apps")],
        offersFilter && link("/sessions" + queryString({ app, closed, search: params.get("search"), without_endpoints: !without_endpoints }), without_endpoints ? "Show endpoints too" : "Hide endpoints"),
      ];
      if (page.total) return card(title, scope, ...(closed ? closedList(page) : openList(page)));
      const otherPath = "/sessions" + queryString({ app, without_endpoints, closed: !closed, search: params.get("search") });
      return card(title, scope, params.has("search")
        ? empty("No session matches", "The search covers the app, endpoint, name, SDK, address and id, or takes a range of addresses.",
          closed ? searchOtherTab("Recently closed", "Open", otherPath) : searchOtherTab("Open", "Recently closed", otherPath))
        : empty("None yet", closed ? "The last 1,000 connections to close are listed here, with the reason." : "A session appears when a client logs in with its app's key."));
    }),
  ];
}
