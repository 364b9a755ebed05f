// Modal forms, and the short notes that confirm them.

import { explain } from "./api.js";
import { h, patch } from "./dom.js";
import { refresh } from "./live.js";
import { button } from "./parts.js";

/** @import { Child } from "./dom.js" */

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} text */
export function toast(text) {
  const note = toasts.appendChild(h("p", {}, text));
  setTimeout(() => note.remove(), 5000);
}

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} confirm the label of the button that submits
 * @property {boolean} [danger]
 * @property {() => Promise<unknown>} [submit] if it fails the dialog stays, with the
 *   reason. Without it the dialog only tells something, and a stray Escape does not dismiss that
 */

/**
 * Opens a dialog, and returns a signal that aborts when it has closed.
 * @param {Question} question
 * @param {Child[]} body
 */
export function ask({ title, confirm, danger, submit }, ...body) {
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
      if (dialog.open) patch(problem, h("p", { class: "notice bad" }, explain(error)));
      else toast(explain(error));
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
