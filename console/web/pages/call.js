// The form that makes a call, and shows the same call as a command line.

import { appPath, errorMessage, get, send } from "../api.js";
import { h, patch } from "../dom.js";
import { addressOf, bytes, latency, splitAddress } from "../format.js";
import { badge, callsLink, card, empty, field, heading, muted, snippet, textInput, userText } from "../components.js";
import { seeds } from "./app-forms.js";
import { commandLine, hasControls } from "./call-command.js";

/**
 * The ways to write a header, in the order in which they are tried: "name: value", "name=value",
 * whose name may have colons, and "name:value".
 */
const headerForms = [/^([^=]+?):(?:\s|$)(.*)/s, /^([^=\s]+)\s*=(.*)/s, /^([^=:]+)[=:](.*)/s];

/**
 * Reads one header from each line. It throws an error that names a line which gives none, or repeats one.
 * @param {string} text
 */
function parseHeaders(text) {
  /** @type {Map<string, string>} */
  const headers = new Map();
  for (const [i, line] of text.split("\n").entries()) {
    if (!line.trim()) continue;
    const [, name, value = ""] = headerForms.map((form) => form.exec(line.trim())).find(Boolean) ?? [];
    if (!name) throw new Error(`line ${i + 1} of the headers is neither "name: value" nor "name=value"`);
    if (headers.has(name.trim())) throw new Error(`line ${i + 1} of the headers repeats a name, and a call has one value for each`);
    headers.set(name.trim(), value.trim());
  }
  return Object.fromEntries(headers);
}

/**
 * Indents JSON, unless parsing it would change it, for example by rounding a large number.
 * @param {string} text
 */
function pretty(text) {
  try {
    const value = JSON.parse(text);
    return JSON.stringify(value) === text.trim() ? JSON.stringify(value, null, 2) : text;
  } catch {
    return text;
  }
}

/** @param {API.TrialResult} result */
function outcome({ call_id, error, body, body_base64, size, truncated, duration_ms }) {
  const note = [truncated && "Only the first MiB is shown.", body_base64 && "It is not UTF-8, so it is shown in Base64."].filter(Boolean).join(" ");
  return card("Answer", [badge(error ? userText(error.code) : "ok", error ? "bad" : "good"), latency(duration_ms) + (error ? "" : ` · ${bytes(size)}`), call_id && callsLink({ id: call_id }, "Details")],
    h("div", { class: "padded stack" }, error
      ? [h("p", {}, userText(error.message)), muted(error.maybe_ran ? "The handler may have run." : "No handler ran.")]
      : [size ? snippet(body_base64 ?? pretty(body ?? ""), "answer") : muted("The answer is empty."), note && muted(note)]));
}

/** @param {import("../live.js").View} view */
export function call(view) {
  const title = heading("Try a call", "This makes a real call, as the app console, which may call any other.");
  if (!view.admin) return [title, card("", "", empty("This needs the admin key", "A call can change things, and the viewer key only reads."))];

  const app = textInput("app", { required: true, list: "apps", value: view.params.get("app") ?? "", oninput: suggest });
  const service = textInput("service", { required: true, list: "services", value: view.params.get("service") ?? "" });
  const body = h("textarea", { name: "body", rows: 7, spellcheck: "false", class: "mono" });
  const headers = h("textarea", { name: "headers", rows: 2, spellcheck: "false", class: "mono", placeholder: "name: value" });
  const orderKey = textInput("order_key");
  const instance = h("input", { name: "instance", type: "number", min: 1, max: 255, placeholder: "any" });
  const timeout = h("input", { name: "timeout", type: "number", min: 0.01, max: 50, step: "any", value: 10, required: true });
  const wait = h("input", { name: "wait", type: "checkbox" });
  const [appNames, serviceNames] = [h("datalist", { id: "apps" }), h("datalist", { id: "services" })];
  const submit = h("button", { class: "primary" }, "Call");
  const command = h("div", { class: "padded" });
  const result = h("div", { "aria-live": "polite" }, card("Answer", "", empty("No call yet", "Name an app and one of its services, then choose Call.")));
  /** @type {string[]} */
  let addresses = [];

  /**
   * Reads the form. It throws an error for a call that the page and the command would not make alike.
   * @returns {API.TrialCall}
   */
  function entered() {
    if (app.value.trim().startsWith("*@")) throw new Error("this page calls one endpoint. To call all of them, use soe call");
    // These reach the command as they are, and a link can fill in the first two.
    for (const [label, input] of Object.entries({ app, service, "order key": orderKey })) {
      if (hasControls(input.value)) throw new Error(`the ${label} has a control character`);
    }
    return {
      app: app.value.trim(), service: service.value.trim(), body: body.value, headers: parseHeaders(headers.value), order_key: orderKey.value,
      instance: Number(instance.value), wait: wait.checked, timeout_ms: Math.round(Number(timeout.value) * 1000),
    };
  }

  function describe() {
    try {
      patch(command, snippet(commandLine(entered(), addresses), "command"));
    } catch (error) {
      patch(command, h("p", { class: "notice" }, errorMessage(error)));
    }
  }

  let timer = 0;
  /** Offers the names of apps and services that match what has been typed. */
  function suggest() {
    clearTimeout(timer);
    timer = setTimeout(async () => {
      const [endpoint, name] = splitAddress(app.value.trim());
      try {
        /** @type {API.AppList} */
        const { apps } = await get("/apps", { search: name, limit: 20, brief: true });
        patch(appNames, apps.map((app) => h("option", { value: addressOf(endpoint, app.name) })));
        /** @type {API.Service[]} */
        const services = apps.some((app) => app.name === name) ? (await get(appPath(name))).services : [];
        patch(serviceNames, services.map((service) => h("option", { value: service.name })));
      } catch {
        // The form works without suggestions, and the call itself reports what is wrong.
      }
    }, 200);
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    view.set({ app: app.value.trim(), service: service.value.trim() });
    patch(result, card("Answer", "", empty("Calling…")));
    try {
      patch(result, outcome(await send("POST", "/call", entered())));
    } catch (error) {
      patch(result, card("Answer", "", h("div", { class: "padded" }, h("p", { class: "notice bad" }, errorMessage(error)))));
    }
    submit.ariaDisabled = null;
  }

  describe();
  suggest();
  void seeds().then((found) => {
    addresses = found;
    describe();
  });
  return [title, h("div", { class: "columns" },
    card("Request", "", h("form", { class: "padded stack", onsubmit, oninput: describe },
      h("div", { class: "pair" }, field("App, or NAME@APP", app), field("Service", service)), appNames, serviceNames,
      field("Body", body),
      field("Headers", headers, "One on each line, as name: value or name=value. So a:b=c sets a:b to c, and a: b=c sets a to b=c."),
      h("div", { class: "pair" }, field("Order key", orderKey), field("Instance", instance), field("Timeout, s", timeout)),
      h("footer", {}, h("label", { class: "check" }, wait, "Wait for a provider"), submit))),
    h("div", { class: "stack" }, result, card("The same from a shell", "", command)))];
}
