// What endpoints must do against a real cluster, in Node and in a page. Each check throws if it fails.

import { connect, endpointKey, json, SoeError } from "../../src/index.js";
import { equal, eventually, fails, readText } from "./assert.js";
import { echo } from "./stream_checks.js";

const decode = (bytes) => new TextDecoder().decode(bytes);
const who = json((_, { caller, callerEndpoint, callerAddress }) => [caller, callerEndpoint, callerAddress]);

/** Runs body with a new app that may call any, and closes the clients that it has logged in. */
async function withFleet(soe, { seeds }, body) {
  const { app, key } = await soe.invoke("go", "add-app", ["*"]);
  const clients = [];
  const keyFor = (name, { life = 600_000, ...options } = {}) => endpointKey(key, `${name}@${app}`, { expires: new Date(Date.now() + life), ...options });
  const open = async (settings) => clients[clients.push(await connect({ seeds, ...settings })) - 1];
  const login = async (name, settings, options) => open({ key: await keyFor(name, options), ...settings });
  try {
    await body({ app, key, keyFor, open, login });
  } finally {
    for (const client of clients) client.close();
  }
}

export const endpointChecks = {
  "an endpoint is called by its name, and a handler knows which one is calling": (soe, config) => withFleet(soe, config, async ({ app, key, open, login }) => {
    const long = "x".repeat(254);
    const ann = await login("ann@example.org", { services: { name: () => "ann", who } });
    await open({ app: `${long}@${app}`, key, services: { name: () => "long", who }, streams: { who: (stream, request) => new Blob([request.callerAddress]).stream().pipeTo(stream.writable) } });
    equal([decode(await soe.call(ann.address, "name")), decode(await soe.call(`${long}@${app}`, "name"))], ["ann", "long"]);
    equal(await soe.invoke(ann.address, "who"), ["js", "", "js"]);
    equal(await ann.invoke(`${long}@${app}`, "who"), [app, "ann@example.org", ann.address]);
    equal(await readText((await ann.openStream(`${long}@${app}`, "who")).readable), ann.address);
    equal(await ann.invoke("go", "who"), ann.address);
  }),

  "a call to an endpoint that is offline fails at once, or waits": (soe, config) => withFleet(soe, config, async ({ app, login }) => {
    await fails(soe.call(`ann@${app}`, "name"), "offline", false);
    await login("bob", { services: { name: () => "bob" } });
    await fails(soe.call(`ann@${app}`, "name"), "offline", false);
    await fails(soe.call(`bob@${app}`, "absent"), "no_service", false);
    await fails(soe.call("ann@absent", "name"), "not_found", false);
    const waiting = soe.call(`ann@${app}`, "name", "", { wait: true });
    await login("ann", { services: { name: () => "ann" } });
    equal(decode(await waiting), "ann");
  }),

  "streams and large calls reach an endpoint": (soe, config) => withFleet(soe, config, async ({ login }) => {
    const ann = await login("ann", { streams: { echo }, largeServices: { copy: ({ body }) => body } });
    equal(await readText(new Blob(["hello"]).stream().pipeThrough(await soe.openStream(ann.address, "echo"))), "hello");
    equal((await readText(await soe.callLarge(ann.address, "copy", "x".repeat(5 << 20)))).length, 5 << 20);
  }),

  "keys work across Go and JavaScript, and only as far as they allow": (soe, config) => withFleet(soe, config, async ({ app, key, keyFor, open, login }) => {
    const fromGo = await open({ key: await soe.invoke("go", "endpoint-key", { key, address: `ann@${app}` }) });
    equal(await fromGo.invoke("go", "who"), `ann@${app}`);
    equal(await soe.invoke("go", "who-with-key", await keyFor("bob")), `bob@${app}`);

    const narrow = await login("cy", {}, { mayCall: ["go/who"] });
    await narrow.call("go", "who");
    await fails(narrow.call("go", "echo"), "not_authorized", false);
    await fails(fromGo.listEndpoints(app), "not_authorized", false);
    await fails(open({ key: await endpointKey("another app's key", `di@${app}`, { expires: new Date(2e12) }) }), "bad_credentials", false);
    await fails(login("di", {}, { life: -60_000 }), "key_expired", false);
  }),

  "a key is renewed within its session, and one that is not ends it": (soe, config) => withFleet(soe, config, async ({ app, keyFor, open, login }) => {
    const renewing = await open({ key: await keyFor("ann", { life: 6000 }), renewKey: () => keyFor("ann"), services: { who } });
    const { session } = renewing.status;
    const expiring = await login("bob", {}, { life: 6000 });
    await eventually(async () => {
      await soe.call(`ann@${app}`, "who");
      return expiring.status.state === "closed";
    });
    await fails(expiring.call("go", "echo"), "key_expired", false);
    await renewing.call("go", "echo");
    equal([renewing.status.session, renewing.status.keyError], [session, undefined]);

    const restarted = await open({ key: await keyFor("cy", { life: -60_000 }), renewKey: () => keyFor("cy") });
    await restarted.call("go", "echo");
  }),

  "a newer login replaces the older, unless it only calls": (soe, config) => withFleet(soe, config, async ({ login }) => {
    const older = await login("ann", { services: { name: () => "older" } });
    const oneShot = await login("ann", { callOnly: true });
    equal([await oneShot.invoke("go", "who"), decode(await soe.call(older.address, "name"))], [older.address, "older"]);
    await login("ann", { services: { name: () => "newer" } });
    await eventually(() => older.status.state === "closed");
    await fails(older.call("go", "echo"), "replaced", false);
    equal([decode(await soe.call(older.address, "name")), oneShot.status.state], ["newer", "connected"]);
  }),

  "a broadcast reaches every login of a name, every endpoint, or every instance": (soe, config) => withFleet(soe, config, async ({ app, key, open, login }) => {
    const reached = async (address) => (await soe.broadcast(address, "name")).map(({ endpoint, instance, body, error }) => `${endpoint || instance} ${error?.code ?? decode(body)}`).sort();
    equal(await reached(`*@${app}`), []);
    for (const tab of ["one", "two"]) await login("ann", { services: { name: () => tab } }, { several: true });
    const bob = await login("bob", { services: { name: () => Promise.reject(new SoeError("busy", "later")) } });
    for (const instance of [1, 2]) await open({ app, key, instance, services: { name: () => "instance" } });
    equal(await reached(`ann@${app}`), ["ann one", "ann two"]);
    equal(await reached(`*@${app}`), ["ann one", "ann two", "bob busy"]);
    equal(await reached(app), ["1 instance", "2 instance"]);
    await fails(soe.broadcast(`cy@${app}`, "name"), "offline", false);
    await fails(bob.broadcast(`*@${app}`, "name"), "not_authorized", false);
  }),

  "presence is listed in pages, looked up and watched": (soe, config) => withFleet(soe, config, async ({ app, login }) => {
    const ann = await login("ann", {}, { list: true });
    const { revision } = await ann.listEndpoints(app);
    const watch = ann.watchEndpoints(app, revision);
    const first = watch.next();
    const bob = await login("bob");
    await login("bea");
    await bob.shutdown();
    const changes = [await first, await watch.next(), await watch.next()].map(({ value }) => [value.name, value.online, value.revision - revision]);
    equal(changes, [["bob", true, 1], ["bea", true, 2], ["bob", false, 3]]);

    const names = ({ endpoints }) => endpoints.map(({ name }) => name);
    const page = await soe.listEndpoints(app, { limit: 2 });
    equal([names(page), names(await soe.listEndpoints(app, { after: page.after }))], [["ann", "bea"], ["bob"]]);
    equal(names(await soe.listEndpoints(app, { prefix: "b", onlineOnly: true })), ["bea"]);
    const [away, unknown] = await Promise.all([soe.presence(`bob@${app}`), soe.presence(`cy@${app}`)]);
    equal([away.online, Math.abs(away.since - Date.now()) < 60_000, unknown.online, unknown.since], [false, true, false, undefined]);
    await fails(soe.watchEndpoints(app, revision + 1000).next(), "revision_gone", false);
  }),

  "a post waits for its endpoint, or goes to its fallback": (soe, config) => withFleet(soe, config, async ({ app, key, open, login }) => {
    const got = [];
    const note = (request) => void got.push([request.service, request.text(), request.callerAddress, request.delivery.for ?? "", request.headers]);
    const ann = await login("ann");
    await open({ app, key, services: { push: note } });
    await ann.post(`bob@${app}`, "say", "urgent", { fallback: { app, service: "push", after: 100 } });
    await eventually(() => got.length === 1);
    await soe.post(`bob@${app}`, "say", "later", { headers: { "soe-fallback": "mine" } });
    const { waiting, parked, maxMessages, oldest, online } = await soe.backlog(`bob@${app}`);
    equal([waiting, parked, maxMessages, oldest instanceof Date, online], [1, 0, 50_000, true, false]);
    await fails(ann.backlog(`bob@${app}`), "not_authorized", false);
    await login("bob", { services: { say: note } });
    await eventually(() => got.length === 2);
    equal(got, [["push", "urgent", ann.address, `bob@${app}`, {}], ["say", "later", "js", "", { "soe-fallback": "mine" }]]);
  }),

  "a ban shuts out one endpoint": (soe, config) => withFleet(soe, config, async ({ login }) => {
    const [ann, bob] = [await login("ann"), await login("bob")];
    await soe.invoke("go", "ban", ann.address);
    await eventually(() => ann.status.state === "refused");
    await fails(ann.call("go", "echo"), "banned", false);
    await bob.call("go", "echo");
  }),
};
