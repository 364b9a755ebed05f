// Keeps a part of a page up to date, and says so when it no longer is.

import { errorMessage, APIError } from "./api.js";
import { h, patch } from "./dom.js";
import { duration } from "./format.js";

/** @import { Child } from "./dom.js" */

/**
 * What a page is given.
 * @typedef {object} View
 * @property {string} subject the rest of the path, such as an app's name
 * @property {URLSearchParams} params the query, which a page changes through set
 * @property {(changes: import("./api.js").Query) => void} set changes the query and refreshes
 * @property {boolean} admin whether the key may change things
 * @property {AbortSignal} signal aborts when the page is left
 */

const usualInterval = 2000;
// A read that waits for a leader takes seconds to fail, so the page says after this
// many milliseconds that it is late.
const lateAfter = 2500;

/** Makes every live part load again now. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/**
 * Returns a load that keeps its first answer. It tries again only after a failure.
 * @template T
 * @param {() => Promise<T>} load
 */
export function loadOnce(load) {
  /** @type {Promise<T> | undefined} */
  let answer;
  return () => (answer ??= load().catch((error) => {
    answer = undefined;
    throw error;
  }));
}

/**
 * Runs load now, after each interval and at each refresh, while the tab is visible.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(data: T) => void} loaded
 * @param {(error: unknown) => void} failed
 * @param {number} [interval] the milliseconds after a load that succeeds. One that fails is repeated at the usual interval
 */
export function poll(signal, load, loaded, failed, interval = usualInterval) {
  let timer = 0;
  let latest = 0;
  async function run() {
    const sequence = ++latest;
    // A refresh can start a newer load, and then this one's result is ignored.
    const current = () => sequence === latest && !signal.aborted;
    clearTimeout(timer);
    if (document.hidden) return;
    timer = setTimeout(() => failed(new APIError("late", "the answer is late")), lateAfter);
    let pause = usualInterval;
    try {
      const data = await load();
      pause = interval;
      if (current()) loaded(data);
    } catch (error) {
      if (!(error instanceof APIError)) reportError(error);
      if (current()) failed(error);
    }
    if (!current()) return;
    clearTimeout(timer);
    timer = setTimeout(run, pause);
  }
  addEventListener("refresh", run, { signal });
  document.addEventListener("visibilitychange", run, { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  void run();
}

/**
 * Returns an element that shows render(data). When a load fails the last data
 * stays, dimmed and with its age. render's second argument draws it again, and
 * its third says that the data is such old data.
 * @template T
 * @param {{ signal: AbortSignal }} view
 * @param {() => Promise<T>} load
 * @param {(data: T, redraw: () => void, stale: boolean) => Child} render
 * @param {number} [interval] as for poll
 */
export function live(view, load, render, interval) {
  const notice = h("div", { class: "notices" });
  const content = h("div", { class: "stack" }, h("p", { class: "loading" }, "Loading…"));
  /** @type {{ data: T, at: number } | undefined} */
  let last;
  let message = "";
  const redraw = () => patch(content, last && render(last.data, redraw, message !== ""));
  poll(view.signal, load, (data) => {
    last = { data, at: Date.now() };
    message = "";
    content.classList.remove("stale");
    patch(notice);
    redraw();
  }, (error) => {
    const code = error instanceof APIError ? error.code : "";
    if (code !== "late" || !message) message = errorMessage(error);
    // These errors mean that the old data is wrong, and not just stale, so it is dropped.
    if (code === "not_found" || code === "bad_request") last = undefined;
    content.classList.add("stale");
    patch(notice, h("p", { class: "notice" }, message, last && ` This is from ${duration(Date.now() - last.at)} ago.`));
    redraw();
  }, interval);
  return h("div", { class: "live" }, notice, content);
}
