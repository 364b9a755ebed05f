// The conformance driver of this client, which docs/conformance.md describes.

import { createInterface } from "node:readline";

import { connect, endpointKey, SoeError } from "../src/index.js";

const clients = new Map();
/** The AbortController of each command that runs, by its id. */
const running = new Map();
/** The function that ends each waiting handler, by its number. */
const handlers = new Map();
const streams = new Map();
let lastNumber = 0;

const write = (message) => process.stdout.write(`${JSON.stringify(message)}\n`);
const text = (bytes) => bytes && new TextDecoder().decode(bytes);
const errorOf = ({ error }) => error && new SoeError(error.code, error.message);
const describe = (error) => error && (error instanceof SoeError ? { code: error.code, message: error.message, maybe_ran: error.maybeRan } : { code: "driver", message: error.stack });
const describePresence = ({ name, online, revision }) => ({ name, online, revision });

/** Returns the arguments of a call to a command's target. */
const argumentsOf = ({ app, service, timeout_ms, key, wait, instance, headers, select, signal }, payload) => [
  app, service, payload, { timeout: timeout_ms, orderKey: key, wait, instance, headers, select, signal },
];

/** Reports an event under a new number, and waits for the runner's answer. */
function ask(event, signal) {
  const request = ++lastNumber;
  return new Promise((resolve, reject) => {
    handlers.set(request, (answer) => (answer.error ? reject(errorOf(answer)) : resolve(answer.payload)));
    signal.addEventListener("abort", () => {
      if (handlers.has(request)) write({ event: "canceled", client: event.client, request });
      reject(new SoeError("canceled", "the handler was canceled"));
    });
    write({ ...event, request });
  }).finally(() => handlers.delete(request));
}

/** Returns the number by which commands name a stream. close_stream calls onClose. */
function addStream(stream, onClose = () => {}) {
  streams.set(++lastNumber, { stream, onClose, reader: stream.readable.getReader(), writer: stream.writable.getWriter() });
  return lastNumber;
}

/** Each gets a command and the client that it names, and returns the fields of the reply. */
const commands = {
  async connect({ client, services = [], idempotent = [], streams = [], ...command }) {
    const handler = (request) => ask({
      event: "request", client, service: request.service, payload: request.text(), caller: request.callerAddress,
      key: request.orderKey, headers: request.headers, call_id: request.callId, attempt: request.delivery?.attempt,
    }, request.signal);
    const streamHandler = (stream, { service, callerAddress }) =>
      new Promise((resolve) => write({ event: "stream", client, stream: addStream(stream, resolve), service, caller: callerAddress }));
    const { seeds, app, key, window, labels, standby, several } = command;
    clients.set(client, await connect({
      seeds, app, key, window, labels, standby, several, timeout: command.timeout_ms, heartbeat: command.heartbeat_ms, grace: command.grace_ms,
      services: Object.fromEntries(services.map((name) => [name, { handler, idempotent: idempotent.includes(name) }])),
      streams: Object.fromEntries(streams.map((name) => [name, streamHandler])),
      renewKey: command.renew ? (signal) => ask({ event: "renew", client }, signal) : undefined,
    }));
  },
  status: (_, { status }) => (status.state === "closed" ? { closed: true, code: status.error?.code } : {}),
  shutdown: ({ timeout_ms }, client) => client.shutdown({ timeout: timeout_ms }),
  close: (_, client) => client.close(),
  call: async (command, client) => ({ payload: text(await client.call(...argumentsOf(command, command.payload))) }),
  cancel: ({ command }) => running.get(command)?.abort(),
  answer: (command) => handlers.get(command.request)?.(command),
  // In JavaScript, a one-way message is a call that its caller awaits later.
  async send(command, client) {
    const results = await Promise.allSettled(command.payloads.map((payload) => client.call(...argumentsOf({ ...command, signal: undefined }, payload))));
    const failure = results.find(({ status }) => status === "rejected");
    if (failure) throw failure.reason;
  },
  post: (command, client) => client.post(...argumentsOf(command, command.payload)),
  async open(command, client) {
    const [app, service, , options] = argumentsOf(command);
    return { stream: addStream(await client.openStream(app, service, options)) };
  },
  async read({ stream }) {
    const { value, done } = await streams.get(stream).reader.read();
    return { data: text(value), end: done };
  },
  write: ({ stream, data }) => streams.get(stream).writer.write(data),
  close_write: ({ stream }) => streams.get(stream).writer.close(),
  close_stream(command) {
    const { stream, onClose } = streams.get(command.stream);
    if (command.error) stream.abort(errorOf(command));
    else stream.close();
    onClose();
  },
  async endpoint_key({ key, app, expires, may_call, several, list }) {
    return { key: await endpointKey(key, app, { expires: new Date(expires * 1000), mayCall: may_call, several, list }) };
  },
  presence: async ({ app }, client) => describePresence(await client.presence(app)),
  async list({ app, after, limit }, client) {
    const page = await client.listEndpoints(app, { after, limit });
    return { ...page, endpoints: page.endpoints.map(describePresence) };
  },
  async watch(command, client) {
    const { app, revision = 0, signal } = command;
    for await (const change of client.watchEndpoints(app, revision, { signal })) write({ event: "presence", client: command.client, ...describePresence(change) });
  },
  async broadcast(command, client) {
    const answers = await client.broadcast(...argumentsOf(command, command.payload));
    return { answers: answers.map(({ endpoint, body, error }) => ({ endpoint, payload: text(body), error: describe(error) })) };
  },
};

async function run(command) {
  const { id, op } = command;
  const controller = new AbortController();
  running.set(id, controller);
  try {
    write({ id, ...(await commands[op]({ ...command, signal: controller.signal }, clients.get(command.client))) });
  } catch (error) {
    write({ id, error: describe(error) });
  }
  running.delete(id);
}

write({ event: "ready", name: "javascript", transport: "websocket", features: ["send", "posts", "streams", "endpoints", "steering"] });
for await (const line of createInterface({ input: process.stdin })) void run(JSON.parse(line));
process.exit();
