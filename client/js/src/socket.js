// Opens a WebSocket that can be closed without the help of its peer.
//
// WebSocket.close() waits for the peer's close frame. A browser soon gives up, but Node waits for ever, and the open
// connection keeps the process alive. The WebSocket API has no way to abort, so in Node the TCP connection beneath is
// taken from the diagnostics channels of its HTTP client.

/** How long a closing connection may make no progress before it is cut. */
const closeTimeout = 1000;

/** @type {any} Undefined in a browser. */
const channels = /** @type {any} */ (globalThis).process?.getBuiltinModule?.("node:diagnostics_channel");

/** @type {WeakMap<object, (connection: any) => void>} What to do with the connection of each upgrade request. */
const upgrades = new WeakMap();
channels?.subscribe("undici:client:sendHeaders", (/** @type {any} */ { request, socket }) => upgrades.get(request)?.(socket));

/**
 * @param {string} url
 * @returns {{socket: WebSocket, close: () => void}}
 */
export function openWebSocket(url) {
  /** @type {any} */
  let connection;
  // Node makes the request within the constructor, which is how it is told from the program's other requests.
  const onRequest = (/** @type {any} */ { request }) => upgrades.set(request, (opened) => (connection = opened));
  channels?.subscribe("undici:request:create", onRequest);
  try {
    const socket = new WebSocket(url);
    const close = () => {
      socket.close();
      connection?.setTimeout(closeTimeout, () => connection.destroy());
    };
    return { socket, close };
  } finally {
    channels?.unsubscribe("undici:request:create", onRequest);
  }
}
