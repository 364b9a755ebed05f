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

var chunkPools [maxChunkBits - minChunkBits + 1]sync.Pool

// A chunk is a pooled buffer. Its bytes beyond len(buf) may be another
// connection's, so they are only ever written to.
type chunk struct {
	buf  []byte
	next *chunk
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

func (k *chunk) free() {
	// Rounding down suits a buffer that an append has grown to an odd size.
	class := bits.Len(uint(cap(k.buf))) - 1
	if class < minChunkBits || class > maxChunkBits {
		return
	}
	k.buf, k.next = k.buf[:0], nil
	chunkPools[class-minChunkBits].Put(k)
}

func (k *chunk) room() int { return cap(k.buf) - len(k.buf) }

// A queue is bytes that wait to be written. No chunk in it is empty.
type queue struct {
	head, tail *chunk
	written    int // bytes of head that have left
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

// drop removes n bytes from the front.
func (q *queue) drop(n int) {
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

// take moves all of from, none of which has been written, to the end of q.
func (q *queue) take(from *queue) {
	if from.empty() {
		return
	}
	q.push(from.head)
	q.tail = from.tail
	*from = queue{}
}
