// What the page of a mailbox says in words: that it is full, why its messages wait, or why it has none.

import { mailboxPath } from "../api.js";
import { h } from "../dom.js";
import { count, plural, splitAddress, unknown } from "../format.js";
import { card, empty, link, table, userText } from "../components.js";
import { messagePath } from "./messages.js";

/**
 * @param {API.Mailbox} box
 * @param {boolean} nearLimit whether its own limits explain that it is full
 */
export const fullNotice = (box, nearLimit) => box.full && (nearLimit
  ? h("p", { class: "notice bad" }, "Posts were refused, and little or no room is left. Have the messages delivered, delete some, or raise the limits in the settings.",
    box.parked > 0 && " Parked messages take room too.")
  : h("p", { class: "notice" }, "A post was refused for lack of room in the last few seconds. If that goes on, the posts are larger than the room that is left, ",
    "or all mailboxes together have reached the nodes' ", h("code", {}, "--max-mailbox-bytes"), "."));

/**
 * Says what the messages for a service wait for, apart from those for the app's endpoints.
 * @param {API.MailboxDetail} detail
 * @param {API.ServiceBacklog} service
 */
function providerText({ mailbox: box, banned }, { provider }) {
  const [endpoint] = splitAddress(box.app);
  if (provider === "online") return "A provider is online. A message waits for its handler to finish, for room at an instance, for the earlier ones with its key, or after a failure.";
  if (provider === "paused") return "Its providers take no calls now: each is reconnecting, paused or shutting down.";
  if (provider !== "none") return "";
  if (banned) return `The ${endpoint ? "endpoint or its app" : "app"} is banned.`;
  if (box.online) return endpoint ? "The endpoint is online, but does not provide this service." : "The app is online, but no instance provides this service.";
  return endpoint ? "The endpoint is offline." : "No instance of the app is online.";
}

/**
 * Says that parked messages hold back some of a service's. Only the listed messages tell which are held.
 * @param {string} address of the mailbox
 * @param {number[]} holders for each listed message that is held, the id of the one that holds it
 * @param {boolean} all whether those are all that wait for the service
 */
function heldText(address, holders, all) {
  const [first = 0, ...others] = new Set(holders);
  return [
    link(messagePath(address, first, true), `Parked message ${first}`),
    others.length ? ` and ${count(others.length)} more hold` : " holds",
    ` back ${all ? "all" : `at least ${count(holders.length)}`} of these, until retried or deleted. `];
}

/**
 * The card that says, for each service, why its messages have not been delivered.
 * @param {API.MailboxDetail} detail
 */
export function whyMessagesWait(detail) {
  const { app, services, held_keys } = detail.mailbox;
  /** @param {API.ServiceBacklog} service */
  function why(service) {
    const holders = detail.messages.flatMap((m) => (m.service === service.name && m.held_by ? [m.held_by] : []));
    const allHeld = holders.length >= service.waiting;
    const held = holders.length > 0 && heldText(app, holders, allHeld);
    // With a provider online there are only possible causes, which a known one makes needless.
    const text = allHeld && service.provider === "online" ? "" : providerText(detail, service);
    const forEndpoints = service.for_endpoints ?? 0;
    return h("span", { class: "prose" }, held, text || (!held && !forEndpoints && unknown), forEndpoints > 0 && [
      text && " ", link(mailboxPath(app) + "?endpoints=true", `${plural(forEndpoints, "message")} for endpoints`), ": each waits for its own endpoint."]);
  }
  return services && card("Why messages wait",
    !!held_keys && link(mailboxPath(app) + "?parked=true", `Parked messages hold back ${plural(held_keys, "key")}`),
    table(services, (service) => service.name,
      { title: "Service", cell: (service) => h("b", {}, userText(service.name)) },
      { title: "Waiting", number: true, cell: (service) => count(service.waiting) },
      { title: "Why", cell: why }));
}

/**
 * What stands in for an empty list of messages.
 * @param {API.Mailbox} box
 * @param {"waiting" | "parked"} state
 */
export function noMessages(box, state) {
  if (box[state] > 0) return empty("The messages have just changed", "The list follows in a moment.");
  if (state === "parked") return empty("No message is parked", "A message is parked after its last failed attempt, or when it has waited too long.");
  const title = "No message is waiting";
  if (box.parked > 0) return empty(title, link(mailboxPath(box.app) + "?parked=true", plural(box.parked, "parked message")), " will not be delivered unless retried.");
  // Outcomes are counted only for a whole mailbox.
  if (splitAddress(box.app)[0]) return empty(title, "A post to this endpoint waits here until it is delivered.");
  if (box.posted === 0) return empty(title, "Nothing has been posted to this app.");
  if (box.delivered === box.posted) return empty(title, "All that was posted has been handled.");
  const fellBack = box.fell_back ?? 0;
  return empty(title, `Of ${plural(box.posted, "message")} posted: ${count(box.delivered)} delivered, `,
    fellBack > 0 && `${count(fellBack)} moved to a fallback, `, `${count(box.posted - box.delivered - fellBack)} deleted.`);
}
