// Calls every instance of an app, every login of an endpoint, or every endpoint of an app.

/** @import * as api from "./api.js" */
/** @import { Ask } from "./presence.js" */
import { copyBody, decodeText, viewOf } from "./bytes.js";
import { badRequest, decodeError, SoeError } from "./errors.js";
import { Kind, Op } from "./frame.js";
import { allEndpoints, checkName, parseAddress } from "./names.js";

/**
 * @typedef {object} Sender
 * @property {Ask} ask
 * @property {(call: {app: string, service: string}, error: SoeError) => SoeError} failUnsent has a failed look-up counted
 * @property {(body: api.Body, options: api.CallOptions, broadcast?: boolean) => Promise<Uint8Array>} call calls the address
 */

/**
 * @param {string} address
 * @param {string} service
 * @param {api.Body} body
 * @param {api.CallOptions} options
 * @param {Sender} sender
 * @returns {Promise<api.Answer[]>}
 */
export async function broadcast(address, service, body, options, { ask, failUnsent, call }) {
  const { endpoint, app } = parseAddress(address, { broadcast: true });
  if (options.instance) throw badRequest("a broadcast cannot name an instance");
  if (endpoint) {
    try {
      let callId = "";
      const onCallId = (/** @type {string} */ id) => {
        callId = id;
        options.onCallId?.(id);
      };
      const answers = decodeResults(await call(body, { ...options, onCallId }, true));
      for (const { error } of answers) if (error) Object.assign(error, { callId });
      return answers;
    } catch (error) {
      // A service has no id until some client has logged in with it.
      if (endpoint === allEndpoints && error instanceof SoeError && error.code === "no_service" && !error.maybeRan) return [];
      throw error;
    }
  }

  const payload = copyBody(body);
  const name = `${app}/${checkName("service", service)}`;
  /** @type {import("./routes.js").Routes} */
  const { apps, denied } = await ask(Op.reload, { apps: [app], check: [name], reports_unsent: true }, options);
  const failure = (/** @type {string} */ code, /** @type {string} */ message) => failUnsent({ app, service }, new SoeError(code, message));
  if (denied?.length) throw failure("not_authorized", `this app may not call ${name}: add it to its may_call`);
  if (!apps?.length) throw failure("not_found", `there is no app named ${app}`);
  if (!apps[0].instances?.length) throw failure("not_found", `no instance of ${app} is online`);
  return Promise.all(apps[0].instances.map((instance) => call(payload, { ...options, instance }).then(
    (answer) => ({ endpoint: "", instance, body: answer }),
    (error) => ({ endpoint: "", instance, error }),
  )));
}

/**
 * Decodes the answer to a broadcast to endpoints, which is a row of Kind(1) NameLen(1) Name BodyLen(4) Body.
 * @param {Uint8Array} payload
 * @returns {api.Answer[]}
 */
export function decodeResults(payload) {
  const view = viewOf(payload);
  const answers = [];
  for (let at = 0; at < payload.length; ) {
    const kind = payload[at];
    const nameEnd = at + 2 + (payload[at + 1] ?? 0);
    const end = nameEnd + 4 + (nameEnd + 4 <= payload.length ? view.getUint32(nameEnd) : 0);
    if (end > payload.length || (kind !== Kind.response && kind !== Kind.error)) {
      throw new SoeError("protocol", "the results of the broadcast are malformed", { maybeRan: true });
    }
    const endpoint = decodeText(payload.subarray(at + 2, nameEnd));
    const body = payload.slice(nameEnd + 4, end);
    answers.push(kind === Kind.response ? { endpoint, instance: 0, body } : { endpoint, instance: 0, error: decodeError(body) });
    at = end;
  }
  return answers;
}
