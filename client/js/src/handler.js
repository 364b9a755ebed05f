// Runs a user's handler for one call.

/** @import { Handler } from "./api.js" */
/** @import { Envelope } from "./frame.js" */
/** @import { Answer, Held } from "./provider.js" */
import { copyBody, decodeText } from "./bytes.js";
import { SoeError } from "./errors.js";
import { decodeHeaders, Kind } from "./frame.js";
import { failure } from "./provider.js";

/**
 * Never rejects.
 * @param {{name: string, handler: Handler} | undefined} service
 * @param {Held} call
 * @param {Envelope} request
 * @param {string | Promise<string | undefined>} callerName
 * @param {number} maxPayload
 * @returns {Promise<Answer>}
 */
export async function runHandler(service, call, request, callerName, maxPayload) {
  if (!service) return failure("no_service", `this instance has no service with the id ${call.service}`, false);
  const controller = new AbortController();
  const { signal } = controller;
  call.abort = (reason) => controller.abort(reason);
  const expire = () => controller.abort(new SoeError("deadline", "the call's deadline has passed"));
  const timer = setTimeout(expire, Math.ceil(call.deadline - performance.now()));

  let started = false;
  try {
    const caller = await callerName;
    if (call.deadline <= performance.now()) expire();
    signal.throwIfAborted();
    if (!caller) throw new SoeError("not_authorized", "the calling app may no longer call this one");
    const body = request.payload;
    const headers = decodeHeaders(request.headers);
    const orderKey = decodeText(request.key);
    const { name, handler } = service;
    started = true;
    const payload = copyBody(await handler({ service: name, body, text: () => decodeText(body), caller, callerInstance: call.fromSn, orderKey, headers, signal }));
    if (payload.length > maxPayload) throw new SoeError("too_large", `the answer has ${payload.length} bytes, and the router takes ${maxPayload}`);
    return { kind: Kind.response, payload };
  } catch (thrown) {
    const error = signal.aborted ? signal.reason : thrown;
    // A downstream error's maybeRan speaks of another call. This one has run.
    return failure(error instanceof SoeError ? String(error.code) : "handler_error", describe(error), started);
  } finally {
    clearTimeout(timer);
  }
}

/** @param {unknown} error anything can be thrown */
function describe(error) {
  try {
    return String(error instanceof Error ? error.message : error);
  } catch {
    return "the handler failed";
  }
}
