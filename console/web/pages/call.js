// The form that makes a call, and shows the same call as a command line.

import { appPath, errorMessage, get, send } from "../api.js";
import { h, patch } from "../dom.js";
import { addressOf, bytes, latency, shellQuote, splitAddress } from "../format.js";
import { badge, callsLink, card, empty, field, heading, muted, snippet, textInput, userText } from "../components.js";
import { seeds } from "./app-forms.js";

/**
 * Returns the flag that gives a header, and its argument. With -H, a colon would end the name.
 * @param {string} name
 * @param {string} value
 */
function headerFlag(name, value) {
  const header = `${name}=${value}`;
  return name.includes(":") ? ["--encoded-header", header.replaceAll("%", "%25")] : ["-H", header];
}

/**
 * Returns the soe command that makes the same call.
 * @param {API.TrialCall} call
 * @param {string[]} addresses
 */
function commandLine({ app, service, body = "", headers = {}, order_key, instance, wait, timeout_ms }, addresses) {
  const flags = ["--app", "console"];
  if (addresses.length) flags.push("--seeds", addresses.join(","));
  for (const [name, value] of Object.entries(headers)) flags.push(...headerFlag(name, value));
  if (order_key) flags.push("--order-key", order_key);
  if (instance) flags.push("--instance", String(instance));
  if (wait) flags.push("--wait");
  if (timeout_ms !== 10000) flags.push("--timeout", `${timeout_ms}ms`);
  // As an argument, such a body would name a file or standard input.
  const piped = body.startsWith("@") || body === "-";
  const operands = [app || "APP", service || "SERVICE", piped ? "-" : body];
  if (operands.some((word) => /^-./s.test(word))) flags.push("--");
  return `${piped ? `printf %s ${shellQuote(body)} | ` : ""}SOE_KEY="$SOE_ADMIN_KEY" soe call ${[...flags, ...operands].map(shellQuote).join(" ")}`;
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
  const headers = h("textarea", { name: "headers", rows: 2, spellcheck: "false", class: "mono", placeholder: "name=value" });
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

  /** @returns {API.TrialCall} */
  const entered = () => ({
    app: app.value.trim(), service: service.value.trim(), body: body.value, order_key: orderKey.value,
    instance: Number(instance.value), wait: wait.checked, timeout_ms: Math.round(Number(timeout.value) * 1000),
    headers: Object.fromEntries(headers.value.split("\n").filter((line) => line.trim()).map((line) => {
      const [name = "", ...value] = line.split("=");
      return [name.trim(), value.join("=").trim()];
    })),
  });
  const describe = () => patch(command, snippet(commandLine(entered(), addresses), "command"));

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
      field("Headers", headers, "One on each line."),
      h("div", { class: "pair" }, field("Order key", orderKey), field("Instance", instance), field("Timeout, s", timeout)),
      h("footer", {}, h("label", { class: "check" }, wait, "Wait for a provider"), submit))),
    h("div", { class: "stack" }, result, card("The same from a shell", "", command)))];
}
