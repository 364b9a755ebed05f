// The list of bans, and the dialogs that add and lift one.

import { get, queryString, send } from "../api.js";
import { changedMeanwhile, openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { addressOf, count, dateTime, plural, unknown, until } from "../format.js";
import { live, loadOnce, refresh } from "../live.js";
import { badge, button, card, empty, field, heading, muted, pager, searchBox, select, table, textInput, userText } from "../components.js";

/** @param {API.Ban} ban */
const targetOf = (ban) => ban.app ?? ban.cidr ?? "";

/** @param {API.Ban} ban */
const kindOf = ({ app }) => (app?.includes("@") ? "endpoint" : app ? "app" : "addresses");

/** @param {import("../live.js").View} view */
export function blacklist(view) {
  return [
    heading("Blacklist", "A ban cuts the sessions that it covers, and refuses new ones. None applies to the console.",
      searchBox(view, "Search bans"), view.admin && button("Add ban", () => addBan({}), { class: "primary" })),
    live(view, () => get("/bans", Object.fromEntries(view.params)), (/** @type {API.BanList} */ { bans, total }) => {
      if (!total) {
        return card("", "", view.params.has("search")
          ? empty("No ban matches", "The search covers the app, endpoint, address and reason.")
          : empty("Nobody is banned", "Add a ban to shut out an app, an endpoint, an address or a range. You see which sessions it would cut before it does."));
      }
      return card(plural(total, "ban"), "",
        table(bans, targetOf,
          { title: "Banned", cell: (ban) => [h("span", { class: "name endpoint" }, userText(targetOf(ban))), badge(kindOf(ban))] },
          { title: "Reason", cell: (ban) => (ban.reason ? userText(ban.reason) : muted(unknown)) },
          { title: "Expires", cell: ({ expires }) => (expires ? h("span", { title: dateTime(expires) }, until(expires)) : muted("never")) },
          view.admin && { title: "", cell: (ban) => button("Lift", () => liftBan(ban), { class: "small", "aria-label": `Lift the ban of ${targetOf(ban)}` }) }),
        pager(view, bans.length, total));
    }),
  ];
}

/**
 * Says how long a ban lasts, and why.
 * @param {API.Ban} ban
 */
const endAndReason = ({ expires, reason }) => [expires ? `ends ${until(expires)}` : "lasts until it is lifted", reason && [", for the reason “", userText(reason), "”"]];

/**
 * Tells what still shuts out the target's clients once its ban is lifted.
 * @param {API.Ban} ban
 * @param {API.BanPreview} preview
 */
function remainingBans(ban, { others, more_others, unsure }) {
  const rest = `${plural(unsure, others.length ? "more ban" : "ban")} of ${ban.app ? "addresses" : "apps or endpoints"}`;
  return [
    others.length > 0 && h("div", {},
      h("strong", {}, "Some or all of its clients stay shut out by:"),
      h("ul", {}, others.map((other) => h("li", {}, "the ban of ", h("b", {}, userText(targetOf(other))), ", which ", ...endAndReason(other))),
        more_others > 0 && h("li", {}, muted(`and ${count(more_others)} more`)))),
    unsure > 0 && h("p", {}, `The blacklist also has ${rest}. A client that is under one stays shut out.`),
    !others.length && !unsure && h("p", {}, "Its clients can then log in again."),
  ];
}

/** @param {API.Ban} ban */
export function liftBan(ban) {
  const target = { app: ban.app, cidr: ban.cidr };
  // This is read once, so that what is lifted is the ban that the dialog shows.
  /** @type {() => Promise<API.BanPreview>} */
  const read = loadOnce(() => get("/bans/preview", target));
  async function submit() {
    const { ban: present, version, others } = await read();
    if (!present) throw new Error("that ban is no longer there");
    await send("DELETE", "/bans" + queryString({ ...target, if_version: version }));
    toast(`Lifted the ban of ${targetOf(ban)}.` + (others[0] ? ` That of ${targetOf(others[0])} still holds.` : ""));
  }
  /** @param {API.BanPreview} found */
  const render = (found) => (found.ban
    ? [h("p", {}, "The ban ", ...endAndReason(found.ban), "."), remainingBans(ban, found)]
    : "That ban is no longer there.");
  openDialog({ title: `Lift the ban of ${targetOf(ban)}?`, confirm: "Lift the ban", submit, conflict: changedMeanwhile("the ban"), preview: { load: read, render } });
}

/**
 * Warns of the ban that a new one would replace, and asks for consent. The box holds that
 * ban's version, and is cleared when the version changes.
 * @param {API.BanPreview} preview
 */
const replaceBanPrompt = ({ ban, version }) => ban && [
  h("p", { class: "notice" }, userText(targetOf(ban)), " is banned already. That ban ", ...endAndReason(ban), "."),
  h("label", { class: "check", "data-key": version }, h("input", { type: "checkbox", name: "replace", value: version }),
    ban.reason ? "Replace its end, and its reason if I have given another" : "Replace it"),
];

/** @param {API.SessionPage} page */
const cutSessions = ({ sessions, total }) => [
  h("strong", {}, total ? `This cuts ${plural(total, "session")}` : "This cuts no session now"),
  total > 0 && h("ul", {},
    sessions.map((s) => h("li", {}, h("b", {}, addressOf(s.endpoint, s.app)), " ", h("code", {}, s.address), " ", muted(userText(s.name)))),
    total > sessions.length && h("li", {}, muted(`and ${count(total - sessions.length)} more`))),
];

/** @param {{ app?: string }} preset */
export function addBan(preset) {
  let timer = 0;
  function oninput() {
    clearTimeout(timer);
    timer = setTimeout(refresh, 250);
  }
  const kind = select("kind", ["app", "An app, or NAME@APP"], ["cidr", "An address or range"]);
  kind.oninput = () => {
    target.placeholder = kind.value === "cidr" ? "203.0.113.0/24" : "";
    oninput();
  };
  const target = textInput("target", { required: true, autofocus: true, value: preset.app, oninput });
  const reason = h("input", { name: "reason", autocomplete: "off", maxlength: 1024 });
  const length = select("for", [3600, "1 hour"], [600, "10 minutes"], [86400, "1 day"], [604800, "7 days"], [0, "Until it is lifted"]);
  const preview = h("div", { class: "preview", "aria-live": "polite" });
  const chosen = () => ({ [kind.value]: target.value.trim() });
  async function submit() {
    const name = target.value.trim();
    const replaced = preview.querySelector("[name=replace]:checked")?.getAttribute("value");
    await send("POST", "/bans", { ...chosen(), reason: reason.value, for_seconds: Number(length.value), if_version: replaced ?? "none", check_app: !replaced });
    toast(replaced ? `Replaced the ban of ${name}.` : `Banned ${name}.`);
  }
  const conflict = "there is a ban already or it has just changed. See above, and tick the box to replace one.";
  const signal = openDialog({ title: "Add a ban", confirm: "Ban", danger: true, submit, conflict },
    h("div", { class: "pair" }, field("What to ban", kind), field("Name or address", target)),
    h("div", { class: "pair" }, field("For", length), field("Reason", reason)),
    preview);

  /** @returns {Promise<[API.BanPreview, API.SessionPage] | undefined>} */
  async function load() {
    const query = chosen();
    return target.value.trim() ? [await get("/bans/preview", query), await get("/sessions", { ...query, limit: 5 })] : undefined;
  }
  preview.append(live({ signal }, load, (loaded) => {
    if (!loaded) return muted("The sessions that the ban would cut are shown here.");
    const [found, sessions] = loaded;
    return [
      replaceBanPrompt(found),
      found.unknown_endpoint && h("p", { class: "notice" }, "No endpoint of this name is known. Check its spelling and its case: the ban holds only for exactly this name."),
      cutSessions(sessions),
    ];
  }));
}
