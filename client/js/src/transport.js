// One WebSocket, as a stream of frames.

/** @import { Frame } from "./frame.js" */
import { concat } from "./bytes.js";
import { SoeError } from "./errors.js";
import { FrameReader } from "./frame.js";
import { openWebSocket } from "./socket.js";

// Output is split into messages of this size, since a proxy may buffer a whole message or limit its size.
const maxMessage = 65536;

export class Transport {
  /** @type {(frame: Frame) => void} An error that it throws closes the transport. */
  onFrame = () => {};
  /** Called after each message, whether or not it completed a frame. */
  onBytes = () => {};
  /** @type {(reason: SoeError) => void} Called once. No frame is delivered after it. */
  onClose = () => {};
  /** @type {SoeError | undefined} Why the transport was closed, once it is. */
  closed;
  reader = new FrameReader();

  #socket;
  #closeSocket;
  /** @type {Uint8Array[]} The frames that wait for #flush. */
  #output = [];
  #outputBytes = 0;

  /** @param {string} url */
  constructor(url) {
    this.url = url;
    const { socket, close } = openWebSocket(url);
    this.#socket = socket;
    this.#closeSocket = close;
    socket.binaryType = "arraybuffer";
    socket.onmessage = (event) => this.#read(event.data);
    // The WebSocket API hides why a handshake failed.
    let problem = "cannot be reached, has a certificate that is not trusted, is not a gateway, or does not allow this origin";
    socket.onopen = () => {
      problem = "closed the connection";
    };
    socket.onerror = socket.onclose = () => this.close(new SoeError("unavailable", `${url.split("?")[0]} ${problem}`));
  }

  /** How many bytes have been written and not yet handed to the network. */
  get buffered() {
    return this.#outputBytes + this.#socket.bufferedAmount;
  }

  /**
   * Queues a frame. Frames that are written in one turn of the event loop are sent together.
   * @param {Uint8Array} frame
   */
  write(frame) {
    this.#output.push(frame);
    this.#outputBytes += frame.length;
    if (this.#output.length === 1) queueMicrotask(() => this.#flush());
  }

  /**
   * Sends what is queued and closes the WebSocket. Only the first call has any effect.
   * @param {SoeError} reason
   */
  close(reason = new SoeError("closed", "the connection was closed")) {
    if (this.closed) return;
    this.#flush();
    this.closed = reason;
    this.#closeSocket();
    this.onClose(reason);
  }

  #flush() {
    const output = this.#output;
    this.#output = [];
    this.#outputBytes = 0;
    if (this.closed || this.#socket.readyState !== WebSocket.OPEN) return;
    const bytes = concat(output);
    for (let at = 0; at < bytes.length; at += maxMessage) this.#socket.send(bytes.subarray(at, at + maxMessage));
  }

  /** @param {ArrayBuffer | string} data */
  #read(data) {
    if (this.closed) return;
    try {
      if (typeof data === "string") throw new Error("it sent text: is this an SOE gateway?");
      this.reader.push(new Uint8Array(data));
      while (!this.closed) {
        const frame = this.reader.next();
        if (!frame) break;
        this.onFrame(frame);
      }
      if (!this.closed) this.onBytes();
    } catch (cause) {
      this.close(cause instanceof SoeError ? cause : new SoeError("protocol", `the router broke the protocol: ${cause}`, { cause }));
    }
  }
}
