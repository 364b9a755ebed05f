// The dialog that changes the settings of a mailbox, of an endpoint's queue, or with *@APP of each.

import { get, mailboxPath, now, send } from "../api.js";
import { changedMeanwhile, openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { age, bytes, plural, splitAddress } from "../format.js";
import { field, select, textInput } from "../components.js";

/** @typedef {Array<[size: number, name: string]>} Units The smallest comes first, and has size 1. */

/** @type {Units} */
const timeUnits = [[1, "milliseconds"], [1000, "seconds"], [60_000, "minutes"], [3600_000, "hours"], [86_400_000, "days"]];
/** @type {Units} */
const sizeUnits = [[1, "bytes"], [1 << 10, "KiB"], [1 << 20, "MiB"], [1 << 30, "GiB"]];

/**
 * A field for one limit. With units, it starts in the largest that shows the limit as a whole number.
 * @param {API.MailboxLimits} limits
 * @param {Exclude<keyof API.MailboxLimits, "hold_key">} name
 * @param {string} label
 * @param {{ units?: Units, hint?: string }} [options]
 */
function limitField(limits, name, label, { units, hint } = {}) {
  const old = limits[name] ?? 0;
  const size = units?.filter(([each]) => old % each === 0).at(-1)?.[0] ?? 1;
  const input = textInput(name, { type: "number", min: units ? 0 : 1, step: units ? "any" : 1, required: true, value: String(old / size) });
  const unit = units && select(`${name}_unit`, ...units);
  if (unit) Object.assign(unit, { value: String(size), ariaLabel: `Unit of "${label}"` });
  const value = () => Math.round(Number(input.value) * Number(unit?.value ?? 1));
  function change() {
    if (value() === old) return {};
    if (value() < 1) throw new Error(`"${label}" must be above 0`);
    return { [name]: value() };
  }
  return {
    element: field(label, unit ? h("div", { class: "pair" }, input, unit) : input, hint),
    change,
    /** Whether the limit has been changed to a valid one that amount has reached. */
    reachedBy: (/** @type {number} */ amount) => value() !== old && value() >= 1 && amount >= value(),
  };
}

/**
 * Says what the changed limits would do to the messages that are there.
 * @param {API.Mailbox} box
 * @param {Record<"maxAge" | "maxMessages" | "maxBytes", ReturnType<typeof limitField>>} fields
 */
function limitWarnings(box, { maxAge, maxMessages, maxBytes }) {
  const messages = box.waiting + box.parked;
  // The counts of *@APP are sums, whereas its limits hold for each queue.
  const refusal = splitAddress(box.app)[0] === "*"
    ? " in all queues together. Each queue that has reached the new limit will refuse posts."
    : ", so every post will be refused until there is room under the new limit.";
  const warnings = [
    box.oldest && maxAge.reachedBy(now() - Date.parse(box.oldest)) && [
      `The oldest of ${plural(box.waiting, "waiting message")} has waited ${age(box.oldest)}. Those older than the new limit will be parked`,
      box.endpoints ? ", unless another limit is set for their endpoint." : "."],
    maxMessages.reachedBy(messages) && `It holds ${plural(messages, "message")}${refusal}`,
    maxBytes.reachedBy(box.bytes) && `It holds ${bytes(box.bytes)}${refusal}`,
  ].filter(Boolean);
  return warnings.length ? warnings.map((text) => h("p", { class: "notice" }, text)) : h("p", {}, "What is there now reaches no limit that you have changed.");
}

/** @param {API.Mailbox} box */
export function editSettings({ app, limits, version }) {
  const attempts = limitField(limits, "attempts", "Attempts", { hint: "A message is parked after so many have failed." });
  const others = {
    backoff: limitField(limits, "backoff_ms", "Wait before the second attempt", { units: timeUnits }),
    timeout: limitField(limits, "timeout_ms", "Time that a handler has", { units: timeUnits }),
    maxAge: limitField(limits, "max_age_ms", "Time that a message may wait", { units: timeUnits }),
    maxMessages: limitField(limits, "max_messages", "Most messages"),
    maxBytes: limitField(limits, "max_bytes", "Largest total size", { units: sizeUnits }),
  };
  const hold = select("hold_key", ["false", "Go on"], ["true", "Wait until it is retried or deleted"]);
  const held = String(!!limits.hold_key);
  hold.value = held;

  // Only what was changed is sent, so an endpoint goes on following its app in the rest.
  async function submit() {
    const changes = Object.assign({}, ...[attempts, ...Object.values(others)].map((entry) => entry.change()));
    if (hold.value !== held) changes.hold_key = hold.value === "true";
    await send("PATCH", mailboxPath(app), { ...changes, if_version: version });
    toast(`Saved the settings of ${app}.`);
  }

  /** @param {API.MailboxDetail} detail */
  const render = (detail) => limitWarnings(detail.mailbox, others);

  const [endpoint, appName] = splitAddress(app);
  openDialog({ title: `Settings of ${app}`, confirm: "Save", submit, conflict: changedMeanwhile(app), preview: { load: () => get(mailboxPath(app)), render } },
    endpoint === "*" && h("p", {}, `These hold for the queue of each endpoint of ${appName}, unless it has its own. A post must also fit the limits of the whole mailbox.`),
    attempts.element,
    field("When a message is parked, the later ones with its key", hold, "This holds for messages that are parked from now on."),
    h("div", { class: "pair" }, others.backoff.element, others.timeout.element),
    others.maxAge.element,
    h("div", { class: "pair" }, others.maxMessages.element, others.maxBytes.element));
}
