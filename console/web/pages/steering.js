// The parts of an app's page that show and steer the traffic to its instances.

import { appPath, send } from "../api.js";
import { changedMeanwhile, openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { count, latency, percent, rate } from "../format.js";
import { badge, card, errorsLink, field, muted, table, textInput } from "../components.js";

/**
 * Shows an instance's labels, and why it gets fewer calls than its peers, if it does.
 * @param {API.Instance} instance
 */
export const instanceChips = ({ labels = {}, set_aside = [], connected, standby, starting }) => h("span", { class: "chips" },
  !connected && badge("detached", "warn"),
  set_aside.length > 0 && h("span", { title: `For ${set_aside.join(", ")}` }, badge("set aside", "bad")),
  standby && badge("standby"),
  starting && badge("slow start", "accent"),
  Object.entries(labels).map(([name, value]) => h("code", {}, `${name}=${value}`)));

/**
 * A count of calls with its share of all, since the sides of a split differ in size.
 * @param {number} n
 * @param {number} calls
 */
export const withShare = (n, calls) => (n && calls ? `${count(n)} (${percent(n / calls)})` : count(n));

/** @param {API.Label} label */
const labelText = ({ name, value }) => (value ? `${name}=${value}` : `no ${name}`);

/**
 * Compares the instances by label. The rates come from the change since an earlier reading.
 * @param {API.AppDetail} app
 * @param {API.AppDetail} before
 */
export function labelsCard(app, before) {
  const { labels, split } = app;
  if (!labels.length && !split) return null;
  const seconds = (Date.parse(app.time) - Date.parse(before.time)) / 1000;
  const earlier = new Map(before.labels.map((label) => [labelText(label), label.calls]));
  const unused = split && !labels.some((label) => labelText(label) === split.label && label.instances > 0);
  return card("Labels", split ? `Split: ${split.percent}% of calls go to ${split.label}` : "Since this leader took over",
    unused && h("p", { class: "notice" }, `No instance has the label ${split.label}. Until one does, the others get all calls.`),
    labels.length > 0 && table(labels, labelText,
      { title: "Label", cell: (label) => [
        label.value ? h("code", {}, labelText(label)) : muted(labelText(label)), " ",
        labelText(label) === split?.label && badge(`${split.percent}%`, "accent"),
        label.set_aside > 0 && badge(`${count(label.set_aside)} set aside`, "bad"),
        label.standby > 0 && badge(`${count(label.standby)} standby`)] },
      { title: "Instances", number: true, cell: (label) => count(label.instances) },
      { title: "Calls / s", number: true, cell: (label) => rate(seconds >= 1 ? Math.max(0, label.calls - (earlier.get(labelText(label)) ?? 0)) / seconds : null) },
      { title: "Calls", number: true, cell: (label) => count(label.calls) },
      { title: "Errors", number: true, cell: (label) => errorsLink(label.errors, { app: app.name }, withShare(label.errors, label.calls)) },
      { title: "Failures", number: true, cell: (label) => h("span", { class: label.failures > 0 && "text-bad" }, withShare(label.failures, label.calls)) },
      { title: "p50", number: true, cell: (label) => latency(label.p50_ms) },
      { title: "p99", number: true, cell: (label) => latency(label.p99_ms) }));
}

/** @param {API.AppDetail} app */
export function editSplit(app) {
  const label = textInput("label", { value: app.split?.label ?? "", placeholder: "version=2", list: "known-labels" });
  const share = textInput("percent", { type: "number", min: 0, max: 100, step: 0.01, required: true, value: app.split?.percent ?? 5 });
  async function submit() {
    const text = label.value.trim();
    const split = { label: text, percent: text ? Number(share.value) : 0 };
    await send("PATCH", appPath(app.name), { split, if_version: app.version });
    toast(text ? `${split.percent}% of the calls to ${app.name} now go to ${text}.` : `${app.name} has no split now.`);
  }
  openDialog({ title: `Split the calls to ${app.name}`, confirm: "Save", submit, conflict: changedMeanwhile(app.name) },
    field("Label", label, "As NAME=VALUE. Leave it empty to remove the split."),
    h("datalist", { id: "known-labels" }, app.labels.filter(({ value }) => value).map((known) => h("option", { value: labelText(known) }))),
    field("Percent of calls", share, "The other instances get the rest. If one side has no instance, the other takes its share."));
}
