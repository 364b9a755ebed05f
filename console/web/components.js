// The components that pages are made of. components.css styles them.

import { appPath, queryString } from "./api.js";
import { h, svg } from "./dom.js";
import { addressOf, count, latency, percent, rate } from "./format.js";

/** @import { Child, Props } from "./dom.js" */
/** @import { View } from "./live.js" */
/** @typedef {"good" | "warn" | "bad" | "accent" | "plain"} Tone */

/**
 * @param {Child} title
 * @param {string} about
 * @param {Child[]} actions
 */
export const heading = (title, about, ...actions) =>
  h("header", { class: "heading" }, h("div", {}, h("h1", {}, title), about && h("p", {}, about)), h("div", { class: "actions" }, ...actions));

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Child[]} body
 */
export const card = (title, aside, ...body) =>
  h("section", { class: "card" }, title && h("header", {}, h("h2", {}, title), h("div", { class: "aside" }, aside)), ...body);

/**
 * What a card shows in place of an empty list.
 * @param {string} title
 * @param {Child[]} advice
 */
export const empty = (title, ...advice) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, ...advice));

/**
 * @param {Child} text
 * @param {Tone} [tone]
 */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/**
 * @param {Child} text
 * @param {Tone} tone
 */
export const status = (text, tone) => h("span", { class: "status" }, h("i", { class: `dot ${tone}` }), text);

/** @param {Child[]} text */
export const muted = (...text) => h("span", { class: "muted" }, ...text);

/**
 * Shows what a client or an admin wrote, isolated so that right-to-left
 * characters in it cannot reorder the text around it.
 * @param {string | undefined} text
 */
export const userText = (text) => h("bdi", { class: "user-text" }, text);

/**
 * Shows HOST:PORT. An IPv4 address stays on one line, while an IPv6 address or a host name may need more.
 * @param {string | undefined} address
 */
export const networkAddress = (address) => h("code", { class: /^[\d.]+:\d+$/.test(address ?? "") && "unbroken" }, address);

/**
 * @param {string} path
 * @param {Child} text
 */
export const link = (path, text) => h("a", { href: "#" + path }, text);

/**
 * Links to the calls that match a filter.
 * @param {import("./api.js").Query} filter
 * @param {Child} text
 */
export const callsLink = (filter, text) => link("/calls" + queryString(filter), text);

/**
 * Links a count of errors, unless it is 0, to the failed calls behind it.
 * @param {number | undefined} errors
 * @param {import("./api.js").Query} filter
 * @param {Child} text
 */
export const errorsLink = (errors, filter, text) => (errors ? callsLink({ ...filter, failed: true }, text) : text);

/** @param {string} name */
export const appLink = (name) => h("a", { href: "#" + appPath(name), class: "name" }, name);

/**
 * Links to an app, or to one of its endpoints.
 * @param {string | undefined} endpoint
 * @param {string} app
 */
export const addressLink = (endpoint, app) => (endpoint
  ? h("a", { href: "#/endpoints" + queryString({ app, search: addressOf(endpoint, app) }), class: "name endpoint" }, userText(addressOf(endpoint, app)))
  : appLink(app));

/**
 * @param {Child} first
 * @param {Child} second
 */
export const twoLines = (first, second) => h("div", { class: "lines" }, h("div", {}, first), second && h("small", {}, second));

/**
 * A list of labelled values. One that is empty, false or 0 is left out.
 * @param {Array<[label: string, value: Child]>} entries
 */
export const facts = (...entries) =>
  h("dl", { class: "facts" }, entries.map(([label, value]) => !!value && [h("dt", {}, label), h("dd", {}, value)]));

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {Props} [props]
 */
export const button = (label, onclick, props = {}) => h("button", { type: "button", onclick, ...props }, label);

/** @param {string} path */
export const icon = (path) => svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: path }));

/**
 * A row of headline numbers.
 * @param {Array<[label: string, value: Child, note?: Child]>} entries
 */
export const tiles = (...entries) =>
  h("dl", { class: "tiles" }, entries.map(([label, value, note]) =>
    h("div", {}, h("dt", {}, label), h("dd", { class: "figure" }, value), h("dd", { class: "note" }, note))));

/**
 * @param {API.Rates | null} rates
 * @param {string} [app] whose calls they are
 * @returns {Parameters<typeof tiles>}
 */
export const rateTiles = (rates, app) => [
  ["Calls / s", rate(rates?.calls_per_second), rates ? "over the last 10 s" : "no current figures"],
  ["Errors / s", errorRate(rates, { app }), rates?.calls_per_second ? `${percent(rates.errors_per_second / rates.calls_per_second)} of calls` : ""],
  ["Latency p99", h("span", { class: "unbroken" }, latency(rates?.p99_ms)), rates?.p50_ms ? `p50 ${latency(rates.p50_ms)}` : ""],
];

/**
 * The tile that counts the endpoints of an app or of all, unless there are none.
 * @param {{ endpoints: number, offline_endpoints: number, name?: string } | null} counts
 * @returns {Parameters<typeof tiles>}
 */
export const endpointTiles = (counts) => (counts && counts.endpoints + counts.offline_endpoints > 0
  ? [["Endpoints online", count(counts.endpoints), link("/endpoints" + queryString({ app: counts.name }), `See all ${count(counts.endpoints + counts.offline_endpoints)}`)]]
  : []);

/**
 * Whether 5% or more of the calls fail.
 * @param {API.Rates | null} rates
 */
export const failing = (rates) => !!rates?.errors_per_second && rates.errors_per_second >= 0.05 * rates.calls_per_second;

/**
 * @param {API.Rates | null} rates
 * @param {import("./api.js").Query} filter selects their calls
 */
export const errorRate = (rates, filter) =>
  errorsLink(rates?.errors_per_second, filter, h("span", { class: failing(rates) && "text-bad" }, rate(rates?.errors_per_second)));

/**
 * A horizontal bar that is full when value reaches max.
 * @param {number} value
 * @param {number} max
 * @param {Tone} [tone]
 */
export const bar = (value, max, tone = "accent") =>
  svg("svg", { class: `bar ${tone}`, "aria-hidden": "true" },
    svg("rect", { class: "track", width: "100%", height: "100%", rx: 3 }),
    svg("rect", { width: `${max > 0 ? Math.min(100, (100 * value) / max) : 0}%`, height: "100%", rx: 3 }));

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title none for the column of actions
 * @property {(row: T) => Child} cell
 * @property {boolean} [number]
 * @property {{ active: boolean, ascending: boolean, choose: () => void }} [sort]
 */

/**
 * A table with a row for each of rows. A column that is false is left out.
 * At phone width each row becomes a block of labelled values.
 * @template T
 * @param {T[]} rows
 * @param {(row: T) => string | number} key
 * @param {Array<Column<T> | false>} given
 */
export function table(rows, key, ...given) {
  const columns = given.filter((column) => column !== false);
  /** @param {Column<T>} column */
  const kind = (column) => (column.number ? "number" : !column.title && "row-actions");
  const head = columns.map((column) => {
    const { title, sort } = column;
    return h("th", { scope: "col", class: kind(column), "aria-sort": sort?.active && (sort.ascending ? "ascending" : "descending") },
      sort ? button(title, sort.choose) : title || h("span", { class: "visually-hidden" }, "Actions"));
  });
  return h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, head)),
    h("tbody", {}, rows.map((row) => h("tr", { "data-key": key(row) },
      columns.map((column) => h("td", { class: kind(column), "data-title": column.title }, column.cell(row))))))));
}

export const pageSize = 50;

/** @type {(label: string, go: false | (() => void)) => Child} */
const step = (label, go) => button(label, () => go && go(), { class: "small", "aria-disabled": !go && "true" });

/**
 * The footer with Previous and Next, or nothing if there is only one page.
 * Drawing it can navigate: if a later page has no rows, it calls back once the drawing is done.
 * @param {number} offset which may be too high, if rows of earlier pages have gone
 * @param {number} shown
 * @param {number} total
 * @param {false | (() => void)} back
 * @param {false | (() => void)} forward
 */
export function pageButtons(offset, shown, total, back, forward) {
  if (!shown && back) queueMicrotask(back);
  const before = Math.max(0, forward ? Math.min(offset, total - shown) : total - shown);
  return (back || forward) && h("footer", { class: "pager" },
    muted(shown ? `${count(before + 1)}–${count(before + shown)} of ${count(total)}` : `${count(total)} in all`),
    step("Previous", back), step("Next", forward));
}

/**
 * Pages through a list by the offset in the page's URL.
 * @param {View} view
 * @param {number} shown
 * @param {number} total
 */
export function pager(view, shown, total) {
  const offset = Number(view.params.get("offset"));
  const lastPage = pageSize * (Math.ceil(total / pageSize) - 1);
  return pageButtons(offset, shown, total,
    offset > 0 && (() => view.set({ offset: Math.max(0, Math.min(offset - pageSize, lastPage)) })),
    offset + shown < total && (() => view.set({ offset: offset + pageSize })));
}

/**
 * Pages through a list that has no total, by the cursor "after" in the page's URL. Such cursors are long, so the earlier
 * ones are kept only while the page is open. The result draws the footer, given the cursor of the next page and the
 * number of rows on this one.
 * Drawing it can navigate: if the last page had rows and has lost them all, it goes to the previous page.
 * It stays on a page that a search has found empty.
 * @param {View} view
 */
export function cursorPager(view) {
  /** @type {string[]} The cursors of the pages that have led to this one, and its own. */
  let visitedCursors = [];
  let lastCursorWithRows = "";
  return (/** @type {string | undefined} */ next, /** @type {number} */ shown) => {
    const after = view.params.get("after") ?? "";
    visitedCursors = visitedCursors.includes(after) ? visitedCursors.slice(0, visitedCursors.indexOf(after) + 1) : [...visitedCursors, after];
    if (!after) visitedCursors = [""];
    const previous = visitedCursors.at(-2);
    if (shown) lastCursorWithRows = after;
    else if (after && after === lastCursorWithRows && !next) queueMicrotask(() => view.set({ after: previous }));
    return !!(after || next) && h("footer", { class: "pager" },
      muted(visitedCursors[0] === "" && `Page ${count(visitedCursors.length)}`),
      step(after && previous === undefined ? "First" : "Previous", !!after && (() => view.set({ after: previous }))),
      step("Next", !!next && (() => view.set({ after: next }))));
  };
}

/**
 * An input that sets the query's search as the user types, and goes back to the first page.
 * @param {View} view
 * @param {string} label
 */
export function searchBox(view, label) {
  let timer = 0;
  const input = h("input", {
    type: "search", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/", value: view.params.get("search") ?? "",
    oninput() {
      clearTimeout(timer);
      timer = setTimeout(() => view.set({ search: input.value.trim(), offset: 0, after: "" }), 150);
    },
  });
  return input;
}

/**
 * Puts what the page's search box holds now into a link. The user may have typed since it was drawn.
 * @param {{ currentTarget: HTMLAnchorElement }} event
 */
function carrySearch({ currentTarget: anchor }) {
  const input = document.querySelector("main input[type=search]");
  if (!(input instanceof HTMLInputElement)) return;
  const [path, query] = anchor.hash.split("?");
  anchor.hash = path + queryString({ ...Object.fromEntries(new URLSearchParams(query)), search: input.value.trim() });
}

/**
 * Links to the variants of a page, which keep its search. The handler of pointerdown is for
 * the browser's "Copy link" and "Open in new tab", which fire no click.
 * @param {Array<[label: string, path: string, current: boolean]>} choices
 */
export const tabs = (...choices) =>
  h("div", { class: "tabs" }, choices.map(([label, path, current]) =>
    h("a", { href: "#" + path, "aria-current": current && "true", onpointerdown: carrySearch, onclick: carrySearch }, label)));

/**
 * Says that a search has covered only the current tab, and links to the same search on another.
 * @param {string} current
 * @param {string} other
 * @param {string} path
 */
export const searchOtherTab = (current, other, path) => h("span", {}, ` Only the tab “${current}” was searched. `, link(path, `Search “${other}”`));

/**
 * @param {string} label
 * @param {Child} control
 * @param {Child} [hint]
 */
export const field = (label, control, hint) => h("label", { class: "field" }, h("span", {}, label), control, hint && h("small", {}, hint));

/**
 * @param {string} name
 * @param {Props} [props]
 */
export const textInput = (name, props = {}) => h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props });

/**
 * @param {string} name
 * @param {Array<[value: string | number, label: string]>} options
 */
export const select = (name, ...options) => h("select", { name }, options.map(([value, label]) => h("option", { value }, label)));

/**
 * A block of code with a Copy button.
 * @param {string} text
 * @param {string} label what the text is
 */
export const snippet = (text, label) =>
  h("div", { class: "snippet" }, h("pre", { "aria-label": label, role: "group" }, text),
    h("button", { type: "button", class: "small", "aria-label": `Copy ${label}`, onclick: copy }, "Copy"));

/** @param {{ currentTarget: HTMLElement }} event */
async function copy({ currentTarget: control }) {
  const pre = /** @type {HTMLElement} */ (control.previousElementSibling);
  try {
    await navigator.clipboard.writeText(pre.textContent);
    control.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from pages that came over plain HTTP.
    getSelection()?.selectAllChildren(pre);
    control.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (control.textContent = "Copy"), 1500);
}
