// Modal dialogs, and the toasts that confirm what they did.

import { APIError, errorMessage, get } from "./api.js";
import { h, patch } from "./dom.js";
import { live, refresh } from "./live.js";
import { button } from "./components.js";

/** @import { Child } from "./dom.js" */

// The toasts outlast each screen, since a change can succeed after the sign-in has ended.
const toasts = document.body.appendChild(h("div", { class: "toasts", role: "status" }));

export const clearToasts = () => toasts.replaceChildren();

/** @param {string} text */
export function toast(text) {
  const note = toasts.appendChild(h("p", {}, text));
  setTimeout(() => note.remove(), 5000);
}

/**
 * Replaces all that the window shows, except for its dialogs and toasts.
 * @param {Node[]} screen
 */
export function showScreen(...screen) {
  for (const old of document.querySelectorAll("body > :not(dialog, .toasts)")) old.remove();
  document.body.prepend(...screen);
}

/** Tells the open dialogs that their page has gone. Each closes, unless it is pinned or its request is under way. */
export const dismissDialogs = () => dispatchEvent(new Event("dismiss-dialogs"));

/**
 * Reads what a dialog is about to change, and passes it to open. What the page shows may be
 * seconds old, and a change that was made against that would meet a needless conflict.
 * @param {{ signal: AbortSignal }} view
 * @param {string} path
 * @param {(data: any) => void} open
 */
export const readThenOpen = (view, path, open) => get(path).then((data) => {
  // Meanwhile the page may have been left, or another click may have opened a dialog.
  if (!view.signal.aborted && !document.querySelector("dialog")) open(data);
}, (error) => toast(errorMessage(error)));

/**
 * The conflict of a dialog whose subject no longer has the version that it was opened with.
 * @param {string} subject
 */
export const changedMeanwhile = (subject) => `${subject} has changed since this dialog opened. Cancel, and open it again to see how.`;

/** What to add to an outcome, in place of saying that nothing was done, after an attempt whose outcome is unknown. */
export const earlierAttemptNote = "An earlier attempt may have made the change.";

/**
 * @typedef {object} DialogOptions
 * @property {string} title
 * @property {string} confirm the label of the button that submits
 * @property {boolean} [danger]
 * @property {(maybeDone: boolean) => Promise<unknown>} [submit] does the work, and is told whether an earlier
 *   attempt may have done it. If it fails, the dialog stays open and shows why. A dialog without it only informs
 * @property {string} [conflict] the reason to give after "because", if submit meets a conflict
 * @property {{ load: () => Promise<any>, render: (data: any) => Child }} [preview] says below the body what
 *   submit would do, and is drawn again as the user types. The dialog cannot be submitted until that is shown
 * @property {boolean} [pinned] whether it shows what cannot be shown again, so that only its button closes it
 */

/**
 * Opens a dialog, and returns a signal that aborts when it has closed. A request cannot be
 * taken back, so the dialog stays open from the moment that it is submitted until its answer.
 * @param {DialogOptions} options
 * @param {Child[]} body
 */
export function openDialog({ title, confirm, danger, submit, conflict, preview, pinned }, ...body) {
  const open = new AbortController();
  const { signal } = open;
  const problem = h("div", { role: "alert", class: "notices" });
  const cancel = button("Cancel", () => locked || close());
  const accept = h("button", { class: danger ? "danger solid" : "primary", disabled: !!preview }, confirm);
  /** @type {(() => void) | undefined} */
  let redrawPreview;
  const effects = preview && h("div", { class: "preview", "aria-live": "polite" }, live({ signal }, preview.load, (data, redraw) => {
    accept.disabled = false;
    redrawPreview = redraw;
    return preview.render(data);
  }));
  const form = h("form", { onsubmit, oninput }, h("h2", {}, title), ...body, effects, problem, h("footer", {}, submit && cancel, accept));
  // Some browsers ignore closedby, so a locked dialog that one has closed opens again.
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title, onclose: () => (locked && !signal.aborted ? dialog.showModal() : close()) }, form);
  let locked = false;
  let dismissed = false;
  let maybeDone = false;

  /** @param {boolean} busy whether a request is under way */
  function setBusy(busy) {
    locked = busy || !!pinned;
    cancel.ariaDisabled = accept.ariaDisabled = busy ? "true" : null;
    dialog.setAttribute("closedby", locked ? "none" : "closerequest");
  }

  function oninput() {
    problem.querySelector(".refused-input")?.remove();
    redrawPreview?.();
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (!submit) return close();
    if (accept.ariaDisabled) return;
    setBusy(true);
    patch(problem, h("p", { class: "muted" }, "Waiting for the answer. The request cannot be taken back."));
    try {
      await submit(maybeDone);
      close();
    } catch (error) {
      setBusy(false);
      showFailure(error);
    }
    refresh();
  }

  /** @param {unknown} error */
  function showFailure(error) {
    const code = error instanceof APIError ? error.code : "";
    const text = conflict && code === "conflict" ? `${maybeDone ? "This attempt was refused" : "Nothing was done"}, because ${conflict}` : errorMessage(error);
    const notice = h("p", { class: "notice bad" }, text, maybeDone && ` ${earlierAttemptNote}`);
    notice.classList.toggle("refused-input", code === "bad_request" || code === "not_found");
    maybeDone ||= code === "unreachable" || code === "outcome_unknown";
    if (!dismissed) return patch(problem, notice);
    // The form belongs to a page that has gone, so only the outcome is shown.
    close();
    openDialog({ title, confirm: "Close" }, notice);
  }

  function close() {
    open.abort();
    dialog.close();
    dialog.remove();
  }

  addEventListener("dismiss-dialogs", () => {
    dismissed = true;
    if (!locked) close();
  }, { signal });
  addEventListener("beforeunload", (event) => {
    if (locked) event.preventDefault();
  }, { signal });
  setBusy(false);
  document.body.append(dialog);
  dialog.showModal();
  return signal;
}
