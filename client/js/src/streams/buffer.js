// A queue of bytes whose memory follows its size, however small the pieces are that it is given.

const blockSize = 8 << 10;
const maxFreeBlocks = 256;

/** @type {Uint8Array[]} Shared by all queues, so that an empty one holds no block and a busy one seldom allocates. */
const freeBlocks = [];

export class ByteQueue {
  size = 0;

  /** @type {Uint8Array[]} */
  #blocks = [];
  /** The position of the first byte in the first block. */
  #start = 0;

  /**
   * Copies bytes to the back.
   * @param {Uint8Array} bytes
   */
  push(bytes) {
    for (let done = 0; done < bytes.length; ) {
      const end = this.#start + this.size;
      if (end === this.#blocks.length * blockSize) this.#blocks.push(freeBlocks.pop() ?? new Uint8Array(blockSize));
      const piece = bytes.subarray(done, done + blockSize - (end % blockSize));
      this.#blocks[this.#blocks.length - 1].set(piece, end % blockSize);
      this.size += piece.length;
      done += piece.length;
    }
  }

  /**
   * Returns a copy of count bytes from an offset on. The queue must have them.
   * @param {number} offset
   * @param {number} count
   */
  copy(offset, count) {
    const bytes = new Uint8Array(count);
    for (let done = 0; done < count; ) {
      const at = this.#start + offset + done;
      const piece = this.#blocks[Math.floor(at / blockSize)].subarray(at % blockSize, (at % blockSize) + count - done);
      bytes.set(piece, done);
      done += piece.length;
    }
    return bytes;
  }

  /**
   * Removes bytes from the front.
   * @param {number} count
   */
  discard(count) {
    this.#start += count;
    this.size -= count;
    const unused = this.#blocks.splice(0, this.size === 0 ? Infinity : Math.floor(this.#start / blockSize));
    this.#start = this.size === 0 ? 0 : this.#start % blockSize;
    freeBlocks.push(...unused.slice(0, maxFreeBlocks - freeBlocks.length));
  }

  /**
   * Removes bytes from the front and returns them. The queue must have them.
   * @param {number} count
   */
  take(count) {
    const bytes = this.copy(0, count);
    this.discard(count);
    return bytes;
  }
}
