// The dialogs that retry or delete messages.

import { get, mailboxPath, send } from "../api.js";
import { earlierAttemptNote, openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";

/** @typedef {"retry" | "purge"} Action */
/** @typedef {"waiting" | "parked"} State */

/**
 * Asks before it retries or deletes messages.
 * @param {Action} action
 * @param {{ address: string, state: State, ids?: number[], as_of?: string }} which
 * @param {{ what: string, gone: string }} words what names the messages, and gone says that none of them was found
 * @param {import("../dom.js").Child} note
 */
function confirmChange(action, { address, state, ids, as_of }, { what, gone }, note) {
  const retry = action === "retry";
  const done = retry ? "Retried" : "Deleted";
  /** @param {boolean} maybeDone */
  async function submit(maybeDone) {
    /** @type {API.Swept} */
    const swept = await send("POST", `${mailboxPath(address)}/${action}`, { ids, as_of, state: retry ? undefined : state });
    if (swept.count === 0) toast(`${gone} ${maybeDone ? earlierAttemptNote : `Nothing was ${done.toLowerCase()}.`}`);
    else toast(`${done} ${plural(swept.count, "message")}.${swept.more ? " Time ran out; do it again for the rest." : ""}`);
  }
  let effect = "A deleted message is not delivered again, and cannot be brought back.";
  if (state === "waiting") effect += " If a handler has it by then, the handler is cancelled, but what it has done is not undone.";
  if (retry) effect = "A message gets all its attempts again. One that holds its key goes ahead of those that it held back, and any other to the end of its queue.";
  openDialog({ title: `${retry ? "Retry" : "Delete"} ${what}?`, confirm: retry ? "Retry" : "Delete for good", danger: !retry, submit }, h("p", {}, effect), note);
}

/**
 * @param {Action} action
 * @param {string} address of its mailbox
 * @param {API.Message} message
 */
export function changeOne(action, address, { id, parked, running, holds_key }) {
  const state = parked ? "parked" : "waiting";
  const gone = `Message ${id} is no longer there: it has been ${parked ? "retried" : "delivered, parked"} or removed meanwhile.`;
  confirmChange(action, { address, state, ids: [id] }, { what: `message ${id}`, gone },
    [running && h("p", { class: "notice" }, "A handler is running this message now. It may finish its work all the same."),
      action === "purge" && holds_key && h("p", { class: "notice" }, "This message holds its key. The later messages that it holds back will be delivered without it.")]);
}

/**
 * Retries or deletes the messages that box counts, and none that have arrived since it was read.
 * @param {Action} action
 * @param {API.Mailbox} box
 * @param {State} state
 */
export function changeAll(action, box, state) {
  const freedKeys = action === "purge" && state === "parked" ? box.held_keys ?? 0 : 0;
  confirmChange(action, { address: box.app, state, as_of: box.as_of },
    { what: `${plural(box[state], `${state} message`)} of ${box.app}`, gone: "Those messages are no longer there." },
    [h("p", {}, !!box.endpoints && "This covers the messages for its endpoints. ",
      box.as_of ? "Messages that arrive after this count are left alone." : "Until the leader is upgraded, this also covers messages that arrive before you confirm."),
    freedKeys > 0 && h("p", { class: "notice" }, `This releases ${plural(freedKeys, "held key")}. The later messages that are held back will be delivered without the deleted ones.`)]);
}

/**
 * The preview of a dialog that removes an app. It counts the messages that go with the app.
 * @param {string} app
 */
export const mailboxRemovalPreview = (app) => ({
  load: () => get(mailboxPath(app)),
  render: (/** @type {API.MailboxDetail} */ { mailbox: { waiting, parked } }) => (waiting + parked > 0
    ? h("p", { class: "notice" }, `This deletes its mailbox, with ${count(waiting)} waiting and ${plural(parked, "parked message")}.`)
    : h("p", {}, "Its mailbox is empty.")),
});
