// The list of mailboxes, and the page of one, or of an endpoint's queue in it, with its messages.

import { appPath, get, mailboxPath } from "../api.js";
import { readThenOpen } from "../dialog.js";
import { h } from "../dom.js";
import { addressOf, age, bytes, count, duration, percent, plural, splitAddress } from "../format.js";
import { live } from "../live.js";
import { badge, bar, button, card, cursorPager, empty, heading, link, pager, pageSize, searchBox, status, table, tabs, tiles, userText } from "../components.js";
import { editSettings } from "./mailbox-forms.js";
import { fullNotice, noMessages, whyMessagesWait } from "./mailbox-reasons.js";
import { changeAll } from "./message-forms.js";
import { messagePage, messageTable } from "./messages.js";

// The number of waiting messages at which the leader raises its alert.
const alertAt = 20000;
// The share of its limit from which a mailbox is shown as nearly full.
const nearlyFull = 0.9;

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
    box.full && badge("full", "bad"),
    // Messages for endpoints count towards the alerts of those, and not towards their app's.
    box.waiting >= alertAt && !box.endpoints && badge("backlog", "warn"),
    !!box.held_keys && badge(`${plural(box.held_keys, "key")} held`, "bad")] },
  { title: "State", cell: online },
  { title: "Waiting", number: true, cell: (box) => count(box.waiting) },
  { title: "Parked", number: true, cell: (box) => (box.parked ? badge(count(box.parked), "warn") : count(0)) },
  { title: "Oldest", number: true, cell: (box) => age(box.oldest) },
  { title: "Size", number: true, cell: (box) => bytes(box.bytes) },
  of === "App" && { title: "Delivered", number: true, cell: (box) => count(box.delivered) },
  boxes.some((box) => box.refused) && { title: "Refused attempts", number: true, cell: (box) => h("span", { class: box.full && "text-bad" }, count(box.refused)) },
  { title: "Of its limit", cell: (box) => bar(Math.min(fullness(box), 1), 1, box.full || fullness(box) >= nearlyFull ? "bad" : "accent") });

/**
 * Lists the queues of an app's endpoints.
 * @param {import("../live.js").View} view
 */
function endpointQueues(view) {
  const footer = cursorPager(view);
  const load = () => get(mailboxPath(view.subject) + "/endpoints", { after: view.params.get("after"), limit: pageSize });
  const nothing = () => (view.params.has("after")
    ? empty("No more", "The page before was the last.")
    : empty("None", "A post to NAME@APP waits in that endpoint's own queue."));
  return live(view, load, (/** @type {API.EndpointQueueList} */ { queues, after, full }) => [
    full && card("Full queues", "These have refused posts, and have little or no room", mailboxTable(full, "Endpoint")),
    card("Endpoints with messages", "Or with limits of their own", queues.length ? mailboxTable(queues, "Endpoint") : nothing(), footer(after, queues.length)),
  ]);
}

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

/**
 * @param {API.Mailbox} box
 * @param {boolean} ofEndpoint whether it is an endpoint's queue, for which outcomes are not counted
 */
function mailboxTiles(box, ofEndpoint) {
  /** @type {Parameters<typeof tiles>} */
  const outcomes = ofEndpoint ? [] : [["Delivered", count(box.delivered), plural(box.failures, "failed attempt")]];
  if (box.held_keys) outcomes.unshift(["Keys held", count(box.held_keys), link(mailboxPath(box.app) + "?parked=true", "by parked messages")]);
  if (box.fell_back) outcomes.push(["Fell back", count(box.fell_back), "not taken by an endpoint in time"]);
  if (box.refused) outcomes.push(["Refused", count(box.refused), ofEndpoint ? "attempts to post, since it became full" : "attempts to post, retries included"]);
  const limits = `${count(box.limits.max_messages)} messages or ${bytes(box.limits.max_bytes ?? 0)}`;
  // *@APP is the sum of all endpoints' queues, and its limits are those of each one.
  const isSum = splitAddress(box.app)[0] === "*";
  return tiles(
    ["Waiting", count(box.waiting), box.oldest ? `the oldest for ${age(box.oldest)}` : ""],
    ["Parked", count(box.parked), `after ${plural(box.limits.attempts ?? 3, "failure")} or ${duration(box.limits.max_age_ms ?? 0)}`],
    ...outcomes,
    isSum ? ["Size", bytes(box.bytes), `each queue may have ${limits}`] : ["Full", percent(fullness(box)), `of ${limits}`]);
}

/** @param {import("../live.js").View} view */
export function mailbox(view) {
  if (view.params.has("message")) return messagePage(view);
  const app = view.subject;
  const [endpoint, appName] = splitAddress(app);
  const parked = view.params.has("parked");
  const byEndpoint = view.params.has("endpoints") && !endpoint;
  const state = parked ? "parked" : "waiting";

  /** @param {API.MailboxDetail} detail */
  function render(detail) {
    const { mailbox: box, messages } = detail;
    const total = box[state];
    const actions = view.admin && total > 0 && h("div", { class: "actions" },
      parked && button("Retry all", () => changeAll("retry", box, state), { class: "small" }),
      button("Delete all", () => changeAll("purge", box, state), { class: "small danger" }));
    return [
      fullNotice(box, fullness(box) >= nearlyFull),
      mailboxTiles(box, !!endpoint),
      !parked && whyMessagesWait(detail),
      card(plural(total, `${state} message`), actions || online(box),
        messages.length ? messageTable(view, messages, parked) : noMessages(box, state),
        pager(view, messages.length, total)),
    ];
  }

  /** @type {Parameters<typeof tabs>} */
  const views = [["Waiting", mailboxPath(app), !parked && !byEndpoint], ["Parked", mailboxPath(app) + "?parked=true", parked]];
  if (!endpoint) views.push(["By endpoint", mailboxPath(app) + "?endpoints=true", byEndpoint]);
  const configured = byEndpoint ? addressOf("*", app) : app;
  const openSettings = () => readThenOpen(view, mailboxPath(configured), (/** @type {API.MailboxDetail} */ detail) => editSettings(detail.mailbox));
  return [
    h("p", { class: "breadcrumb" }, endpoint ? link(mailboxPath(appName) + "?endpoints=true", `‹ Mailbox of ${appName}`) : link(appPath(app), `‹ App ${app}`)),
    heading([endpoint ? "Queue of " : "Mailbox of ", userText(app)], "Looking at a message leaves it where it is.", tabs(...views),
      view.admin && button(byEndpoint ? "Settings for endpoints" : "Settings", openSettings)),
    byEndpoint ? endpointQueues(view) : live(view, () => get(mailboxPath(app), { parked, offset: view.params.get("offset") }), render),
  ];
}
