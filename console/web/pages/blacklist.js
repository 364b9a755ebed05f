// The list of bans, and the dialogs that add and lift one.

import { get, queryString, send } from "../api.js";
import { openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { addressOf, count, dateTime, plural, unknown, until } from "../format.js";
import { live, refresh } from "../live.js";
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

/** @param {API.Ban} ban */
export function liftBan(ban) {
  const submit = () => send("DELETE", "/bans" + queryString({ app: ban.app, cidr: ban.cidr })).then(() => toast(`Lifted the ban of ${targetOf(ban)}.`));
  openDialog({ title: `Lift the ban of ${targetOf(ban)}?`, confirm: "Lift the ban", submit }, h("p", {}, "Its clients can then log in again."));
}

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
  const chosen = () => ({ [kind.value]: target.value.trim() });
  const submit = () => send("POST", "/bans", { ...chosen(), reason: reason.value, for_seconds: Number(length.value) }).then(() => toast(`Banned ${target.value}.`));

  const preview = h("div", { class: "preview", "aria-live": "polite" });
  const signal = openDialog({ title: "Add a ban", confirm: "Ban", danger: true, submit },
    h("div", { class: "pair" }, field("What to ban", kind), field("Name or address", target)),
    h("div", { class: "pair" }, field("For", length), field("Reason", reason)),
    preview);
  /** @returns {Promise<API.SessionPage | string>} */
  async function affected() {
    if (!target.value.trim()) return "The sessions that the ban would cut are shown here.";
    return chosen().app === "console" ? "The console cannot be banned." : get("/sessions", { ...chosen(), limit: 5 });
  }
  preview.append(live({ signal }, affected, (page) => {
    if (typeof page === "string") return muted(page);
    const { sessions, total } = page;
    return [
      h("strong", {}, total ? `This cuts ${plural(total, "session")}` : "This cuts no session now"),
      total > 0 && h("ul", {},
        sessions.map((s) => h("li", {}, h("b", {}, addressOf(s.endpoint, s.app)), " ", h("code", {}, s.address), " ", muted(userText(s.name)))),
        total > sessions.length && h("li", {}, muted(`and ${count(total - sessions.length)} more`))),
    ];
  }));
}
