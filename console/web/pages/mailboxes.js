// The list of mailboxes, and the page of one with its messages.

import { get, send } from "../api.js";
import { openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { age, bytes, count, duration, percent, plural, unknown } from "../format.js";
import { live } from "../live.js";
import { appLink, badge, bar, button, card, empty, heading, muted, pageButtons, pager, pageSize, searchBox, status, table, tabs, tiles, userText } from "../components.js";

// The number of waiting messages at which the leader raises its alert.
const alertAt = 20000;

/** @param {string} app */
const pathOf = (app) => `/mailboxes/${/^\.\.?$/.test(app) ? "~" : ""}${encodeURIComponent(app)}`;

/**
 * The share that is used of whichever limit is nearer.
 * @param {API.Mailbox} box
 */
const fullness = ({ waiting, parked, bytes, limits }) => Math.max((waiting + parked) / (limits.max_messages ?? 1), bytes / (limits.max_bytes ?? 1));

/** @param {API.Mailbox} box */
const online = (box) => (box.online ? status("Online", "good") : status("Offline", box.waiting ? "warn" : "plain"));

/** @param {import("../live.js").View} view */
export function mailboxes(view) {
  return [
    heading("Mailboxes", "Messages that the cluster keeps on disk until their app has handled them.", searchBox(view, "Search apps")),
    live(view, () => get("/mailboxes", Object.fromEntries(view.params)), (/** @type {API.MailboxList} */ { mailboxes, total }) => {
      if (!total) {
        return card("", "", view.params.has("search")
          ? empty("No mailbox matches", "The search covers the app's name.")
          : empty("Nothing has been posted", "An app's mailbox appears with its first message. Try ", h("code", {}, "soe send APP SERVICE BODY --durable"), "."));
      }
      return card(total === 1 ? "1 mailbox" : `${count(total)} mailboxes`, "Fullest first",
        table(mailboxes, (box) => box.app,
          { title: "App", cell: (box) => [h("a", { href: "#" + pathOf(box.app), class: "name" }, box.app), box.waiting >= alertAt && badge("backlog", "warn")] },
          { title: "State", cell: online },
          { title: "Waiting", number: true, cell: (box) => count(box.waiting) },
          { title: "Parked", number: true, cell: (box) => (box.parked ? badge(count(box.parked), "warn") : count(0)) },
          { title: "Oldest", number: true, cell: (box) => age(box.oldest) },
          { title: "Size", number: true, cell: (box) => bytes(box.bytes) },
          { title: "Delivered", number: true, cell: (box) => count(box.delivered) },
          { title: "Of its limit", cell: (box) => bar(Math.min(fullness(box), 1), 1, fullness(box) >= 0.9 ? "bad" : "accent") }),
        pager(view, mailboxes.length, total));
    }),
  ];
}

/** @param {import("../live.js").View} view */
export function mailbox(view) {
  const app = view.subject;
  const parked = view.params.has("parked");
  const state = parked ? "parked" : "waiting";
  // The URL has the cursor of each page after the first.
  const cursors = () => view.params.get("pages")?.split("_") ?? [];

  /**
   * @param {"retry" | "purge"} action
   * @param {number} [id]
   */
  function confirm(action, id) {
    const what = id ? `message ${id}` : `all ${state} messages of ${app}`;
    const retry = action === "retry";
    const submit = () => send("POST", `${pathOf(app)}/${action}`, { ids: id ? [id] : undefined, state: retry ? undefined : state })
      .then((/** @type {API.Swept} */ { count, more }) =>
        toast(`${retry ? "Retried" : "Deleted"} ${plural(count, "message")}.${more ? " Time ran out; do it again for the rest." : ""}`));
    openDialog({ title: `${retry ? "Retry" : "Delete"} ${what}?`, confirm: retry ? "Retry" : "Delete for good", danger: !retry, submit },
      h("p", {}, retry ? "A message goes to the end of its queue, with three new attempts." : "A deleted message is never delivered, and cannot be brought back."));
  }

  /** @param {API.MailboxDetail} detail */
  function render({ mailbox: box, messages, cursor }) {
    const total = parked ? box.parked : box.waiting;
    const actions = view.admin && total > 0 && h("div", { class: "actions" },
      parked && button("Retry all", () => confirm("retry"), { class: "small" }), button("Delete all", () => confirm("purge"), { class: "small danger" }));
    return h("div", { class: "stack" },
      tiles(
        ["Waiting", count(box.waiting), box.oldest ? `the oldest for ${age(box.oldest)}` : ""],
        ["Parked", count(box.parked), `after 3 failures or ${duration(box.limits.max_age_ms ?? 0)}`],
        ["Delivered", count(box.delivered), plural(box.failures, "failed attempt")],
        ["Full", percent(fullness(box)), `of ${count(box.limits.max_messages)} messages or ${bytes(box.limits.max_bytes ?? 0)}`]),
      card(plural(total, `${state} message`), actions || online(box),
        messages.length
          ? table(messages, (m) => m.id,
            { title: "Id", number: true, cell: (m) => m.id },
            { title: "Service", cell: (m) => h("b", {}, m.service) },
            { title: "From", cell: (m) => appLink(m.from) },
            view.admin && { title: "Key", cell: (m) => (m.key ? userText(m.key) : muted(unknown)) },
            { title: "Age", number: true, cell: (m) => age(m.posted) },
            { title: "Size", number: true, cell: (m) => bytes(m.size) },
            view.admin && { title: "Payload", cell: (m) => h("code", { title: m.text }, userText(m.text && m.text.length > 60 ? m.text.slice(0, 60) + "…" : m.text)) },
            parked && view.admin ? { title: "Why", cell: (m) => userText(m.reason) } : { title: "Failures", number: true, cell: (m) => m.failures },
            view.admin && { title: "", cell: ({ id }) => h("div", { class: "actions" },
              parked && button("Retry", () => confirm("retry", id), { class: "small", "aria-label": `Retry message ${id}` }),
              button("Delete", () => confirm("purge", id), { class: "small danger", "aria-label": `Delete message ${id}` })) })
          : empty(`No message is ${state}`, parked ? "A message is parked after three failed attempts, or when it has waited too long." : "All that was posted has been handled."),
        pageButtons(cursors().length * pageSize, messages.length, total,
          cursors().length > 0 && (() => view.set({ pages: cursors().slice(0, -1).join("_") })),
          !!cursor && (() => view.set({ pages: [...cursors(), cursor].join("_") })))));
  }

  return [
    heading(["Mailbox of ", userText(app)], "Looking at a message leaves it where it is. Change the limits with soe mailbox set.",
      tabs(["Waiting", pathOf(app), !parked], ["Parked", pathOf(app) + "?parked=true", parked])),
    live(view, () => get(pathOf(app), { parked, cursor: cursors().at(-1) }), render),
  ];
}
