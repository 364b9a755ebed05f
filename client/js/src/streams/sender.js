// Moves segments from the table of streams to the connection, no faster than its WebSocket sends them. Calls are
// written at once, so they overtake the segments that still wait in the table.

/** @import { Connection } from "../connection.js" */
/** @import { StreamTable } from "./table.js" */

/** No segment is added while the WebSocket has this many bytes to send. */
const maxBuffered = 256 << 10;
/** A WebSocket does not say when it has room again, so a full one is checked after this many milliseconds. */
const pollInterval = 1;

export class SegmentSender {
  #table;
  #onDue;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  /** When #timer fires, or Infinity. */
  #timerAt = Infinity;

  /**
   * @param {StreamTable} table
   * @param {() => void} onDue asks for a call of send
   */
  constructor(table, onDue) {
    this.#table = table;
    this.#onDue = onDue;
  }

  /**
   * Writes the segments that are due and for which there is room.
   * @param {Connection} connection
   */
  send(connection) {
    const table = this.#table;
    if (!table.hasOutput && table.ackAt === Infinity) return;
    const now = performance.now();
    const frames = table.output(maxBuffered - connection.buffered, now);
    for (const frame of frames) connection.write(frame);
    if (frames.length > 0) connection.expectReply();

    const due = table.hasOutput ? now + pollInterval : table.ackAt;
    if (due >= this.#timerAt) return;
    clearTimeout(this.#timer);
    this.#timerAt = due;
    this.#timer = setTimeout(() => {
      this.#timerAt = Infinity;
      this.#onDue();
    }, Math.ceil(due - now));
  }

  /** Cancels the timer. */
  stop() {
    clearTimeout(this.#timer);
  }
}
