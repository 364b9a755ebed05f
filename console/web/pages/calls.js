// The leader's log of recent calls, and one call at length.

import { APIError, appPath, get, queryString } from "../api.js";
import { h } from "../dom.js";
import { addressOf, bytes, count, dateTime, latency, plural, timeOfDay, unknown } from "../format.js";
import { live } from "../live.js";
import { badge, button, callsLink, card, empty, facts, heading, link, muted, searchBox, searchOtherTab, table, tabs, twoLines, userText } from "../components.js";

const shown = 100;

/** The code under which the router counts all the errors that handlers return, whatever their own codes. */
export const handlerErrors = "provider";

/** The parameters of the URL that narrow the list, beside the tabs and the search. */
const narrowing = { app: "To", caller: "From", service: "Service", instance: "Instance", outcome: "Outcome", trace: "Trace", id: "Id" };

/**
 * Returns the filter that a user's search stands for.
 * @param {string} text
 */
function searchFilter(text) {
  if (/^\d+-\d+$/.test(text)) return { id: text };
  if (/^([\da-f]{2}-)?[\da-f]{32}(-|$)/i.test(text)) return { trace: text };
  return text ? { app: text } : {};
}

/** @param {string} name */
const appExists = (name) => get(appPath(name)).then(() => true, (error) => {
  if (error instanceof APIError && error.code === "not_found") return false;
  throw error;
});

/**
 * Loads the calls that match. The leader finds them only by an app's whole name, so if it has none and
 * the filter's app does not exist, the answer also names the apps that have that text in their names.
 * @param {import("../api.js").Query} filter
 * @returns {Promise<API.CallList & { similar: string[] }>}
 */
async function loadCalls(filter) {
  /** @type {API.CallList} */
  const list = await get("/calls", { ...filter, limit: shown });
  if (list.total || !filter.app) return { ...list, similar: [] };
  /** @type {API.AppList} */
  const { apps, total } = await get("/apps", { search: filter.app, limit: 10, brief: true });
  const names = apps.map((app) => app.name);
  const text = String(filter.app);
  const isApp = names.includes(text) || (total > names.length && await appExists(text));
  return { ...list, similar: isApp ? [] : names };
}

/** @param {API.CallRecord} call */
const outcome = (call) => badge(userText(call.outcome), call.failed_by ? "bad" : "good");

/** @param {API.CallRecord} call */
const caller = (call) => [userText(call.caller), !!call.caller_instance && muted(` #${call.caller_instance}`)];

/** @param {API.CallRecord} call */
const target = (call) => userText(`${addressOf(call.endpoint, call.app)}/${call.service}`);

/** @param {API.CallRecord} call */
const instance = (call) => (call.instance ? `#${call.instance}` : userText(call.endpoint));

/** @param {API.CallRecord[]} calls */
const list = (calls) => table(calls, (call) => `${call.id} ${call.time}`,
  { title: "Call", cell: (call) => twoLines(timeOfDay(call.time), call.id ? callsLink({ id: call.id }, call.id) : unknown) },
  { title: "Caller", cell: caller },
  { title: "Target", cell: (call) => twoLines(target(call), [call.kind, !!call.session && !!call.instance && `, at instance #${call.instance}`]) },
  { title: "Outcome", cell: (call) => h("span", { class: "chips" }, outcome(call), call.slow && badge("slow", "warn"), call.resent && badge("resent")) },
  { title: "Request / answer", number: true, cell: (call) => `${bytes(call.request_bytes)} / ${bytes(call.answer_bytes)}` },
  { title: "Queue", number: true, cell: (call) => latency(call.queue_us / 1000) },
  { title: "Handler", number: true, cell: (call) => latency(call.handler_us / 1000) });

/** @param {API.CallRecord} call */
function explain(call) {
  return card(`Call ${call.id}`, link("/calls", "All calls"), facts(
    ["Outcome", [outcome(call), call.failed_by && muted(` from the ${call.failed_by}`)]],
    ["Reason", call.reason && userText(call.reason)],
    ["Ended", `${dateTime(call.time)}, at ${call.node}`],
    ["Caller", caller(call)],
    ["Target", [target(call), muted(` ${call.kind}`)]],
    ["Instance", call.session ? [instance(call), muted(` session ${call.session}`)] : "None had it"],
    ["Message", !!call.attempt && `${call.message_id}, attempt ${call.attempt}`],
    ["Request / answer", `${bytes(call.request_bytes)} / ${bytes(call.answer_bytes)}`],
    ["In the queue", latency(call.queue_us / 1000)],
    ["In the handler", latency(call.handler_us / 1000)],
    ["Resent", call.resent ? "Yes" : "No"],
    ["Trace", call.trace_id && callsLink({ trace: call.trace_id }, call.trace_id)]));
}

/** @typedef {{ query: string, list: Awaited<ReturnType<typeof loadCalls>> }} Reading */

/**
 * The list that is paused. It outlasts its page, so that Back from a call returns to the same rows.
 * @type {Reading | undefined}
 */
let pausedReading;
// The next key to sign in may be the viewer's, which must not see all that an admin's has read.
for (const event of ["signed-out", "sign-in-ended"]) addEventListener(event, () => (pausedReading = undefined));

/** @param {import("../live.js").View} view */
export function calls(view) {
  const { params } = view;
  const [failed, slow] = [params.has("failed"), params.has("slow")];
  const narrowed = Object.fromEntries(Object.keys(narrowing).map((name) => [name, params.get(name)]));
  const filter = () => ({ ...narrowed, failed, slow, ...searchFilter(params.get("search") ?? "") });

  /** @type {Reading | undefined} */
  let last;
  // A busy list moves too fast to be read, so it can be paused. A new search loads it all the same.
  async function load() {
    const [query, paused] = [queryString(filter()), params.has("paused")];
    last = paused && pausedReading?.query === query ? pausedReading : { query, list: await loadCalls(filter()) };
    if (paused && !view.signal.aborted) pausedReading = last;
    return last.list;
  }
  const pauseLabel = () => (params.has("paused") ? "Resume" : "Pause");
  const pause = button(pauseLabel(), () => {
    const paused = !params.has("paused");
    pausedReading = paused ? last : undefined;
    view.set({ paused });
    pause.textContent = pauseLabel();
  });

  /** Names the parameters that narrow the list, except for one that the search replaces. */
  function scope() {
    const search = params.get("search") ?? "";
    const conditions = Object.entries(narrowing).filter(([name]) => narrowed[name] && !(name in searchFilter(search)));
    /** @param {string} name */
    const valueOf = (name) => (name === "outcome" && narrowed[name] === handlerErrors ? "any handler error" : narrowed[name] ?? "");
    return conditions.length > 0 && [
      conditions.map(([name, label]) => h("span", {}, `${label} `, h("b", {}, userText(valueOf(name))))),
      callsLink({ failed, slow, search }, "Show all"),
    ];
  }
  /** @param {import("../api.js").Query} kind */
  const path = (kind) => "/calls" + queryString({ ...narrowed, id: "", ...kind });
  return [
    heading("Calls", "The leader keeps the failed, slow and resent calls, and a sample of the others. It never keeps a payload.",
      tabs(["All", path({}), !failed && !slow], ["Failed", path({ failed: true }), failed], ["Slow", path({ slow: true }), slow]),
      searchBox(view, "App, call id or trace id"), pause),
    live(view, load, ({ calls, total, leader, slow_ms, similar }) => {
      if (similar.length) {
        return card("No calls", scope(), empty("Calls are found by an app's whole name",
          "Choose one: ", similar.map((app, i) => [i > 0 && ", ", callsLink({ ...narrowed, failed, slow, app }, app)])));
      }
      if (!total) {
        const search = params.get("search");
        return card("No calls", scope(), empty(`${leader}, the leader, keeps no such call`,
          `A call is listed when it ends, and is slow from ${latency(slow_ms)}. Calls that ended under another leader are only in its access log.`,
          search && (failed || slow) && searchOtherTab(failed ? "Failed" : "Slow", "All", path({ search }))));
      }
      if (/** @type {import("../api.js").Query} */ (filter()).id) return calls.map(explain);
      return card(total > calls.length ? `The latest ${calls.length} of ${count(total)} calls` : plural(total, "call"), scope(), list(calls));
    }),
  ];
}
