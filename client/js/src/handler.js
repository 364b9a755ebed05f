// Runs a user's handler for one call, or has a stream accepted for its handler.

/** @import { StreamHandler, StreamRequest } from "./api.js" */
/** @import { Settings } from "./config.js" */
/** @import { Envelope } from "./frame.js" */
/** @import { Answer, CallRecord } from "./provider.js" */
import { copyBody, decodeText, empty } from "./bytes.js";
import { encodeError, SoeError, toWireError } from "./errors.js";
import { decodeHeaders } from "./frame.js";

/**
 * @typedef {object} Host what a handler needs of its client
 * @property {() => string | Promise<string | undefined>} callerName
 * @property {number} maxPayload
 * @property {(handler: StreamHandler, request: Omit<StreamRequest, "signal">) => Uint8Array} acceptStream starts the
 *   handler and returns the answer to the OPEN, or throws the refusal
 */

/**
 * Resolves with the handler's answer, or with the error for the caller. It never rejects.
 * @param {Settings["services"][number] | undefined} service
 * @param {CallRecord} call
 * @param {Envelope} request
 * @param {Host} host
 * @returns {Promise<Answer>}
 */
export async function runHandler(service, call, request, { callerName, maxPayload, acceptStream }) {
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
    const { name, handler, streamHandler } = service;
    const described = { service: name, caller, callerInstance: call.fromSn, orderKey: decodeText(request.key), headers };
    if (call.opens) {
      if (!streamHandler) throw new SoeError("unsupported", `the service ${name} takes calls, and no streams`);
      return acceptStream(streamHandler, described);
    }
    // A message from the mailbox must count as attempted, or it would come again without end.
    started = handler !== undefined || call.durable;
    if (!handler) throw new SoeError("unsupported", `the service ${name} takes streams, and no calls`);
    const text = () => decodeText(body);
    const result = await handler({ ...described, body, text, delivery, signal });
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
 * Turns what a handler has thrown into the error for its caller.
 * @param {unknown} thrown
 * @param {boolean} maybeRan
 * @param {number} maxPayload
 */
function toAnswer(thrown, maybeRan, maxPayload) {
  const answer = toWireError(thrown, "handler_error", maybeRan);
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
