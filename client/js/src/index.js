// A client of SOE for browsers and Node. api.d.ts documents what is exported here.

/** @import * as api from "./api.js" */
import { Client } from "./client.js";
import { checkConfig } from "./config.js";
import { SoeError } from "./errors.js";
import { decodeJSON, encodeJSON } from "./bytes.js";
import { importKey } from "./key.js";

export { SoeError };

/** @type {typeof api.connect} */
export async function connect(config) {
  const settings = checkConfig(config);
  const client = new Client(settings, await importKey(config.key));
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
