// Signing in and out.

import { apiRoot, errorMessage, send } from "../api.js";
import { showScreen } from "../dialog.js";
import { h, patch } from "../dom.js";
import { field } from "../components.js";

// This tells the console's other tabs of a sign-out, which they could not learn from a node that is down.
const otherTabs = new BroadcastChannel("sign-out " + apiRoot);
otherTabs.onmessage = () => dispatchEvent(new Event("signed-out"));

/**
 * Signs the browser out without waiting for the node, and fires the event "signed-out" in each tab.
 * @param {API.Identity} me
 */
export function signOut(me) {
  for (const name of me.nonce_cookies) document.cookie = `${name}=; Path=${apiRoot}; Max-Age=0`;
  // A token is of no use without its nonce, so it does not matter if the node cannot clear it.
  send("POST", "/sign-out").catch(() => {});
  otherTabs.postMessage(null);
  dispatchEvent(new Event("signed-out"));
}

/**
 * Takes the window over, and resolves once a key has been accepted.
 * @param {string} reason why an earlier attempt failed or the last sign-in ended, if that is news
 * @returns {Promise<void>}
 */
export function signIn(reason) {
  return new Promise((resolve) => {
    const key = h("input", { name: "key", type: "password", required: true, autocomplete: "current-password" });
    const problem = h("div", { role: "alert", class: "notices" });
    /** @param {string} text */
    function showError(text) {
      patch(problem, text && h("p", { class: "notice bad" }, text));
      key.focus();
      key.select();
    }
    /** @param {Event} event */
    function onsubmit(event) {
      event.preventDefault();
      send("POST", "/sign-in", { key: key.value }).then(() => resolve(), (error) => showError(errorMessage(error)));
    }
    document.title = "Sign in · SOE";
    showScreen(h("main", { class: "sign-in" }, h("form", { class: "card", onsubmit },
      h("img", { src: "web/logo.svg", alt: "" }),
      h("h1", {}, "Sign in to SOE"),
      field("Admin key or viewer key", key, ["The nodes' ", h("code", {}, "--admin-key"), " or ", h("code", {}, "--viewer-key"), "."]),
      problem,
      h("button", { class: "primary" }, "Sign in"))));
    showError(reason);
  });
}
