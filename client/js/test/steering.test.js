// Labels, standby, slow start and select, against a scripted gateway.

import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeEnvelope, decodeHeaders, Op } from "../src/frame.js";
import { connect } from "../src/index.js";
import { clients, config, greetNext, start } from "./gateway.js";

const services = { s: () => {} };
const routes = { apps: [{ name: "b", id: 3, services: [{ name: "t", id: 4 }] }] };

test("the login has the labels, standby and slow start, and a call has its selector", async () => {
  const connecting = connect({ ...config, services, labels: { version: "2" }, standby: true, slowStart: 30_000 });
  const socket = await greetNext(5, "c", ["steering"]);
  const login = await socket.welcome();
  clients.push(await connecting);
  assert.deepEqual([login.labels, login.standby, login.slow_start_ms], [{ version: "2" }, true, 30_000]);

  clients[0].call("b", "t", "", { select: { version: "2", zone: "a" }, headers: { "soe-select": "version=1" } }).catch(() => {});
  await socket.answer(Op.reload, routes);
  const { headers } = decodeEnvelope(await socket.expect(4));
  assert.deepEqual({ ...decodeHeaders(headers) }, { "soe-select": "version=2,zone=a" });
});

test("a leader without the feature is sent neither labels nor a selector", async () => {
  const refused = assert.rejects(connect({ ...config, labels: { zone: "a" } }), { code: "unsupported" });
  await greetNext(5);
  await refused;

  const { client } = await start();
  await assert.rejects(client.call("b", "t", "", { select: { version: "2" } }), { code: "unsupported", maybeRan: false });
});

test("what the router would refuse is refused before it is sent", async () => {
  for (const [message, settings] of [
    [/labels is not a plain object/, { labels: "version=2" }],
    [/labels is not a plain object/, { labels: new Map([["version", "2"]]) }],
    [/labels.version is not a string/, { labels: { version: 2 } }],
    [/has the name "a=b"/, { labels: { "a=b": "c" } }],
    [/the limit is 16/, { labels: Object.fromEntries(Array.from({ length: 17 }, (_, i) => [`l${i}`, "x"])) }],
    [/for an instance with services/, { standby: true }],
    [/for an instance with services/, { app: "ann@a", services, slowStart: 1000 }],
    [/slowStart is 5/, { services, slowStart: 5 }],
  ]) {
    await assert.rejects(connect({ ...config, ...settings }), { code: "bad_request", message });
  }
  const { client } = await start();
  const select = { version: "2" };
  await assert.rejects(client.call("b", "t", "", { select, instance: 1 }), { code: "bad_request" });
  await assert.rejects(client.call("ann@b", "t", "", { select }), { code: "bad_request" });
});
