// The audit log of admin changes, and the session events.

import { get, queryString } from "../api.js";
import { h } from "../dom.js";
import { dateTime, plural } from "../format.js";
import { live } from "../live.js";
import { addressLink, badge, card, empty, heading, muted, networkAddress, pager, searchBox, searchOtherTab, table, tabs, userText } from "../components.js";

// This matches the separator of two changes, or a quoted text such as a ban's reason, in which
// "; " separates nothing. A quote that does not follow ": " is part of an endpoint's name.
const separatorOrQuoted = /; |: "(?:[^"\\]|\\.)*/g;

/**
 * Returns an entry's detail. If the entry lists many changes, its target counts them, and each gets a line.
 * @param {API.AuditEntry} entry
 */
export function detailLines({ target, detail = "" }) {
  if (!/^\d+ (apps|bans|sessions)(,|$)/.test(target)) return detail;
  return detail.replace(separatorOrQuoted, (found) => (found === "; " ? ";\n" : found));
}

/** @param {import("../live.js").View} view */
export function events(view) {
  const ofSessions = view.params.has("sessions");
  /** @param {string} path */
  const load = (path) => get(path, { search: view.params.get("search"), offset: view.params.get("offset") });
  /** @param {string} advice */
  function nothing(advice) {
    const search = view.params.get("search");
    if (!search) return empty("Nothing has happened yet", advice);
    const otherPath = "/events" + queryString({ sessions: !ofSessions, search });
    return empty("No event matches", "The search covers each column but the time. An IP address also finds the ranges that hold it.",
      ofSessions ? searchOtherTab("Sessions", "Admin changes", otherPath) : searchOtherTab("Admin changes", "Sessions", otherPath));
  }

  /** @param {API.AuditList} list */
  const changes = ({ entries, total }) => card(plural(total, "admin change"), "The same on every node. Beyond 1,000, the most frequent kind loses its oldest", total
    ? table(entries, (entry) => `${entry.index} ${entry.target}`,
      { title: "Time", cell: (entry) => dateTime(entry.at) },
      { title: "Change", cell: ({ action }) => badge(action, ["app.remove", "ban.add", "session.kick", "node.remove"].includes(action) ? "warn" : "plain") },
      { title: "Of", cell: (entry) => h("b", {}, userText(entry.target)) },
      { title: "Detail", cell: (entry) => userText(detailLines(entry)) },
      { title: "By", cell: (entry) => muted(userText(entry.by)) })
    : nothing("Each change of an app, a ban or the cluster is recorded here, whether it comes from the console or the CLI."),
  pager(view, entries.length, total));

  /** @param {API.EventList} list */
  const logins = ({ events, total }) => card(plural(total, "session event"), "As this node heard them. Beyond 1,000, the most frequent kind loses its oldest", total
    ? table(events, (event) => `${event.at} ${event.session}`,
      { title: "Time", cell: (event) => dateTime(event.at) },
      { title: "Event", cell: ({ event, reason }) => badge(reason ?? event, event === "login" ? "good" : event === "kicked" || event === "expired" ? "warn" : "plain") },
      { title: "App", cell: ({ app, endpoint, sn }) => [addressLink(endpoint, app), sn > 0 && muted(` #${sn}`)] },
      { title: "Address", cell: (event) => networkAddress(event.address) },
      { title: "Session", number: true, cell: (event) => muted(event.session) })
    : nothing("Logins and the ends of sessions are listed here as they happen."),
  pager(view, events.length, total));

  return [
    heading("Events", "What has happened in the cluster, newest first.",
      tabs(["Admin changes", "/events", !ofSessions], ["Sessions", "/events?sessions=true", ofSessions]), searchBox(view, "Search events")),
    ofSessions ? live(view, () => load("/events"), logins) : live(view, () => load("/audit"), changes),
  ];
}
