// The dialog that changes the settings of a mailbox, or of an endpoint's queue.

import { mailboxPath, send } from "../api.js";
import { changedMeanwhile, openDialog, toast } from "../dialog.js";
import { field, select, textInput } from "../components.js";

/** @param {API.Mailbox} box */
export function editSettings({ app, limits, version }) {
  /**
   * A field for a number, which shows it in units of unit.
   * @param {Exclude<keyof API.MailboxLimits, "hold_key">} name
   * @param {string} label
   */
  function number(name, label, unit = 1, hint = "") {
    const shown = String((limits[name] ?? 0) / unit);
    const input = textInput(name, { type: "number", min: unit === 1 ? 1 : 0, step: unit === 1 ? 1 : "any", required: true, value: shown });
    function change() {
      if (input.value === shown) return {};
      const value = Math.round(Number(input.value) * unit);
      if (value < 1) throw new Error(`"${label}" must be above 0`);
      return { [name]: value };
    }
    return { element: field(label, input, hint), change };
  }
  const attempts = number("attempts", "Attempts", 1, "A message is parked after so many have failed.");
  const others = [
    number("backoff_ms", "Seconds before the second attempt", 1000),
    number("timeout_ms", "Seconds that a handler has", 1000),
    number("max_age_ms", "Hours that a message may wait", 3600_000),
    number("max_messages", "Most messages"),
    number("max_bytes", "Most MiB", 1 << 20),
  ];
  const hold = select("hold_key", ["false", "Go on"], ["true", "Wait until it is retried or deleted"]);
  const held = String(!!limits.hold_key);
  hold.value = held;

  // Only what was changed is sent, so an endpoint goes on following its app in the rest.
  async function submit() {
    const changes = Object.assign({}, ...[attempts, ...others].map((entry) => entry.change()));
    if (hold.value !== held) changes.hold_key = hold.value === "true";
    await send("PATCH", mailboxPath(app), { ...changes, if_version: version });
    toast(`Saved the settings of ${app}.`);
  }
  openDialog({ title: `Settings of ${app}`, confirm: "Save", submit, conflict: changedMeanwhile(app) },
    attempts.element,
    field("When a message is parked, the later ones with its key", hold, "This holds for messages that are parked from now on."),
    others.map((entry) => entry.element));
}
