// The client against a scripted gateway, for orders of events that a real cluster seldom produces.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";

import { decodeJSON } from "../src/bytes.js";
import { decodeEnvelope, encodeCall, Kind, Op } from "../src/frame.js";
import { connect, SoeError } from "../src/index.js";
import { decodeSegment, encodeAcceptance, SegmentOp } from "../src/streams/segment.js";
import { clients, config, eventually, greetNext, sockets, start } from "./gateway.js";

test("a leader of an earlier term is refused, unless its cluster is another", async () => {
  const { socket, login } = await start();
  socket.onclose();
  const deposed = await greetNext(4);
  const restored = await greetNext(1, "restored");
  assert.deepEqual([deposed.readyState, deposed.frames], [3, []]);
  const { token, resume } = await restored.welcome();
  assert.deepEqual([token, resume], [login.token, true]);
});

test("without a quorum the client stays until it finds a higher term, and then takes no frame from the old leader", async () => {
  let runs = 0;
  const { client, socket } = await start(() => void runs++);
  socket.deliverJSON(Op.goaway, { code: "no_leader" });
  const same = await greetNext(5);
  const next = await eventually(() => sockets[0]);
  assert.deepEqual([same.readyState, socket.readyState], [3, 1]);

  await greetNext(6);
  await eventually(() => next.frames.length > 0);
  socket.request(1);
  await next.welcome();
  next.request(2);
  await next.answer(Op.reload, { callers: [{ id: 3, name: "b" }] });
  assert.equal((await next.expect(1)).id, 2);
  assert.deepEqual([runs, client.status.leader], [1, "n6"]);
});

test("an expired session fails its calls and starts over with a new token", async () => {
  const { client, socket, login } = await start();
  const failed = assert.rejects(client.call("b", "t"), { code: "outcome_unknown", maybeRan: true });
  await socket.answer(Op.reload, { apps: [{ name: "b", id: 3, services: [{ name: "t", id: 4 }] }] });
  await socket.expect(4);
  socket.onclose();
  await (await greetNext(6)).answer(Op.login, { code: "session_expired" }, Kind.error);
  await failed;
  const { token, resume } = await (await greetNext(6)).welcome(8);
  assert.deepEqual([token === login.token, resume, client.status.session], [false, false, 8]);
});

test("a shutdown that loses its leader resumes with a closed window, and logs out after the last answer", async () => {
  const { promise, resolve } = Promise.withResolvers();
  const { client, socket } = await start(() => promise);
  socket.request(1);
  await socket.answer(Op.reload, { callers: [{ id: 3, name: "b" }] });
  const stopped = client.shutdown();
  await socket.expect(Op.window);
  socket.onclose();

  const next = await greetNext(6);
  assert.equal((await next.welcome()).window, 0);
  await next.answer(Op.window, {});
  next.request(1);
  resolve("done");
  await eventually(() => next.frames.some(({ service }) => service === Op.logout));
  assert.deepEqual(next.frames.map(({ service }) => service).filter((service) => service !== Op.heartbeat), [1, Op.logout]);
  await next.answer(Op.logout, {});
  await stopped;
  await assert.rejects(client.call("b", "t"), { code: "closed", maybeRan: false });
});

test("a logout that a leader refuses as it hands over is repeated at the next", async () => {
  const { client, socket } = await start();
  const stopped = client.shutdown();
  await socket.answer(Op.window, {});
  await socket.answer(Op.logout, { code: "unavailable", message: "the leader changed" }, Kind.error);
  await setImmediate();
  socket.onclose();

  const next = await greetNext(6);
  await next.welcome();
  await next.answer(Op.window, {});
  assert.deepEqual(await next.answer(Op.logout, {}), { wait_ms: 3000 });
  await stopped;
});

test("a shutdown with no calls does not wait out its timeout for a cluster that is down", { timeout: 60_000 }, async () => {
  const { client, socket } = await start();
  socket.onclose();
  await client.shutdown({ timeout: 3_600_000 });
  assert.equal(client.status.state, "closed");
});

test("connect gives up at its timeout or signal, and says what went wrong", async () => {
  const stop = new AbortController();
  const failed = assert.rejects(connect({ ...config, signal: stop.signal }), { code: "canceled", message: /127.0.0.1:1\/ws cannot be reached/ });
  (await eventually(() => sockets.shift())).onerror();
  await eventually(() => sockets.shift());
  stop.abort();
  await failed;
  await assert.rejects(connect({ ...config, timeout: 5 }), { code: "unavailable" });
});

test("a mistake in the configuration is named before anything is dialled", async () => {
  for (const [change, message] of [
    [{ seeds: [] }, /seeds is empty/],
    [{ seeds: "127.0.0.1:7420" }, /not a gateway's URL/],
    [{ seeds: "wss://me:secret@127.0.0.1" }, /^the seed for 127.0.0.1 has a user or password: pass app and key instead$/],
    [{ key: undefined }, /key is empty/],
    [{ app: "a b" }, /app name "a b"/],
    [{ window: 0 }, /window is 0/],
    [{ services: { s: {} } }, /no handler function/],
    [{ streams: { s: {} } }, /stream service s has no handler function/],
    [{ services: { s: () => {} }, largeServices: { s: () => {} } }, /in both services and largeServices/],
    [{ maxStreams: 0 }, /maxStreams is 0/],
  ]) {
    await assert.rejects(connect({ ...config, ...change }), { code: "bad_request", message });
  }
  assert.deepEqual(sockets, []);
});

test("a limit fails the first login at once, except for a rate", async () => {
  const refused = assert.rejects(connect({ ...config, timeout: 3_600_000 }), { code: "limit", message: "2 sessions" });
  await (await greetNext(5)).answer(Op.login, { code: "limit", message: "1 a second", retry_after_ms: 1 }, Kind.error);
  await (await greetNext(5)).answer(Op.login, { code: "limit", message: "over its limit of 5 logins per second" }, Kind.error);
  await (await greetNext(5)).answer(Op.login, { code: "limit", message: "2 sessions" }, Kind.error);
  await refused;
});

test("a first login comes back when a busy leader says, and no sooner", async () => {
  const connecting = connect(config);
  const socket = await greetNext(5);
  await socket.expect(Op.login);
  const refusedAt = performance.now();
  socket.deliverJSON(Op.login - 1, { code: "overloaded", retry_after_ms: 200 }, Kind.error);
  const next = await greetNext(5);
  assert.ok(performance.now() - refusedAt > 195);
  await next.welcome();
  clients.push(await connecting);
});

test("an idle client in a crowd waits for its turn until it makes a call", async (t) => {
  t.mock.method(Math, "random", () => 0.99);
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const connecting = connect(config);
  const socket = await greetNext(5);
  const login = await socket.welcome(7, { spread_ms: 3000 });
  assert.ok(login.features.includes("pacing"));
  clients.push(await connecting);
  socket.onclose();
  await setImmediate();
  assert.equal(sockets.length, 0);
  clients[0].call("a", "s", "").catch(() => {});
  await eventually(() => sockets.length === 1);
});

test("a client in a crowd dials one seed at a time, and the next when that fails", async (t) => {
  t.mock.method(Math, "random", () => 0);
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const connecting = connect({ ...config, seeds: ["ws://127.0.0.1:1", "ws://127.0.0.1:2", "ws://127.0.0.1:3"] });
  const socket = await greetNext(5);
  await socket.welcome(7, { spread_ms: 3000 });
  clients.push(await connecting);
  sockets.length = 0;
  socket.onclose();
  await eventually(() => sockets.length === 1);
  t.mock.timers.tick(4000);
  await setImmediate();
  assert.equal(sockets.length, 1);
  sockets[0].onclose();
  await eventually(() => sockets.length === 2);
});

test("a limit that keeps a client from coming back is reported", async () => {
  const told = [];
  const connecting = connect({ ...config, onStatus: ({ error }) => told.push(error?.message) });
  const socket = await greetNext(5);
  await socket.welcome();
  clients.push(await connecting);
  socket.deliverJSON(Op.goaway, { code: "kicked" });
  await (await greetNext(5)).answer(Op.login, { code: "limit", message: "2 sessions" }, Kind.error);
  await eventually(() => told.includes("2 sessions"));
});

test("an IPv6 seed without brackets is refused with a hint", async () => {
  for (const seeds of ["::1:9700", "ws://::1:9700/ws"]) await assert.rejects(connect({ ...config, seeds }), /ws:\/\/\[::1\]:9700/);
  assert.deepEqual(sockets, []);
});

test("a call carries the epoch that came with its route", async () => {
  const { client, socket } = await start();
  client.call("b", "t").catch(() => {});
  await socket.answer(Op.reload, { apps: [{ name: "b", id: 3, services: [{ name: "t", id: 2 }] }], epoch: 6 });
  assert.equal(decodeEnvelope(await socket.expect(2)).epoch, 6);
});

test("a handler's error carries its http, in a form that any client can decode", async () => {
  const circular = {};
  circular.self = circular;
  const cases = [
    [{ status: 429, retryAfter: 6500, body: { a: [1] } }, { status: 429, retry_after: 7, body: { a: [1] } }],
    [{ status: 422 }, { status: 422 }],
    [{ status: "teapot", retryAfter: Infinity, body: circular }, { status: 0 }],
    [{ status: 422, body: "x".repeat(1000) }, { status: 422 }], // over max_payload
  ];
  let thrown = 0;
  const { socket } = await start(() => {
    throw new SoeError("mine", "no", { http: cases[thrown++][0] });
  });
  for (const [i, [, http]] of cases.entries()) {
    socket.request(i + 1);
    if (i === 0) await socket.answer(Op.reload, { callers: [{ id: 3, name: "b" }] });
    assert.deepEqual(decodeJSON(decodeEnvelope(await socket.expect(1)).payload), { code: "mine", message: "no", maybe_ran: true, http });
  }
});

/** Has the client open a stream to b/t, whose service id is 4, and accepts it. */
async function openStream(client, socket) {
  const opening = client.openStream("b", "t");
  await socket.answer(Op.reload, { apps: [{ name: "b", id: 3, services: [{ name: "t", id: 4 }] }] });
  const { id, kind } = await socket.expect(4);
  assert.equal(kind, Kind.open);
  socket.deliver(encodeCall({ service: 4, kind: Kind.response, id }, { payload: encodeAcceptance(9) }));
  return opening;
}

test("a leader without streams ends them, fails their openings, and is sent no frame of theirs", async () => {
  const { client, socket } = await start();
  const read = (await openStream(client, socket)).readable.getReader().read();
  const failed = Promise.all([read, client.openStream("b", "t")].map((promise) => assert.rejects(promise, { code: "unsupported", maybeRan: true })));
  await eventually(() => socket.frames.some(({ kind }) => kind === Kind.open));
  socket.onclose();
  const old = await greetNext(6, "c", []);
  await old.welcome();
  await failed;
  await assert.rejects(client.openStream("b", "t"), { code: "unsupported", maybeRan: false });
  await assert.rejects(client.callLarge("b", "t", new Uint8Array(1001)), { code: "too_large", maybeRan: false });
  client.callLarge("b", "t", "small").catch(() => {});
  const request = await eventually(() => old.frames.find(({ kind, service }) => kind === Kind.request && service === 4));
  assert.equal(decodeEnvelope(request).headers.length, 0);
  assert.deepEqual(old.frames.filter(({ kind }) => kind >= Kind.open), []);
});

test("a caller with nothing to say still tells the router of its stream", async () => {
  const { client, socket } = await start();
  await openStream(client, socket);
  const { op, from } = decodeSegment(await socket.expect(4));
  assert.deepEqual([op, from.caller, from.provider], [SegmentOp.data, 7, 9]);
});

test("a call overtakes the segments that wait for a full WebSocket", async () => {
  const { client, socket } = await start();
  const stream = await openStream(client, socket);
  socket.bufferedAmount = 1 << 20;
  socket.frames = [];
  await stream.writable.getWriter().write("bulk");
  client.call("b", "t").catch(() => {});
  assert.equal((await socket.expect(4)).kind, Kind.request);
  socket.bufferedAmount = 0;
  assert.equal(decodeSegment(await socket.expect(4)).data.length, 4);
});

test("a client in a crowd counts as active while it has a stream, however idle", async (t) => {
  t.mock.method(Math, "random", () => 0.99);
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const connecting = connect(config);
  const socket = await greetNext(5);
  await socket.welcome(7, { spread_ms: 3000 });
  clients.push(await connecting);
  await openStream(clients[0], socket);
  const later = performance.now() + 20_000;
  t.mock.method(performance, "now", () => later);
  socket.onclose();
  await eventually(() => sockets.length === 1);
});

test("after a long silence the first call waits for a heartbeat, and so survives the end of its session", async (t) => {
  const { client, socket } = await start();
  const skip = (ms) => t.mock.method(Date, "now", ((now) => () => now() + ms)(Date.now));
  const routes = { apps: [{ name: "b", id: 3, services: [{ name: "t", id: 4 }] }] };
  skip(60_000);
  const first = client.call("b", "t");
  await eventually(() => socket.frames.length > 0);
  assert.deepEqual(socket.frames.map(({ service }) => service), [Op.heartbeat]);
  await socket.answer(Op.heartbeat, { epoch: 9 });
  await socket.answer(Op.reload, routes);
  const request = await socket.expect(4);
  assert.equal(decodeEnvelope(request).epoch, 9);
  socket.deliver(encodeCall({ fromId: 3, service: 4, kind: Kind.response, id: request.id }, {}));
  await first;

  skip(60_000);
  client.call("b", "t").catch(() => {});
  await socket.expect(Op.heartbeat);
  socket.deliverJSON(Op.goaway, { code: "expired" });
  const next = await greetNext(6);
  await next.welcome(8);
  await next.answer(Op.reload, routes);
  assert.equal((await next.expect(4)).flags, 0);
});
