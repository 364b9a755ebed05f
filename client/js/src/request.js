// Checks the arguments of a call, a post or the opening of a stream, and encodes them.

/** @import * as api from "./api.js" */
/** @import { Call } from "./caller.js" */
import { concat, copyBody, encodeText } from "./bytes.js";
import { checkRange } from "./config.js";
import { badRequest, SoeError } from "./errors.js";
import { encodeHeaders, everyLogin, Flag, maxHeaders, maxKey } from "./frame.js";
import { encodeCallHeaders } from "./large/header.js";
import { checkName, parseAddress } from "./names.js";
import { encodeSelector, selectHeader } from "./steering.js";

const fallbackHeader = "soe-fallback";
/** This leaves room in the headers of a post to an endpoint for those that the client and the router add. */
const maxEndpointPostHeaders = maxHeaders - 1023;
const maxFallbackAfter = 30 * 24 * 3_600_000;

/**
 * @typedef {object} Variant how a request differs from a plain call
 * @property {boolean} [durable] makes it a post
 * @property {boolean} [broadcast] sends it to every login of the endpoint
 * @property {Call["stream"]} [stream] makes it the OPEN of this stream
 * @property {Call["offer"]} [offer] lets its answer come in a stream
 * @property {string} [mark] the value of the header that marks a large call
 */

/**
 * Returns the fields of a Call that its arguments fix, or throws at the first mistake.
 * @param {string} address
 * @param {string} service
 * @param {api.Body} body
 * @param {api.CallOptions & api.PostOptions} options
 * @param {Variant} variant
 * @returns {Omit<Call, "createdAt" | "deadline" | "settle">}
 */
export function checkRequest(address, service, body, options, { durable, broadcast, stream, offer, mark }) {
  const { endpoint, app } = parseAddress(address, { broadcast });
  const instance = checkRange("instance", options.instance, 0, 255) ?? 0;
  if (endpoint && instance) throw badRequest(`${address} is an endpoint, which has no instances`);
  const key = encodeText(options.orderKey ?? "");
  if (key.length > maxKey) throw badRequest(`orderKey has ${key.length} bytes, and the limit is ${maxKey}`);
  const selector = encodeSelector(options.select);
  if (selector && (endpoint || instance)) throw badRequest("a call with select cannot name an instance or an endpoint");
  const headers = encodeCallHeaders(selector ? { ...options.headers, [selectHeader]: selector } : options.headers, stream !== undefined, mark);
  if (durable && endpoint && headers.length > maxEndpointPostHeaders) {
    throw new SoeError("too_large", `the headers take ${headers.length} bytes, and the limit in a post to an endpoint is ${maxEndpointPostHeaders}`);
  }
  if (options.fallback && !(durable && endpoint)) throw badRequest("only a post to an endpoint can have a fallback");
  return {
    app,
    endpoint,
    service: checkName("service", service),
    instance: broadcast ? everyLogin : instance,
    flags: (durable ? Flag.durable : 0) | (durable || options.wait ? Flag.wait : 0),
    key,
    headers,
    selects: selector !== "",
    payload: copyBody(body),
    fallback: options.fallback && checkFallback(options.fallback),
    stream,
    offer,
  };
}

/** @param {api.Fallback} fallback */
function checkFallback({ app, service, after }) {
  return { app: checkName("app", app), service: checkName("service", service), after: checkRange("fallback.after", after ?? NaN, 100, maxFallbackAfter) ?? 0 };
}

/**
 * Returns the headers of a post to an endpoint. Its fallback is the first. That header is empty if there is none, so that
 * a user's header of the same name is never taken for it.
 * @param {Call} call
 * @param {import("./caller.js").Route | undefined} route the ids of the fallback
 */
export function withFallbackHeader({ headers, fallback }, route) {
  const value = fallback && route ? `${route.appId} ${route.serviceId} ${fallback.after}` : "";
  return concat([encodeHeaders({ [fallbackHeader]: value }), headers]);
}
