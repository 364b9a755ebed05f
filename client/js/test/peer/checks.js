// What the client must do against a real cluster, in Node and in a page. Each check throws if it fails.

import { connect, json, SoeError } from "../../src/index.js";
import { aborted, equal, eventually, fails, withApp } from "./assert.js";

export const checks = {
  async "the largest payload arrives whole, and a larger one is refused"(soe) {
    const payload = new Uint8Array(4 << 20).map((_, i) => i % 251);
    const answer = await soe.call("go", "echo", payload);
    equal([answer.length, answer.every((byte, i) => byte === i % 251)], [payload.length, true]);
    await fails(soe.call("go", "echo", new Uint8Array(payload.length + 1)), "too_large", false);
  },

  async "more calls than slots are all answered"(soe) {
    const numbers = Array.from({ length: 3000 }, (_, i) => i);
    equal(await Promise.all(numbers.map((n) => soe.invoke("go", "echo", n))), numbers);
  },

  async "failures have their codes"(soe, config) {
    await fails(soe.call("absent", "x"), "not_found", false);
    await fails(soe.call("go", "absent"), "no_service", false);
    await fails(soe.call("go", "echo", "", { instance: 200 }), "not_found", false);
    await fails(soe.call("go", "no spaces"), "bad_request", false);
    await fails(soe.invoke("go", "echo", 1, { signal: AbortSignal.abort() }), "canceled", false);
    equal((await fails(soe.call("go", "refuse"), "out_of_stock", true)).message, "none left");
    await fails(connect({ ...config, key: "wrong" }), "bad_credentials", false);
    await withApp(soe, config, {}, (_, client) => fails(client.call("js", "work"), "not_authorized", false));
  },

  async "a handler knows its caller, and its errors reach Go"(soe, config) {
    const services = {
      describe: json((_, { caller, headers, orderKey, service }) => ({ caller, headers, orderKey, service })),
      refuse: () => Promise.reject(new SoeError("declined", "no funds")),
      crash: () => null.field,
      object: () => ({}),
    };
    await withApp(soe, config, { services }, async (app) => {
      const seen = await soe.invoke(app, "describe", null, { headers: { grüße: "ü" }, orderKey: "ké" });
      equal(seen, { caller: "js", headers: { grüße: "ü" }, orderKey: "ké", service: "describe" });
      await fails(soe.call(app, "describe", "{"), "bad_request", true);
      await fails(soe.call(app, "crash"), "handler_error", true);
      await fails(soe.call(app, "object"), "handler_error", true);
      const { Code, Message, MaybeRan } = await soe.invoke("go", "error-of", { app, service: "refuse" });
      equal([Code, Message, MaybeRan], ["declined", "no funds", true]);
    });
  },

  async "a call has one id at both ends and in the log, even if it is never sent"(soe, config) {
    const logged = (error, want) => eventually(async () => (await soe.invoke("go", "logged", error.callId)) === want);
    const services = { id: ({ callId }) => callId, refuse: ({ callId }) => Promise.reject(new SoeError("declined", callId)) };
    await withApp(soe, config, { services }, async (app, client) => {
      let id;
      equal(new TextDecoder().decode(await soe.call(app, "id", "", { onCallId: (given) => (id = given) })), id);
      const declined = await fails(soe.call(app, "refuse"), "declined", true);
      equal(declined.callId, declined.message);
      await logged(declined, "call declined");
      await logged(await fails(soe.call(app, "typo"), "no_service", false), "call no_service");
      await logged(await fails(soe.call(`ann@${app}`, "typo"), "offline", false), "call offline");
      await logged(await fails(soe.broadcast("absent", "x"), "not_found", false), "call not_found");
      await logged(await fails(client.post("js", "work"), "not_authorized", false), "post not_authorized");
    });
  },

  async "a call that times out in the router's queue is safe to repeat"(soe) {
    // A machine may be too busy for the router's word to come in time.
    await eventually(async () => {
      const error = await soe.call("go", "unprovided", "", { wait: true, timeout: 200 }).catch((error) => error);
      equal(error.code, "deadline");
      return !error.maybeRan && error.message.includes("waiting in the router");
    });
  },

  async "an abort or a deadline reaches the handler"(soe, config) {
    const abortCodes = [];
    const services = {
      wait: async ({ signal }) => {
        abortCodes.push(aborted(signal));
        await abortCodes.at(-1);
        // Both ends reach the deadline at about the same time, so an answer could still arrive before the caller's timer fires.
        throw signal.reason;
      },
    };
    await withApp(soe, config, { services }, async (app) => {
      const stop = new AbortController();
      const call = soe.call(app, "wait", "", { signal: stop.signal, timeout: 3_600_000 });
      await eventually(() => abortCodes.length === 1);
      stop.abort();
      await fails(call, "canceled", true);
      equal(await abortCodes[0], "canceled");
      await fails(soe.call(app, "wait", "", { timeout: 500 }), "deadline", true);
      await abortCodes[1];
    });
  },

  async "a waiting call and a post reach a provider that comes later"(soe, config) {
    const { app, key } = await soe.invoke("go", "add-app");
    const call = soe.invoke(app, "late", 7, { wait: true });
    await soe.post(app, "mail", "hi", { headers: { to: "ann" } });
    let mail;
    const late = await connect({ ...config, app, key, services: { late: json((n) => n + 1), mail: (request) => void (mail = request) } });
    try {
      equal(await call, 8);
      await eventually(() => mail);
      equal([mail.text(), mail.caller, mail.headers, mail.delivery.attempt], ["hi", "js", { to: "ann" }, 1]);
    } finally {
      late.close();
    }
  },

  async "shutdown lets a handler finish and call out, and then logs out"(soe, config) {
    let proceed, client;
    const slow = () => new Promise((resolve) => (proceed = resolve)).then(() => client.call("go", "echo", "42"));
    await withApp(soe, config, { services: { slow } }, async (app, connected) => {
      client = connected;
      const call = soe.invoke(app, "slow");
      await eventually(() => proceed);
      const stopped = client.shutdown();
      proceed();
      equal(await call, 42);
      await stopped;
      equal(client.status.state, "closed");
      await fails(soe.call(app, "slow"), "not_found", false);
    });
  },

  async "a shutdown that runs out of time says so"(soe, config) {
    let started;
    await withApp(soe, config, { services: { stuck: ({ signal }) => (started = aborted(signal)) } }, async (app, client) => {
      const call = fails(soe.call(app, "stuck"), "outcome_unknown", true);
      await eventually(() => started !== undefined);
      await fails(client.shutdown({ timeout: 50 }), "deadline", true);
      await Promise.all([call, started]);
    });
  },

  async "a kicked client logs in anew, and a banned one fails at once"(soe, config) {
    const states = [];
    await withApp(soe, config, { onStatus: ({ state }) => states.push(state) }, async (app, client) => {
      const { session } = client.status;
      await soe.invoke("go", "kick", session);
      await eventually(() => states.length === 3);
      equal([await client.invoke("go", "echo", 1), client.status.session === session], [1, false]);
      await soe.invoke("go", "ban", app);
      await eventually(() => states.length === 4);
      await fails(client.call("go", "echo"), "banned", false);
      equal(states, ["connected", "connecting", "connected", "refused"]);
    });
  },

  async "a handler's http reaches callers in JavaScript, Go and HTTP"(soe, config) {
    const http = { status: 429, retryAfter: 7000, body: { left: 0 } };
    const busy = () => Promise.reject(new SoeError("busy", "later", { http }));
    await withApp(soe, config, { services: { busy } }, async (app) => {
      equal((await fails(soe.call(app, "busy"), "busy", true)).http, http);
      equal((await soe.invoke("go", "error-of", { app, service: "busy" })).HTTP, { Status: 429, RetryAfter: 7, Body: http.body });
      const headers = { Authorization: `Basic ${btoa(`${config.app}:${config.key}`)}`, "Soe-Timeout": "30s" };
      const response = await fetch(`${config.seeds[0].replace("ws", "http")}/call/${app}/busy`, { method: "POST", headers });
      equal([response.status, response.headers.get("Retry-After"), (await response.json()).http.body], [429, "7", http.body]);
    });
  },

  async "fetch can call through the gateway"(_, { seeds, app, key }) {
    const headers = { Authorization: `Basic ${btoa(`${app}:${key}`)}`, "Soe-Timeout": "30s" };
    const response = await fetch(`${seeds[0].replace("ws", "http")}/call/go/echo`, { method: "POST", headers, body: "hi" });
    equal([response.status, await response.text()], [200, "hi"]);
  },
};
