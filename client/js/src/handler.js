// Runs a user's handler for one call.

/** @import { Handler } from "./api.js" */
/** @import { Envelope } from "./frame.js" */
/** @import { Answer, CallRecord } from "./provider.js" */
import { copyBody, decodeText, empty } from "./bytes.js";
import { copyHttp, encodeError, SoeError } from "./errors.js";
import { decodeHeaders } from "./frame.js";

const maxErrorMessage = 8192;

/**
 * Resolves with the handler's answer, or with the error for the caller. It never rejects.
 * @param {{name: string, handler: Handler} | undefined} service
 * @param {CallRecord} call
 * @param {Envelope} request
 * @param {() => string | Promise<string | undefined>} callerName
 * @param {number} maxPayload
 * @returns {Promise<Answer>}
 */
export async function runHandler(service, call, request, callerName, maxPayload) {
  if (!service) return new SoeError("no_service", `this instance has no service with the id ${call.service}`);
  const controller = new AbortController();
  const { signal } = controller;
  call.abort = (reason) => controller.abort(reason);
  const expire = () => controller.abort(new SoeError("deadline", "the call's deadline has passed"));
  const timer = setTimeout(expire, Math.ceil(call.deadline - performance.now()));

  let started = false;
  try {
    const headers = decodeHeaders(request.headers);
    const { poster, delivery } = call.durable ? takeDelivery(headers) : {};
    const caller = poster ?? (await callerName());
    if (call.deadline <= performance.now()) expire();
    signal.throwIfAborted();
    if (!caller) throw new SoeError("not_authorized", "the calling app may no longer call this one");
    const body = request.payload;
    const orderKey = decodeText(request.key);
    const { name, handler } = service;
    started = true;
    const text = () => decodeText(body);
    const result = await handler({ service: name, body, text, caller, callerInstance: call.fromSn, orderKey, headers, delivery, signal });
    // No one reads the answer to a mailbox message. If that answer were refused or lost, the message would run again.
    const payload = call.durable ? empty : copyBody(result);
    if (payload.length > maxPayload) throw new SoeError("too_large", `the answer has ${payload.length} bytes, and the router takes ${maxPayload}`);
    return payload;
  } catch (thrown) {
    return toAnswer(signal.aborted ? signal.reason : thrown, started, maxPayload);
  } finally {
    clearTimeout(timer);
  }
}

/**
 * Turns what a handler has thrown into the error for its caller. A thrown SoeError's maybeRan is about some call that
 * the handler made, so it is not passed on.
 * @param {unknown} thrown
 * @param {boolean} maybeRan
 * @param {number} maxPayload
 */
function toAnswer(thrown, maybeRan, maxPayload) {
  const own = thrown instanceof SoeError ? thrown : undefined;
  const code = (own && String(own.code)) || "handler_error";
  const http = own?.http ? copyHttp(own.http) : undefined;
  const answer = new SoeError(code, describe(thrown).slice(0, maxErrorMessage), { maybeRan, http });
  // The router would answer too_large, and the code matters more than the body.
  if (answer.http && encodeError(answer, maybeRan).length > maxPayload) answer.http.body = undefined;
  return answer;
}

/**
 * Removes and parses the header that the router puts on a message from the mailbox.
 * @param {Record<string, string>} headers
 */
function takeDelivery(headers) {
  const [id, attempt, posted, poster] = headers["soe-message"].split(" ");
  delete headers["soe-message"];
  return { poster, delivery: { id, attempt: Number(attempt), posted: new Date(Number(posted)) } };
}

/** @param {unknown} error anything can be thrown */
function describe(error) {
  try {
    return String(error instanceof Error ? error.message : error);
  } catch {
    return "the handler failed";
  }
}
