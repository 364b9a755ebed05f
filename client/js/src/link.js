// One WebSocket, as a stream of frames.

/** @import { Frame } from "./frame.js" */
import { concat } from "./bytes.js";
import { SoeError } from "./errors.js";
import { FrameReader } from "./frame.js";

// Small messages pass a proxy that gathers each one whole, or limits its size.
const maxMessage = 65536;

export class Link {
  /** @type {(frame: Frame) => void} What it throws closes the link. */
  onFrame = () => {};
  /** Called after each message, whether or not it completed a frame. */
  onBytes = () => {};
  /** @type {(reason: SoeError) => void} Called once. No frame is delivered after it. */
  onClose = () => {};
  /** @type {SoeError | undefined} */
  closed;
  reader = new FrameReader();

  #socket;
  /** @type {Uint8Array[]} */
  #output = [];

  /** @param {string} url */
  constructor(url) {
    this.url = url;
    const socket = (this.#socket = new WebSocket(url));
    socket.binaryType = "arraybuffer";
    socket.onmessage = (event) => this.#read(event.data);
    // The WebSocket API hides why a handshake failed.
    let problem = "cannot be reached, is not a gateway, or does not allow this origin";
    socket.onopen = () => (problem = "closed the connection");
    socket.onerror = socket.onclose = () => this.close(new SoeError("unavailable", `${url.split("?")[0]} ${problem}`));
  }

  /**
   * Frames written in one turn of the event loop leave in one message.
   * @param {Uint8Array} frame
   */
  write(frame) {
    if (this.#output.push(frame) === 1) queueMicrotask(() => this.#flush());
  }

  /** @param {SoeError} reason */
  close(reason = new SoeError("closed", "the connection was closed")) {
    if (this.closed) return;
    this.#flush();
    this.closed = reason;
    this.#socket.close();
    this.onClose(reason);
  }

  #flush() {
    const output = this.#output;
    this.#output = [];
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
      for (let frame; !this.closed && (frame = this.reader.next()); ) this.onFrame(frame);
      if (!this.closed) this.onBytes();
    } catch (cause) {
      this.close(cause instanceof SoeError ? cause : new SoeError("protocol", `the router broke the protocol: ${cause}`, { cause }));
    }
  }
}
