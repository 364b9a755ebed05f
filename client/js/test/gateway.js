// A scripted gateway, for orders of events that a real cluster seldom produces. Importing it replaces WebSocket in each test.

import { afterEach, beforeEach } from "node:test";
import { setImmediate } from "node:timers/promises";

import { decodeJSON, encodeJSON } from "../src/bytes.js";
import { encodeCall, encodeFrame, FrameReader, Kind, Op } from "../src/frame.js";
import { connect } from "../src/index.js";

const RealWebSocket = WebSocket;
/** The connections that the client has opened and the test has not yet greeted. */
export let sockets;
/** The clients that are closed after the test. */
export let clients;

/** Polls until find returns something, and returns that. */
export async function eventually(find) {
  for (const deadline = Date.now() + 20_000; Date.now() < deadline; await setImmediate()) {
    const found = find();
    if (found) return found;
  }
  throw new Error(`still waiting for ${find}`);
}

/** Stands in for WebSocket. The test plays the gateway's side. */
class ScriptedSocket {
  static OPEN = 1;
  readyState = 1;
  bufferedAmount = 0;
  reader = new FrameReader();
  frames = [];

  constructor(url) {
    this.url = url;
    sockets.push(this);
  }

  send(bytes) {
    this.reader.push(bytes);
    for (let frame = this.reader.next(); frame; frame = this.reader.next()) this.frames.push(frame);
  }

  close() {
    this.readyState = 3;
  }

  deliver(bytes) {
    this.onmessage({ data: bytes.buffer });
  }

  deliverJSON(service, body, kind = Kind.notice, id = 0) {
    this.deliver(encodeFrame({ service, kind, id }, encodeJSON(body)));
  }

  /** Waits for the client to send a frame with this service, and takes it. */
  expect(service) {
    return eventually(() => {
      const index = this.frames.findIndex((frame) => frame.service === service);
      if (index < 0) return undefined;
      return this.frames.splice(index, 1)[0];
    });
  }

  /** Waits for a control request, answers it, and returns its body. */
  async answer(op, body, kind = Kind.response) {
    const request = await this.expect(op);
    this.deliverJSON(op - 1, body, kind, request.id);
    return decodeJSON(request.body);
  }

  welcome(session = 7, pacing = {}) {
    const limits = { slots: 8, bytes: 1000, max_payload: 1000, heartbeat_ms: 60_000 };
    return this.answer(Op.login, { session, sn: 1, epoch: 1, services: [{ name: "s", id: 1 }], ...limits, ...pacing });
  }

  request(id) {
    this.deliver(encodeCall({ fromId: 3, service: 1, kind: Kind.request, id }, { caller: 9, slot: id, timeout: 60_000 }));
  }
}

/** Sends LOGIN_HELLO on the next connection, as the leader of this term. */
export async function greetNext(term, cluster = "c", features = ["streams", "endpoints"]) {
  const socket = await eventually(() => sockets.shift());
  socket.deliverJSON(Op.hello, { version: 1, cluster, node: `n${term}`, term, features, nonce: btoa("n".repeat(32)) });
  return socket;
}

export const config = { seeds: "ws://127.0.0.1:1", app: "a", key: "k" };

/** Connects a client that provides one service, at a leader of term 5. */
export async function start(handler = () => {}) {
  const connecting = connect({ ...config, services: { s: handler } });
  const socket = await greetNext(5);
  const login = await socket.welcome();
  clients.push(await connecting);
  return { client: clients.at(-1), socket, login };
}

beforeEach(() => {
  [sockets, clients] = [[], []];
  globalThis.WebSocket = ScriptedSocket;
});

afterEach(() => {
  for (const client of clients) client.close();
  globalThis.WebSocket = RealWebSocket;
});
