// Says what a new list of permissions would change, before it is saved.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { loadOnce } from "../live.js";
import { muted } from "../components.js";

const maxListed = 10;
const maxPageSize = 1000;

/**
 * Whether a name fits a pattern, in which * stands for any text, as in the router.
 * If the name is a pattern too, all that fits it then fits the first.
 * @param {string} pattern
 * @param {string} name
 */
function matches(pattern, name) {
  if (!pattern.includes("*")) return pattern === name;
  const [first = "", ...middle] = pattern.split("*");
  const last = middle.pop() ?? "";
  if (!name.startsWith(first)) return false;
  let rest = name.slice(first.length);
  for (const part of middle) {
    const at = rest.indexOf(part);
    if (at < 0) return false;
    rest = rest.slice(at + part.length);
  }
  return rest.endsWith(last);
}

/** @typedef {{ entry: string, app: string, service: string }} Permission */

/**
 * @param {string} entry
 * @returns {Permission}
 */
function parse(entry) {
  const [app = "", service = "*"] = entry.split("/");
  return { entry, app, service };
}

/**
 * Returns the patterns of the services of an app that the permissions allow.
 * @param {Permission[]} permissions
 * @param {string} app
 */
const servicesOf = (permissions, app) => permissions.filter((permission) => matches(permission.app, app)).map(({ service }) => service);

async function loadAppNames() {
  /** @type {Set<string>} */
  const names = new Set();
  for (let offset = 0; ; offset += maxPageSize) {
    /** @type {API.AppList} */
    const { apps, total } = await get("/apps", { offset, limit: maxPageSize, brief: true });
    for (const app of apps) names.add(app.name);
    if (offset + maxPageSize >= total) return names;
  }
}

/**
 * A sentence that ends in a list, or nothing if the list is empty.
 * @param {string} start
 * @param {string[]} items
 * @param {string} [style]
 */
const listing = (start, items, style) => items.length > 0 && h("p", { class: style }, start, " ",
  items.slice(0, maxListed).map((item, i) => [i > 0 && ", ", h("code", {}, item)]),
  items.length > maxListed && ` and ${count(items.length - maxListed)} more`);

/**
 * @param {API.AppDetail} app
 * @param {string[]} entries the new list
 * @param {Set<string>} names those of all apps
 * @param {API.Graph} graph the calls to and from the app
 */
function describeChange(app, entries, names, { edges, total }) {
  const kept = new Set(entries);
  const after = [...kept].map(parse);
  const removed = app.may_call.filter((entry) => !kept.has(entry)).map(parse);
  // The router counts calls by the two apps, so which services were called is not known.
  const affected = edges.filter(({ from }) => from === app.name).flatMap(({ to }) => {
    const lost = servicesOf(removed, to);
    const left = lost.length ? servicesOf(after, to) : [];
    return lost.every((service) => left.some((pattern) => matches(pattern, service))) ? [] : [{ to, cutOff: !left.length }];
  });
  const allNames = [...names];
  const unknown = after.filter(({ app }) => !(app.includes("*") ? allNames.some((name) => matches(app, name)) : names.has(app)));
  return [
    listing("This takes away:", removed.map(({ entry }) => entry)) || h("p", {}, "This takes no entry away."),
    listing(`${app.name} has been calling these apps, and would no longer be allowed to:`, affected.filter(({ cutOff }) => cutOff).map(({ to }) => to), "notice"),
    listing(`${app.name} has been calling these apps, and would lose some of their services:`, affected.filter(({ cutOff }) => !cutOff).map(({ to }) => to), "notice"),
    listing("These entries name no app. They can be saved, for apps that are added later:", unknown.map(({ entry }) => entry), "notice"),
    removed.length > 0 && muted("Only the calls under this leader were checked, and no posts.",
      total > edges.length && ` Of its ${count(total)} links in the call graph, only the busiest ${count(edges.length)} were.`),
  ];
}

/**
 * The preview of the dialog that replaces an app's permissions.
 * @param {API.AppDetail} app
 * @param {() => string[]} entries gives the list as it has been typed
 */
export function permissionsPreview(app, entries) {
  const appNames = loadOnce(loadAppNames);
  return {
    load: () => Promise.all([appNames(), get("/graph", { app: app.name, limit: maxPageSize, brief: true })]),
    render: (/** @type {[Set<string>, API.Graph]} */ [names, graph]) => describeChange(app, entries(), names, graph),
  };
}
