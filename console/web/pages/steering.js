// The parts of an app's page that show and steer the traffic to its instances.

import { appPath, get, send } from "../api.js";
import { changedMeanwhile, openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { count, latency, percent, plural, rate } from "../format.js";
import { badge, card, errorsLink, field, muted, table, textInput } from "../components.js";

const maxListedLabels = 20;

/** @param {API.AppDetail} app */
export const hasOnlyEndpoints = (app) => app.instances.length === 0 && app.endpoints + app.offline_endpoints > 0;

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
 * @param {API.Instance} instance
 * @param {string} label as NAME=VALUE
 */
const hasLabel = ({ labels = {} }, label) => Object.entries(labels).some(([name, value]) => `${name}=${value}` === label);

/**
 * Returns the instances that a split divides the calls among. Standbys, and then the instances that
 * are set aside for every service, count only if there are no others.
 * @param {API.AppDetail} app
 */
function activeInstances(app) {
  const ready = app.instances.filter(({ connected, window }) => connected && window > 0);
  const provided = app.services.filter((service) => !service.no_provider);
  const well = ready.filter(({ set_aside }) => !set_aside || provided.some(({ name }) => !set_aside.includes(name)));
  return [well.filter(({ standby }) => !standby), well].find((group) => group.length) ?? ready;
}

/**
 * Says why a split by the label does not decide where the app's calls go now, or returns "" if it does.
 * @param {API.AppDetail} app
 * @param {string} label
 */
function splitWarning(app, label) {
  if (hasOnlyEndpoints(app)) return `${app.name} has only endpoints, and a split does not apply to them.`;
  const active = activeInstances(app);
  if (!active.length) return "No instance takes calls now.";
  const labelled = active.filter((instance) => hasLabel(instance, label)).length;
  if (labelled === active.length) return `Only instances with the label ${label} take calls now. Until another does, they get all calls.`;
  if (labelled) return "";
  return app.instances.some((instance) => hasLabel(instance, label))
    ? `No instance with the label ${label} takes calls now. Until one does, the others get all calls.`
    : `No instance has the label ${label}. Until one does, the others get all calls.`;
}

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
  const warning = split && splitWarning(app, split.label);
  const summary = split && (warning ? `Split: set to ${split.percent}% for ${split.label}, with no effect now` : `Split: ${split.percent}% of calls go to ${split.label}`);
  return card("Labels", summary ?? "Since this leader took over",
    warning && h("p", { class: "notice" }, warning),
    labels.length > 0 && table(labels, labelText,
      { title: "Label", cell: (label) => [
        label.value ? h("code", {}, labelText(label)) : muted(labelText(label)), " ",
        labelText(label) === split?.label && !warning && badge(`${split.percent}%`, "accent"),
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

/**
 * Lists the labels that the instances have, and says what a split would do. An empty label removes the split.
 * @param {API.AppDetail} app
 * @param {API.Split} split
 */
function splitPreview(app, split) {
  const known = app.labels.filter(({ value, instances }) => value && instances > 0);
  const warning = (split.label || hasOnlyEndpoints(app)) && splitWarning(app, split.label);
  const old = app.split;
  return [
    known.length
      ? h("p", { class: "chips" }, "Its instances have:",
        known.slice(0, maxListedLabels).map((label) => h("span", {}, h("code", {}, labelText(label)), muted(` (${plural(label.instances, "instance")})`))),
        known.length > maxListedLabels && muted(`and ${count(known.length - maxListedLabels)} more`))
      : h("p", {}, "No instance has a label."),
    warning ? h("p", { class: "notice" }, warning) : split.label && h("p", {}, `${split.percent}% of the calls will go to ${split.label}.`),
    old && old.label !== split.label && app.instances.some((instance) => hasLabel(instance, old.label))
      && h("p", { class: "notice" }, `This ends the split of ${old.percent}% for ${old.label}. Its instances then get calls like any other.`),
  ];
}

/** @param {API.AppDetail} app */
export function editSplit(app) {
  const label = textInput("label", { value: app.split?.label ?? "", placeholder: "version=2", list: "known-labels" });
  const share = textInput("percent", { type: "number", min: 0, max: 100, step: 0.01, required: true, value: app.split?.percent ?? 5 });
  const chosen = () => ({ label: label.value.trim(), percent: label.value.trim() ? Number(share.value) : 0 });
  // Instances come and go while the dialog is open.
  let latest = app;
  const preview = { load: async () => (latest = await get(appPath(app.name))), render: () => splitPreview(latest, chosen()) };
  async function submit() {
    const split = chosen();
    await send("PATCH", appPath(app.name), { split, if_version: app.version });
    if (!split.label) return toast(`${app.name} has no split now.`);
    const warning = splitWarning(latest, split.label);
    toast(warning ? `Saved the split of ${app.name}. ${warning}` : `${split.percent}% of the calls to ${app.name} now go to ${split.label}.`);
  }
  openDialog({ title: `Split the calls to ${app.name}`, confirm: "Save", submit, conflict: changedMeanwhile(app.name), preview },
    field("Label", label, "As NAME=VALUE. Leave it empty to remove the split."),
    h("datalist", { id: "known-labels" }, app.labels.filter(({ value }) => value).map((known) => h("option", { value: labelText(known) }))),
    field("Percent of calls", share, "The other instances get the rest. If one side has no instance, the other takes its share."));
}
