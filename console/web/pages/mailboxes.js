// The list of mailboxes, and the page of one, or of an endpoint's queue in it, with its messages.

import { get, mailboxPath, send } from "../api.js";
import { openDialog, readThenOpen, toast } from "../dialog.js";
import { h } from "../dom.js";
import { addressOf, age, bytes, count, duration, percent, plural, splitAddress, unknown, until } from "../format.js";
import { live } from "../live.js";
import { addressLink, badge, bar, button, card, cursorPager, empty, heading, link, muted, pageButtons, pager, pageSize, searchBox, status, table, tabs, tiles, twoLines, userText } from "../components.js";
import { editSettings } from "./mailbox-forms.js";

// The number of waiting messages at which the leader raises its alert.
const alertAt = 20000;

/**
 * The share that is used of whichever limit is nearer.
 * @param {API.Mailbox} box
 */
const fullness = ({ waiting, parked, bytes, limits }) => Math.max((waiting + parked) / (limits.max_messages ?? 1), bytes / (limits.max_bytes ?? 1));

/** @param {API.Mailbox} box */
function online(box) {
  if (box.online) return status("Online", "good");
  // An app whose messages are for its endpoints need not have an instance.
  if (box.endpoints) return link(mailboxPath(box.app) + "?endpoints=true", `For ${plural(box.endpoints, "endpoint")}`);
  if (box.endpoints_online) return status(`${plural(box.endpoints_online, "endpoint")} online`, box.waiting ? "warn" : "good");
  return status("Offline", box.waiting ? "warn" : "plain");
}

/**
 * @param {API.Mailbox[]} boxes
 * @param {"App" | "Endpoint"} of
 */
const mailboxTable = (boxes, of) => table(boxes, (box) => box.app,
  { title: of, cell: (box) => [
    h("a", { href: "#" + mailboxPath(box.app), class: "name endpoint" }, userText(box.app)),
    // Messages for endpoints count towards the alerts of those, and not towards their app's.
    box.waiting >= alertAt && !box.endpoints && badge("backlog", "warn"),
    !!box.held_keys && badge(`${plural(box.held_keys, "key")} held`, "bad")] },
  { title: "State", cell: online },
  { title: "Waiting", number: true, cell: (box) => count(box.waiting) },
  { title: "Parked", number: true, cell: (box) => (box.parked ? badge(count(box.parked), "warn") : count(0)) },
  { title: "Oldest", number: true, cell: (box) => age(box.oldest) },
  { title: "Size", number: true, cell: (box) => bytes(box.bytes) },
  of === "App" && { title: "Delivered", number: true, cell: (box) => count(box.delivered) },
  { title: "Of its limit", cell: (box) => bar(Math.min(fullness(box), 1), 1, fullness(box) >= 0.9 ? "bad" : "accent") });

/**
 * Lists the queues of an app's endpoints.
 * @param {import("../live.js").View} view
 */
function endpointQueues(view) {
  const pager = cursorPager(view);
  const load = () => get(mailboxPath(view.subject) + "/endpoints", { after: view.params.get("after"), limit: pageSize });
  return live(view, load, (/** @type {API.EndpointQueueList} */ { queues, after }) => card("Endpoints with messages", "Or with limits of their own",
    queues.length ? mailboxTable(queues, "Endpoint") : empty("None", "A post to NAME@APP waits in that endpoint's own queue."),
    pager(after)));
}

/**
 * @param {API.Message} message
 * @param {string} address of its mailbox
 */
const route = (message, address) => twoLines(h("b", {}, message.service), [
  message.holds_key && h("div", {}, badge("holds its key", "bad")),
  !!message.held_by && h("div", {}, link(mailboxPath(address) + "?parked=true", `held by message ${message.held_by}`)),
  message.for && userText(`not taken by ${message.for}`),
  message.fallback && `or ${message.fallback} ${message.fallback_at ? until(message.fallback_at) : ""}`]);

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
        mailboxTable(mailboxes, "App"),
        pager(view, mailboxes.length, total));
    }),
  ];
}

/** @param {import("../live.js").View} view */
export function mailbox(view) {
  const app = view.subject;
  const [endpoint, appName] = splitAddress(app);
  const parked = view.params.has("parked");
  const byEndpoint = view.params.has("endpoints") && !endpoint;
  const state = parked ? "parked" : "waiting";
  // The URL has the cursor of each page after the first.
  const cursors = () => view.params.get("pages")?.split("_") ?? [];

  /**
   * @param {"retry" | "purge"} action
   * @param {number} [id]
   */
  function confirm(action, id) {
    const what = id ? `message ${id}` : `all ${state} messages of ${app}${endpoint ? "" : ", and of any endpoints that it has"}`;
    const retry = action === "retry";
    const submit = () => send("POST", `${mailboxPath(app)}/${action}`, { ids: id ? [id] : undefined, state: retry ? undefined : state })
      .then((/** @type {API.Swept} */ { count, more }) =>
        toast(`${retry ? "Retried" : "Deleted"} ${plural(count, "message")}.${more ? " Time ran out; do it again for the rest." : ""}`));
    openDialog({ title: `${retry ? "Retry" : "Delete"} ${what}?`, confirm: retry ? "Retry" : "Delete for good", danger: !retry, submit },
      h("p", {}, retry ? "A message gets all its attempts again. One that holds its key goes ahead of those that it held back, and any other to the end of its queue."
         : "A deleted message is never delivered, and cannot be brought back."));
  }

  /** @param {API.MailboxDetail} detail */
  function render({ mailbox: box, messages, cursor }) {
    const total = parked ? box.parked : box.waiting;
    const actions = view.admin && total > 0 && h("div", { class: "actions" },
      parked && button("Retry all", () => confirm("retry"), { class: "small" }), button("Delete all", () => confirm("purge"), { class: "small danger" }));
    /** @type {Parameters<typeof tiles>} These are counted only for a whole mailbox. */
    const outcomes = endpoint ? [] : [["Delivered", count(box.delivered), plural(box.failures, "failed attempt")]];
    if (box.held_keys) outcomes.unshift(["Keys held", count(box.held_keys), link(mailboxPath(app) + "?parked=true", "by parked messages")]);
    if (box.fell_back) outcomes.push(["Fell back", count(box.fell_back), "not taken by an endpoint in time"]);
    return h("div", { class: "stack" },
      tiles(
        ["Waiting", count(box.waiting), box.oldest ? `the oldest for ${age(box.oldest)}` : ""],
        ["Parked", count(box.parked), `after ${plural(box.limits.attempts ?? 3, "failure")} or ${duration(box.limits.max_age_ms ?? 0)}`],
        ...outcomes,
        ["Full", percent(fullness(box)), `of ${count(box.limits.max_messages)} messages or ${bytes(box.limits.max_bytes ?? 0)}`]),
      card(plural(total, `${state} message`), actions || online(box),
        messages.length
          ? table(messages, (m) => m.id,
            { title: "Id", number: true, cell: (m) => m.id },
            { title: "Service", cell: (m) => route(m, app) },
            !endpoint && messages.some((m) => m.endpoint) && { title: "For", cell: (m) => (m.endpoint
              ? h("a", { href: "#" + mailboxPath(addressOf(m.endpoint, appName)), class: "endpoint" }, userText(m.endpoint))
              : muted("the app")) },
            { title: "From", cell: (m) => addressLink(m.from_endpoint, m.from) },
            view.admin && { title: "Key", cell: (m) => (m.key ? userText(m.key) : muted(unknown)) },
            { title: "Age", number: true, cell: (m) => age(m.posted) },
            { title: "Size", number: true, cell: (m) => bytes(m.size) },
            view.admin && { title: "Payload", cell: (m) => h("code", { title: m.text }, userText(m.text && m.text.length > 60 ? m.text.slice(0, 60) + "…" : m.text)) },
            parked && view.admin ? { title: "Why", cell: (m) => userText(m.reason) } : { title: "Failures", number: true, cell: (m) => m.failures },
            view.admin && { title: "", cell: ({ id }) => h("div", { class: "actions" },
              parked && button("Retry", () => confirm("retry", id), { class: "small", "aria-label": `Retry message ${id}` }),
              button("Delete", () => confirm("purge", id), { class: "small danger", "aria-label": `Delete message ${id}` })) })
          : empty(`No message is ${state}`, parked ? "A message is parked after its last failed attempt, or when it has waited too long." : "All that was posted has been handled."),
        pageButtons(cursors().length * pageSize, messages.length, total,
          cursors().length > 0 && (() => view.set({ pages: cursors().slice(0, -1).join("_") })),
          !!cursor && (() => view.set({ pages: [...cursors(), cursor].join("_") })))));
  }

  /** @type {Parameters<typeof tabs>} */
  const views = [["Waiting", mailboxPath(app), !parked && !byEndpoint], ["Parked", mailboxPath(app) + "?parked=true", parked]];
  if (!endpoint) views.push(["By endpoint", mailboxPath(app) + "?endpoints=true", byEndpoint]);
  return [
    endpoint && h("p", { class: "breadcrumb" }, link(mailboxPath(appName) + "?endpoints=true", `‹ Mailbox of ${appName}`)),
    heading([endpoint ? "Queue of " : "Mailbox of ", userText(app)], "Looking at a message leaves it where it is.", tabs(...views),
      view.admin && button("Settings", () => readThenOpen(view, mailboxPath(app), (/** @type {API.MailboxDetail} */ detail) => editSettings(detail.mailbox)))),
    byEndpoint ? endpointQueues(view) : live(view, () => get(mailboxPath(app), { parked, cursor: cursors().at(-1) }), render),
  ];
}
