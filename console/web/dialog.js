// Modal dialogs, and the toasts that confirm what they did.

import { errorMessage } from "./api.js";
import { h, patch } from "./dom.js";
import { refresh } from "./live.js";
import { button } from "./components.js";

/** @import { Child } from "./dom.js" */

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} text */
export function toast(text) {
  const note = toasts.appendChild(h("p", {}, text));
  setTimeout(() => note.remove(), 5000);
}

/**
 * @typedef {object} DialogOptions
 * @property {string} title
 * @property {string} confirm the label of the button that submits
 * @property {boolean} [danger]
 * @property {() => Promise<unknown>} [submit] does the work. If it fails, the dialog stays open
 *   and shows why. A dialog without it only informs, and Escape does not close it, since it may show a key only once
 */

/**
 * Opens a dialog, and returns a signal that aborts when it has closed.
 * @param {DialogOptions} options
 * @param {Child[]} body
 */
export function openDialog({ title, confirm, danger, submit }, ...body) {
  const open = new AbortController();
  const problem = h("div", { role: "alert", class: "notices" });
  const accept = h("button", { class: danger ? "danger solid" : "primary" }, confirm);
  const form = h("form", { onsubmit }, h("h2", {}, title), ...body, problem,
    h("footer", {}, submit && button("Cancel", () => dialog.close()), accept));
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title, closedby: !submit && "none", onclose }, form);

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (accept.ariaDisabled) return;
    accept.ariaDisabled = "true";
    try {
      await submit?.();
      dialog.close();
    } catch (error) {
      if (dialog.open) patch(problem, h("p", { class: "notice bad" }, errorMessage(error)));
      else toast(errorMessage(error));
    }
    accept.ariaDisabled = null;
    refresh();
  }
  function onclose() {
    open.abort();
    dialog.remove();
  }
  document.body.append(dialog);
  dialog.showModal();
  return open.signal;
}
