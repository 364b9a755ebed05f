// Endpoints, their keys and changes of leader, against a scripted gateway.

import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeJSON, decodeText, encodeJSON, encodeText } from "../src/bytes.js";
import { decodeEnvelope, decodeHeaders, encodeCall, encodeFrame, Flag, Kind, Op } from "../src/frame.js";
import { connect, endpointKey } from "../src/index.js";
import { publicKeyOf } from "../src/key.js";
import { decodeSegment, encodeAcceptance } from "../src/streams/segment.js";
import { clients, config, eventually, greetNext, sockets, start } from "./gateway.js";

const keyFor = (ms, address = "ann@a") => endpointKey("k", address, { expires: new Date(Date.now() + ms) });
const certificateOf = (key) => key.slice(0, key.lastIndexOf("."));
const routes = { apps: [{ name: "b", id: 3, services: [{ name: "t", id: 4 }] }] };

/** Connects with the settings, at a leader of term 5. */
async function startWith(settings) {
  const connecting = connect({ seeds: config.seeds, ...settings });
  const socket = await greetNext(5);
  const login = await socket.welcome();
  clients.push(await connecting);
  return { client: clients.at(-1), socket, login };
}

/** Returns a renewKey whose keys last an hour, and the list of those that it has given. */
function newBackend() {
  const given = [];
  return { given, renewKey: async () => given[given.push(await keyFor(3_600_000)) - 1] };
}

test("an endpoint's key names its address, and the login carries its certificate and not its secret", async () => {
  const key = await keyFor(60_000, "ann@example.org@a");
  const { client, login } = await startWith({ key });
  assert.deepEqual([client.address, login.app, login.endpoint, login.certificate], ["ann@example.org@a", "a", "ann@example.org", certificateOf(key)]);
  assert.ok(!JSON.stringify(login).includes(key.split(".")[2]));
});

test("settings that could never log in are refused before anything is dialed", async () => {
  const key = await keyFor(60_000);
  for (const [code, message, settings] of [
    ["bad_credentials", /is for ann@a, and not for bob@a/, { app: "bob@a", key }],
    ["bad_credentials", /is for ann@a, and not for a/, { app: "a", key }],
    ["bad_request", /app is missing/, { key: "k" }],
    ["bad_request", /are for an endpoint/, { app: "a", key: "k", several: true }],
    ["bad_request", /cannot provide/, { key, callOnly: true, services: { s: () => {} } }],
    ["bad_request", /not a function/, { renewKey: key }],
    ["bad_credentials", /renewKey failed: signed out/, { renewKey: () => Promise.reject(new Error("signed out")) }],
    ["bad_credentials", /as a string/, { renewKey: () => ({ key }) }],
    ["deadline", /no key in 1 ms/, { renewKey: () => new Promise(() => {}), timeout: 1 }],
  ]) await assert.rejects(connect({ seeds: config.seeds, ...settings }), { code, message });
  assert.deepEqual(sockets, []);
});

test("a leader without endpoints is sent no endpoint's login, call or query", async () => {
  const refused = assert.rejects(connect({ ...config, app: "ann@a" }), { code: "unsupported" });
  assert.deepEqual((await Promise.all([greetNext(5, "c", []), refused]))[0].frames, []);
  sockets.length = 0;

  const { client, socket } = await start();
  const inFlight = assert.rejects(client.call("bob@b", "t"), { code: "unsupported", maybeRan: true });
  await socket.answer(Op.reload, routes);
  await socket.expect(4);
  socket.onclose();
  const old = await greetNext(6, "c", []);
  await old.welcome();
  await inFlight;
  await assert.rejects(client.call("bob@b", "t"), { code: "unsupported", maybeRan: false });
  await assert.rejects(client.presence("bob@b"), { code: "unsupported" });
  // The notice reports the call that was not sent. Such a leader drops it unread.
  assert.deepEqual(old.frames.map(({ kind }) => kind), [Kind.cancel, Kind.notice]);
});

for (const code of ["replaced", "key_expired"]) {
  test(`${code} closes a client that has no renewKey, also when it learns of it at a resume`, async () => {
    const statuses = [];
    const { client, socket } = await startWith({ key: await keyFor(60_000), onStatus: (status) => statuses.push(status) });
    socket.onclose();
    const waiting = [client.call("b", "t"), client.watchEndpoints("b", 0).next()].map((promise) => assert.rejects(promise, { code, maybeRan: false }));
    await (await greetNext(5)).answer(Op.login, { code }, Kind.error);
    await Promise.all(waiting);
    await assert.rejects(client.call("b", "t"), { code });
    assert.deepEqual([statuses.at(-1).state, statuses.at(-1).error.code, sockets], ["closed", code, []]);
  });
}

test("a renewal that the router refuses is reported and repeated, and only an accepted key is used to log in", async () => {
  const { given, renewKey } = newBackend();
  const key = await keyFor(2000);
  const { client, socket } = await startWith({ key, renewKey });
  await socket.answer(Op.renew, { code: "bad_credentials", message: "another app's key signed it" }, Kind.error);
  await eventually(() => client.status.keyError?.code === "bad_credentials");
  socket.onclose();
  const second = await greetNext(5);
  assert.equal((await second.welcome()).certificate, certificateOf(key));

  assert.equal((await second.answer(Op.renew, undefined)).certificate, certificateOf(given.at(-1)));
  await eventually(() => !client.status.keyError);
  second.onclose();
  assert.equal((await (await greetNext(5)).welcome()).certificate, certificateOf(given.at(-1)));
});

test("a key is renewed early only if the app's key that made it has been rotated out", async () => {
  const { given, renewKey } = newBackend();
  const { socket } = await startWith({ key: await endpointKey("old", "ann@a", { expires: new Date(Date.now() + 3_600_000) }), renewKey });
  const rotate = async (appKey) => socket.deliverJSON(Op.renew, { app_key: await publicKeyOf(appKey), within_ms: 100 });
  await rotate("old");
  assert.equal((await socket.answer(Op.renew, undefined)).certificate, certificateOf(given[0]));
  await rotate("old");
  await new Promise((resolve) => setTimeout(resolve, 400));
  assert.equal(given.length, 1);
});

for (const code of ["key_expired", "bad_credentials"]) {
  test(`a resume that gets ${code} is repeated with new keys, so that it replaces no newer login`, async (t) => {
    const { given, renewKey } = newBackend();
    const { client, socket, login } = await startWith({ renewKey });
    const sent = assert.rejects(client.call("b", "t"), { maybeRan: true, message: /too old/ });
    await socket.answer(Op.reload, routes);
    await socket.expect(4);
    t.mock.method(Math, "random", () => -1); // which makes the pause after a refusal 0
    socket.onclose();
    for (const state of ["connecting", "refused"]) {
      await (await greetNext(5)).answer(Op.login, { code, message: "too old" }, Kind.error);
      assert.equal(client.status.state, state);
    }
    await sent;
    const { certificate, token, resume } = await (await greetNext(5)).welcome();
    assert.deepEqual([certificate, token, resume], [certificateOf(given[2]), login.token, true]);
  });
}

test("after a revocation calls wait for a new key, and fail at once if that is refused too", async () => {
  const { client, socket } = await startWith(newBackend());
  socket.deliverJSON(Op.goaway, { code: "revoked" });
  const waiting = assert.rejects(client.call("b", "t"), { code: "revoked", maybeRan: false });
  const next = await greetNext(5);
  assert.equal(client.status.state, "connecting");
  assert.equal((await next.answer(Op.login, { code: "bad_credentials" }, Kind.error)).resume, false);
  await waiting;
  assert.equal(client.status.state, "refused");
});

test("a new leader on the same connection is noted, streams replay, and nothing is resent", async () => {
  const leaders = [];
  const { client, socket } = await startWith({ ...config, onStatus: ({ leader }) => leaders.push(leader) });
  const opening = client.openStream("bob@b", "t");
  await socket.answer(Op.reload, routes);
  const open = await socket.expect(4);
  socket.deliver(encodeCall({ fromId: 3, service: 4, kind: Kind.response, id: open.id }, { payload: encodeAcceptance(9) }));
  await (await opening).writable.getWriter().write("once");
  const takeData = () => eventually(() => socket.frames.splice(0).find((frame) => frame.kind === Kind.stream && decodeSegment(frame).data.length > 0));
  await takeData();
  const pending = client.call("bob@b", "t");
  const request = await socket.expect(4);

  socket.deliverJSON(Op.goaway, { code: "no_leader" });
  const search = await eventually(() => sockets.shift());
  socket.deliverJSON(Op.leader, { term: 6, node: "n6", epoch: 40 });
  await eventually(() => socket.frames.some(({ kind }) => kind === Kind.stream));
  assert.ok(!socket.frames.some(({ kind }) => kind === Kind.request));
  assert.equal(decodeText(decodeSegment(await takeData()).data), "once");
  assert.deepEqual([search.readyState, socket.readyState, leaders], [3, 1, ["n5", "n6"]]);

  socket.deliver(encodeCall({ fromId: 3, service: 4, kind: Kind.response, id: request.id }, { slot: decodeEnvelope(request).slot, payload: encodeText("late") }));
  assert.equal(decodeText(await pending), "late");
  client.call("bob@b", "t").catch(() => {});
  assert.equal(decodeEnvelope(await socket.expect(4)).epoch, 40);

  // The client never goes back to the term before.
  socket.onclose();
  assert.deepEqual([(await greetNext(5)).readyState, (await greetNext(6)).readyState], [3, 1]);
});

test("a logout that is refused during a change of leader is repeated on the same connection", async () => {
  const { client, socket } = await start();
  const stopped = client.shutdown();
  await socket.answer(Op.window, {});
  await socket.answer(Op.logout, { code: "unavailable" }, Kind.error);
  socket.deliverJSON(Op.leader, { term: 6, node: "n6", epoch: 1 });
  await socket.answer(Op.window, {});
  assert.ok((await socket.answer(Op.logout, {})).wait_ms > 0);
  await stopped;
});

test("a post waits for the ids of its fallback, which a user's header cannot pass for", async () => {
  const { client, socket } = await start();
  const headers = { "soe-fallback": "1 1 100" };
  for (const fallback of [{ app: "push", service: "send", after: 500 }, undefined]) client.post("bob@b", "t", "", { fallback, headers, orderKey: "k" }).catch(() => {});
  await socket.answer(Op.reload, routes);
  await socket.answer(Op.reload, { apps: [{ name: "push", id: 8, services: [{ name: "send", id: 2 }] }] });
  for (const want of ["8 2 500", ""]) {
    const post = await socket.expect(4);
    assert.deepEqual([decodeHeaders(decodeEnvelope(post).headers)["soe-fallback"], post.flags], [want, Flag.named | Flag.durable | Flag.wait]);
  }
});

test("a watch goes on from its last revision at the next leader, and ends when it must list again", async () => {
  const { client, socket } = await start();
  const watch = client.watchEndpoints("b", 7);
  const first = watch.next();
  await socket.answer(Op.watch, { changes: [] });
  assert.equal((await socket.answer(Op.watch, { changes: [{ name: "bob", online: true, since: "2030-01-02T03:04:05Z", revision: 8 }] })).after, 7);
  assert.deepEqual((await first).value, { name: "bob", online: true, since: new Date("2030-01-02T03:04:05Z"), revision: 8 });

  const gone = assert.rejects(watch.next(), { code: "revision_gone" });
  await socket.expect(Op.watch);
  socket.onclose();
  const next = await greetNext(6);
  await next.welcome();
  assert.equal((await next.answer(Op.watch, { code: "revision_gone" }, Kind.error)).after, 8);
  await gone;
});

test("a watch ends when the cluster is replaced, even by one that has its revision", async () => {
  const { client, socket } = await start();
  const gone = assert.rejects(client.watchEndpoints("b", 7).next(), { code: "revision_gone" });
  await socket.expect(Op.watch);
  socket.onclose();
  await (await greetNext(1, "restored")).answer(Op.login, { code: "session_expired" }, Kind.error);
  const next = await greetNext(1, "restored");
  await next.welcome(8);
  await next.answer(Op.watch, { changes: [{ name: "bob", online: true, revision: 8 }] });
  await gone;
});

test("many look-ups and watches stay within what the router holds for one connection", async () => {
  const { client, socket } = await start();
  const lookUps = Array.from({ length: 40 }, (_, i) => client.presence(`n${i}@b`));
  for (let i = 0; i < 40; i++) {
    const request = await socket.expect(Op.presence);
    assert.ok(socket.frames.filter(({ service }) => service === Op.presence).length < 4);
    socket.deliver(encodeFrame({ service: Op.presence - 1, kind: Kind.response, id: request.id }, encodeJSON({ endpoints: [{ name: decodeJSON(request.body).names[0] }] })));
  }
  assert.equal((await Promise.all(lookUps)).at(-1).name, "n39");

  // The router still holds the request of a watch that was given up.
  const waits = [];
  for (let i = 0; i < 20; i++) {
    const leave = new AbortController();
    const left = assert.rejects(client.watchEndpoints("b", 0, { signal: leave.signal }).next(), { code: "canceled" });
    waits.push(decodeJSON((await socket.expect(Op.watch)).body).wait_ms);
    leave.abort();
    await left;
  }
  assert.equal(waits.filter((ms) => ms > 0).length, 8);
});

test("arguments that make no sense for an endpoint are refused before anything is sent", async () => {
  const { client, socket } = await start();
  const fallback = { app: "push", service: "send", after: 500 };
  for (const [message, attempt] of [
    [/has no instances/, () => client.call("bob@b", "t", "", { instance: 1 })],
    [/only a broadcast/, () => client.call("*@b", "t")],
    [/only a broadcast/, () => client.post("*@b", "t")],
    [/only a broadcast/, () => client.openStream("*@b", "t")],
    [/cannot name an instance/, () => client.broadcast("b", "t", "", { instance: 1 })],
    [/only a post to an endpoint/, () => client.post("b", "t", "", { fallback })],
    [/only a post to an endpoint/, () => client.call("bob@b", "t", "", { fallback })],
    [/fallback.after/, () => client.post("bob@b", "t", "", { fallback: { ...fallback, after: undefined } })],
    [/app name/, () => client.post("bob@b", "t", "", { fallback: { ...fallback, app: "ann@b" } })],
    [/NAME@APP/, () => client.presence("b")],
    [/limit is 0/, () => client.listEndpoints("b", { limit: 0 })],
    [/revision is undefined/, () => client.watchEndpoints("b").next()],
  ]) await assert.rejects(attempt, { code: "bad_request", message });
  assert.deepEqual(socket.frames, []);
});

const twoSeeds = ["ws://127.0.0.1:1", "ws://127.0.0.1:2"];

test("a first login that a full node refuses is tried at the other seed", async () => {
  const connecting = connect({ seeds: twoSeeds, key: await keyFor(60_000) });
  const full = await greetNext(5);
  await full.answer(Op.login, { code: "overloaded", retry_after_ms: 1 }, Kind.error);
  sockets.length = 0;
  const next = await greetNext(5);
  await next.welcome();
  clients.push(await connecting);
  assert.notEqual(next.url, full.url);
});

test("an endpoint that a node sends away resumes at the other seed without a wait, in a crowd too", async (t) => {
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const connecting = connect({ seeds: twoSeeds, key: await keyFor(60_000) });
  const crowded = await greetNext(5);
  await crowded.welcome(7, { spread_ms: 3000 });
  clients.push(await connecting);
  crowded.deliverJSON(Op.goaway, { code: "moved", placement: {} });
  const next = await greetNext(5);
  assert.deepEqual([(await next.welcome()).resume, next.url === crowded.url], [true, false]);
});
