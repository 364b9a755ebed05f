// The sign-in form.

import { errorMessage, send } from "../api.js";
import { h, patch } from "../dom.js";
import { field } from "../components.js";

/**
 * Takes the window over, and resolves once a key has been accepted.
 * @param {string} reason why an earlier attempt failed, if one did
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
    document.body.replaceChildren(h("main", { class: "sign-in" }, h("form", { class: "card", onsubmit },
      h("img", { src: "web/logo.svg", alt: "" }),
      h("h1", {}, "Sign in to SOE"),
      field("Admin key or viewer key", key, ["The nodes' ", h("code", {}, "--admin-key"), " or ", h("code", {}, "--viewer-key"), "."]),
      problem,
      h("button", { class: "primary" }, "Sign in"))));
    showError(reason);
  });
}
