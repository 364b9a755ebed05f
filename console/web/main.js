// Signs in, draws the frame, and shows the page that the URL's fragment names.
//
// A page is a function in pages/ that takes a View and returns elements. It builds
// them with dom.js and components.js, loads data with api.js, and keeps that data
// fresh with live.js. To add one, list it in pages below.

import { errorMessage, APIError, get, queryString, send } from "./api.js";
import { clearToasts, dismissDialogs, showScreen } from "./dialog.js";
import { h, patch } from "./dom.js";
import { poll, refresh } from "./live.js";
import { button, empty, heading, icon, link, status } from "./components.js";
import { app } from "./pages/app.js";
import { apps } from "./pages/apps.js";
import { blacklist } from "./pages/blacklist.js";
import { call } from "./pages/call.js";
import { calls } from "./pages/calls.js";
import { cluster } from "./pages/cluster.js";
import { dispatchers } from "./pages/dispatchers.js";
import { endpoints } from "./pages/endpoints.js";
import { events } from "./pages/events.js";
import { graph } from "./pages/graph.js";
import { mailbox, mailboxes } from "./pages/mailboxes.js";
import { overview, verdicts } from "./pages/overview.js";
import { sessions } from "./pages/sessions.js";
import { signIn, signOut } from "./pages/sign-in.js";

/** @typedef {(view: import("./live.js").View) => import("./dom.js").Child} Page */

/**
 * The pages, in the order of the menu. detail shows the paths below one, and
 * icon is an SVG path in a box of 24 by 24.
 * @type {Array<{ path: string, title: string, page: Page, detail?: Page, icon: string }>}
 */
const pages = [
  { path: "", title: "Overview", page: overview, icon: "M3 12h4l3-7 4 14 3-7h4" },
  { path: "apps", title: "Apps", page: apps, detail: app, icon: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z" },
  { path: "endpoints", title: "Endpoints", page: endpoints, icon: "M7 3h10v18H7zM11 17.5h2" },
  { path: "graph", title: "Call graph", page: graph, icon: "M3 9h5v6H3zM16 3h5v6h-5zM16 15h5v6h-5zM8 12c5 0 3-6 8-6M8 12c5 0 3 6 8 6" },
  { path: "calls", title: "Calls", page: calls, icon: "M4 6h16M4 12h16M4 18h10" },
  { path: "sessions", title: "Sessions", page: sessions, icon: "M9 3v4M15 3v4M6 7h12v4a6 6 0 0 1-12 0zM12 17v4" },
  { path: "mailboxes", title: "Mailboxes", page: mailboxes, detail: mailbox, icon: "M3 6h18v12H3zM3 7l9 6 9-6" },
  { path: "dispatchers", title: "Dispatchers", page: dispatchers, icon: "M3 7h7M3 12h7M3 17h7M14 12h7M18 8l4 4-4 4" },
  { path: "blacklist", title: "Blacklist", page: blacklist, icon: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M6 6l12 12" },
  { path: "cluster", title: "Cluster", page: cluster, icon: "M4 4h16v6H4zM4 14h16v6H4zM8 7h1M8 17h1" },
  { path: "call", title: "Try a call", page: call, icon: "M7 4l13 8-13 8z" },
  { path: "events", title: "Events", page: events, icon: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2" },
];

/** @type {Page} */
const notFound = () => [heading("No such page", ""), empty("Nothing is at this address", link("/", "Go to the overview"))];

/** @param {string} text */
function decodeSegment(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    // Someone has typed a "%" that is part of an endpoint's name.
    return text;
  }
}

/** Parses a fragment of the form #/PATH/SUBJECT?QUERY. */
function currentRoute() {
  const [, path = "", subject = "", query] = /^#\/([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash) ?? [];
  return { path, subject: decodeSegment(subject).replace(/^~/, ""), params: new URLSearchParams(query) };
}

/**
 * Runs the console until signal aborts.
 * @param {API.Identity} me
 * @param {AbortSignal} signal
 */
function run(me, signal) {
  const menu = h("nav", { "aria-label": "Pages" });
  const verdict = h("div", { class: "verdict-link" });
  const banner = h("div", { class: "banner", role: "alert" });
  const main = h("main", { tabindex: -1 });
  showScreen(
    button("Skip to the page", () => main.focus(), { class: "skip" }),
    h("div", { class: "frame" },
      h("header", { class: "sidebar" },
        h("a", { class: "brand", href: "#/" }, h("img", { src: "web/logo.svg", alt: "" }), "SOE"), menu,
        h("div", { class: "about" }, verdict, h("small", {}, `${me.role === "admin" ? "Admin" : "Viewer"} on ${me.node}`),
          h("div", {}, button("Theme", switchTheme, { class: "small" }), button("Sign out", () => signOut(me), { class: "small" })))),
      h("div", { class: "content" }, banner, main)));

  let pageAbort = new AbortController();
  function show() {
    const { path, subject, params } = currentRoute();
    if (path === "sign-in") return void start();
    pageAbort.abort();
    pageAbort = new AbortController();
    const pageSignal = AbortSignal.any([signal, pageAbort.signal]);
    const entry = pages.find((page) => page.path === path);
    patch(menu, pages.map((page) => h("a", { href: `#/${page.path}`, "aria-current": page === entry && "page" }, icon(page.icon), page.title)));
    menu.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    document.title = `${subject || entry?.title || "No such page"} · SOE`;
    let ownHash = location.hash;
    /** @param {import("./api.js").Query} changes */
    function set(changes) {
      // The URL changes before hashchange fires, and a timer of this page can run in between.
      if (pageSignal.aborted || location.hash !== ownHash) return;
      for (const [name, value] of Object.entries(changes)) {
        if (value) params.set(name, String(value));
        else params.delete(name);
      }
      history.replaceState(null, "", location.hash.replace(/\?.*|^$/, (old) => (old ? "" : "#/")) + queryString(Object.fromEntries(params)));
      ownHash = location.hash;
      refresh();
    }
    const page = (subject ? entry?.detail : entry?.page) ?? notFound;
    main.replaceChildren(h("div", { class: "stack" }, page({ subject, params, set, admin: me.role === "admin", signal: pageSignal })));
  }
  addEventListener("hashchange", () => {
    dismissDialogs();
    show();
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }, { signal });
  addEventListener("signed-out", () => {
    clearToasts();
    void askForKey("");
  }, { signal });
  addEventListener("sign-in-ended", () => askForKey("Your sign-in has ended. Sign in again to go on."), { signal });
  show();

  poll(signal, () => get("/health"), (/** @type {API.Health} */ health) => {
    patch(verdict, link("/", status(...verdicts[health.verdict])));
    patch(banner, health.verdict === "down" && h("p", {}, `There is no leader. The console shows what ${me.node} knows. `, link("/cluster", "See the nodes")));
  }, (error) => {
    patch(verdict, status("Unknown", "plain"));
    patch(banner, h("p", {}, error instanceof APIError && error.code === "late" ? `${me.node} is slow to answer.` : errorMessage(error), " Any other node serves the same console."));
  });
}

function switchTheme() {
  const dark = (document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  const next = dark ? "light" : "dark";
  document.documentElement.dataset.theme = next;
  localStorage.setItem("soe-theme", next);
}

let screen = new AbortController();

/** Stops the console or the sign-in form, and clears what it shows. The result aborts when the next one is stopped. */
function nextScreen() {
  screen.abort();
  screen = new AbortController();
  dismissDialogs();
  showScreen();
  return screen.signal;
}

/**
 * Shows the sign-in form, and then runs the console.
 * @param {string} reason
 */
async function askForKey(reason) {
  addEventListener("hashchange", start, { signal: nextScreen() });
  await signIn(reason);
  await start();
}

/** Finds out who is signed in, asks for a key if nobody is, and then runs the console. */
async function start() {
  const signal = nextScreen();
  // A link may carry a key. It is in the fragment, which no server or proxy sees.
  const { path, params } = currentRoute();
  const key = path === "sign-in" && params.get("key");
  if (path === "sign-in") history.replaceState(null, "", "#/");
  /** @type {API.Identity} */
  let me;
  try {
    me = await (key ? send("POST", "/sign-in", { key }) : get("/me"));
  } catch (error) {
    if (!signal.aborted) void askForKey(!key && error instanceof APIError && error.code === "bad_credentials" ? "" : errorMessage(error));
    return;
  }
  if (!signal.aborted) run(me, signal);
}

// The key "/" focuses the page's search box.
addEventListener("keydown", (event) => {
  const search = document.querySelector("main input[type=search]");
  const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (event.key === "/" && !typing && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});

const theme = localStorage.getItem("soe-theme");
if (theme) document.documentElement.dataset.theme = theme;
void start();
