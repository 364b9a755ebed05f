// A client of SOE for browsers and Node. api.d.ts documents what is exported here.
//
// client.js implements that API, and is the place to start reading. It connects two halves. caller.js and provider.js
// keep track of calls across failovers, and have no socket and no clock. outgoing.js feeds the one with the user's calls,
// and handler.js runs those of the other. session.js keeps the client logged in: search.js finds the leader,
// connection.js speaks to it, and transport.js is the WebSocket underneath.
//
// credentials.js keeps an endpoint's key renewed. presence.js asks about endpoints, through queries.js.
//
// streams/ has the streams. table.js and end.js keep their bytes across failovers, again with no socket and no clock,
// and stream.js presents them as web streams. large/ puts a call's large body or answer in a stream.
//
// The numbered failover rules and stream rules that comments refer to are in SOE's docs/protocol.md.

/** @import * as api from "./api.js" */
import { Client } from "./client.js";
import { checkConfig } from "./config.js";
import { Credentials } from "./credentials.js";
import { SoeError } from "./errors.js";
import { decodeJSON, encodeJSON } from "./bytes.js";
import { endpointKey } from "./key.js";
import { Messages } from "./streams/messages.js";

export { endpointKey, SoeError };

/** @type {typeof api.connect} */
export async function connect(config) {
  const settings = checkConfig(config);
  const client = new Client(settings, await Credentials.load(settings, config.signal));
  await client.start(config.signal);
  return client;
}

/** @type {typeof api.json} */
export function json(handler) {
  return async (request) => {
    let input;
    try {
      input = decodeJSON(request.body);
    } catch (cause) {
      throw new SoeError("bad_request", `${request.service} takes JSON: ${cause}`, { cause });
    }
    return encodeJSON(await handler(input, request));
  };
}

/** @type {typeof api.messages} */
export function messages(stream) {
  return new Messages(stream);
}

/** @type {typeof api.jsonStream} */
export function jsonStream(handler) {
  return async (stream, request) => {
    const channel = new Messages(stream);
    const input = await channel.receive();
    if (input === undefined) throw new SoeError("bad_request", "the stream ended before its request");
    for await (const output of handler(input, request)) await channel.send(output);
  };
}
