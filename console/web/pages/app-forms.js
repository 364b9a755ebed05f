// The dialogs that change the registry.

import { appPath, get, queryString, send } from "../api.js";
import { changedMeanwhile, openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { plural, shellQuote, until } from "../format.js";
import { field, select, snippet, textInput } from "../components.js";
import { mailboxRemovalPreview } from "./message-forms.js";
import { permissionsPreview } from "./permissions-preview.js";

/** @param {string[]} entries */
function mayCallField(entries) {
  const area = h("textarea", { name: "may_call", rows: 4, spellcheck: "false", class: "mono" }, entries.join("\n"));
  const hint = ["One on each line: ", h("code", {}, "billing"), ", ", h("code", {}, "billing/invoice.*"), ", ", h("code", {}, "shop-*"), " or ", h("code", {}, "*"), ". An app that only provides needs none."];
  return { element: field("May call", area, hint), entries: () => area.value.split(/[\s,]+/).filter(Boolean) };
}

/**
 * Returns the nodes' client addresses, or none if they cannot be read.
 * @returns {Promise<string[]>}
 */
export const seeds = () => get("/health").then((/** @type {API.Health} */ health) => health.seeds, () => []);

/**
 * Shows a new key, with commands and code that use it.
 * @param {API.IssuedKey} issued
 * @param {string[]} addresses
 */
function showKey({ name, key, unconfirmed }, addresses) {
  const settings = `export SOE_SEEDS=${shellQuote(addresses.join(",") || "HOST:7420")}\nexport SOE_APP=${shellQuote(name)}\nexport SOE_KEY=${shellQuote(key)}`;
  openDialog({ title: `The key of ${name}`, confirm: "I have saved it", pinned: true },
    unconfirmed && h("p", { class: "notice" }, "The leader was lost, so this key may not have been set. If it does not work, rotate the key again."),
    h("p", {}, "It is shown only this once. The cluster does not keep it."),
    snippet(key, "key"),
    h("h3", {}, "Put the app online from a shell"),
    snippet(`${settings}\nsoe provide echo --echo`, "commands"),
    h("h3", {}, "Or log in from Go"),
    snippet(`c, err := client.Dial(ctx, client.Config{\n\tSeeds: strings.Split(os.Getenv("SOE_SEEDS"), ","),\n\tApp:   ${JSON.stringify(name)},\n\tKey:   os.Getenv("SOE_KEY"),\n})`, "Go code"));
}

export function createApp() {
  const name = textInput("name", { required: true, maxlength: 64 });
  const mayCall = mayCallField([]);
  async function submit() {
    const addresses = await seeds();
    /** @type {API.IssuedKey} */
    const issued = await send("POST", "/apps", { name: name.value.trim(), may_call: mayCall.entries() });
    location.hash = appPath(issued.name);
    showKey(issued, addresses);
  }
  const conflict = "there is an app of this name already. If an attempt has created it with a key that you never saw, rotate the key on its page.";
  openDialog({ title: "Create an app", confirm: "Create", submit, conflict }, field("Name", name, "Letters, digits, dots, dashes and underscores."), mayCall.element);
}

/** @param {API.AppDetail} app */
export function editPermissions(app) {
  const mayCall = mayCallField(app.may_call);
  const submit = () => send("PATCH", appPath(app.name), { may_call: mayCall.entries(), if_version: app.version }).then(() => toast(`Saved what ${app.name} may call.`));
  const preview = permissionsPreview(app, mayCall.entries);
  openDialog({ title: `What ${app.name} may call`, confirm: "Save", submit, conflict: changedMeanwhile(app.name), preview }, mayCall.element);
}

/** @param {API.AppDetail} app */
export function rotateKey(app) {
  const overlap = select("overlap", [3600, "For 1 hour"], [86400, "For 1 day"], [604800, "For 7 days"], [0, "No longer: cut its sessions now"]);
  // Only one old key can stay. There is no default, since either choice can cut the app off.
  const kept = select("kept", ["", "Choose one"], ["present", "The present key: the app's programs use it"], ["previous", "The previous key: the present one was lost"]);
  kept.required = true;
  async function submit() {
    const addresses = await seeds();
    const rotation = { overlap_seconds: Number(overlap.value), keep_previous: kept.value === "previous", if_version: app.version };
    showKey(await send("POST", appPath(app.name) + "/rotate-key", rotation), addresses);
  }
  const conflict = `${changedMeanwhile(app.name)} If an attempt has made a key that you never saw, choose there to keep the previous key.`;
  openDialog({ title: `Rotate the key of ${app.name}`, confirm: "Make a new key", submit, conflict },
    app.previous_until && [
      h("p", { class: "notice" }, `Two keys work now: the present one, and the previous one, which ends ${until(app.previous_until)}.`),
      field("The key to keep", kept, "The other stops working at once.")],
    field(app.previous_until ? "That key goes on working" : "The present key goes on working", overlap, "Sessions that still use it then, or an endpoint's key that it made, are cut."));
}

/** @param {API.AppDetail} app */
export function removeApp(app) {
  const name = textInput("name", { required: true });
  async function submit() {
    if (name.value.trim() !== app.name) throw new Error("that is not the app's name");
    await send("DELETE", appPath(app.name) + queryString({ if_version: app.version }));
    location.hash = "/apps";
    toast(`Removed ${app.name}.`);
  }
  openDialog({ title: `Remove ${app.name}?`, confirm: "Remove", danger: true, submit, conflict: changedMeanwhile(app.name), preview: mailboxRemovalPreview(app.name) },
    h("p", {}, `Its key stops working${app.online ? `, which cuts ${plural(app.online, "session")}` : ""}. This cannot be undone.`),
    field("Type the app's name", name));
}
