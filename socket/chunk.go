package socket

import (
	"math/bits"
	"sync"
)

// Chunks are pooled by size, in powers of two from 1 KiB to 8 MiB.
const (
	minChunkBits = 10
	maxChunkBits = 23
)

// chunkPools[i] holds chunks with a capacity of at least 1<<(minChunkBits+i).
var chunkPools [maxChunkBits - minChunkBits + 1]sync.Pool

// A chunk is a pooled buffer. The bytes beyond len(buf) may be left over from
// another connection, so they must never be read.
type chunk struct {
	buf  []byte
	next *chunk // the next chunk in a queue
}

// newChunk returns an empty chunk with room for at least size bytes.
func newChunk(size int) *chunk {
	class := bits.Len(uint(max(size, 1<<minChunkBits) - 1))
	if class > maxChunkBits {
		return &chunk{buf: make([]byte, 0, size)}
	}
	if k, ok := chunkPools[class-minChunkBits].Get().(*chunk); ok {
		return k
	}
	return &chunk{buf: make([]byte, 0, 1<<class)}
}

// free returns k to its pool. The caller must not use it afterwards.
func (k *chunk) free() {
	// Rounding down suits a buffer that an append has grown to an odd size.
	class := bits.Len(uint(cap(k.buf))) - 1
	if class < minChunkBits || class > maxChunkBits {
		return
	}
	k.buf, k.next = k.buf[:0], nil
	chunkPools[class-minChunkBits].Put(k)
}

// available returns how many bytes can be appended without an allocation.
func (k *chunk) available() int { return cap(k.buf) - len(k.buf) }

// A queue is a list of chunks that wait to be written. No chunk in it is empty.
type queue struct {
	head, tail *chunk
	written    int // how many bytes of head have been written
}

func (q *queue) empty() bool { return q.head == nil }

func (q *queue) push(k *chunk) {
	if q.head == nil {
		q.head = k
	} else {
		q.tail.next = k
	}
	q.tail = k
}

// front returns the next bytes to write.
func (q *queue) front() []byte { return q.head.buf[q.written:] }

// gather returns all the bytes to write, after moving them into one chunk if they are in several.
func (q *queue) gather() []byte {
	if q.head == q.tail {
		return q.front()
	}
	size := -q.written
	for k := q.head; k != nil; k = k.next {
		size += len(k.buf)
	}
	whole := newChunk(size)
	for !q.empty() {
		part := q.front()
		whole.buf = append(whole.buf, part...)
		q.discard(len(part))
	}
	q.push(whole)
	return whole.buf
}

// discard removes n bytes from the front, and frees the chunks that this empties.
func (q *queue) discard(n int) {
	q.written += n
	for q.head != nil && q.written >= len(q.head.buf) {
		k := q.head
		q.written -= len(k.buf)
		q.head = k.next
		k.free()
	}
	if q.head == nil {
		q.tail = nil
	}
}

// moveFrom moves all of from to the end of q. No byte of from may have been written.
func (q *queue) moveFrom(from *queue) {
	if from.empty() {
		return
	}
	q.push(from.head)
	q.tail = from.tail
	*from = queue{}
}
