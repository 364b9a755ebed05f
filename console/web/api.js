// The client of the JSON API, through which all requests go. Its path is relative to the page, so the console
// also works under a reverse proxy's prefix.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** The path of the API, with any proxy's prefix. */
export const apiRoot = new URL("api/v1", location.href).pathname;

/** An error from the API, or a failure to reach it. */
export class APIError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * Returns an error's message as a sentence.
 * @param {unknown} error
 */
export function errorMessage(error) {
  const text = error instanceof Error ? error.message : String(error);
  // A message may start with a field's name, which keeps its case.
  return text.replace(/^[a-z]+(?= )/, (word) => word.charAt(0).toUpperCase() + word.slice(1)).replace(/[^.]$/, "$&.");
}

// The node's clock minus the browser's, in milliseconds. It stays 0 unless they
// differ by enough to make a displayed age wrong.
let skew = 0;

/** The time on the node, in milliseconds. */
export const now = () => Date.now() + skew;

/**
 * Returns "?name=value&…" for the values that are not empty, zero or false.
 * @param {Query} query
 */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value);
  return given.length ? "?" + new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString() : "";
}

/**
 * Returns a name as a segment of a path. The names "." and ".." get a "~" in front,
 * because a URL would resolve them, and so does a name that starts with "~" itself.
 * @param {string} name
 */
const segment = (name) => (/^(\.\.?$|~)/.test(name) ? "~" : "") + encodeURIComponent(name);

/**
 * The path of an app's page, and of its API.
 * @param {string} name
 */
export const appPath = (name) => "/apps/" + segment(name);

/**
 * The same for the mailbox of an app, or the queue of NAME@APP.
 * @param {string} address
 */
export const mailboxPath = (address) => "/mailboxes/" + segment(address);

/**
 * Sends a request, and returns the decoded answer or throws an APIError. A 401
 * also fires the event "sign-in-ended", on which main.js shows the sign-in form.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function send(method, path, body) {
  /** @param {string} why */
  const unanswered = (why) => new APIError("unreachable", why + (method === "GET" ? "" : ", so the request may or may not have taken effect"));
  let response, text;
  try {
    response = await fetch(apiRoot + path, {
      method,
      headers: body && { "Content-Type": "application/json" },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(method === "GET" ? 8000 : 60000),
    });
    text = await response.text();
  } catch {
    throw unanswered("this node does not answer");
  }
  // The Date header is rounded down to a second, so add half of one.
  const ahead = Date.parse(response.headers.get("Date") ?? "") + 500 - Date.now();
  skew = Math.abs(ahead) > 2000 ? ahead : 0;
  if (response.status === 204) return undefined;
  const answer = response.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : undefined;
  if (response.ok && answer) return answer;
  if (!answer?.code) throw unanswered(`a proxy answered in place of this node (HTTP ${response.status})`);
  if (response.status === 401 && path !== "/sign-in") {
    dispatchEvent(new Event("sign-in-ended"));
    throw new APIError(answer.code, "your sign-in has ended, so the request was refused");
  }
  throw new APIError(answer.code, answer.message);
}

/**
 * @param {string} path
 * @param {Query} [query]
 */
export const get = (path, query = {}) => send("GET", path + queryString(query));
