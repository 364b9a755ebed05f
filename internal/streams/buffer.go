package streams

import (
	"slices"
	"sync"
)

// chunkSize weighs the memory of a stream that holds a few bytes against the
// number of chunks that a busy one goes through.
const chunkSize = 8 << 10

type chunk [chunkSize]byte

// chunkPool is shared by all streams, so that an idle one holds no chunk.
var chunkPool = sync.Pool{New: func() any { return new(chunk) }}

// A buffer is a queue of bytes. The zero value is empty.
type buffer struct {
	chunks []*chunk
	start  int // of the first byte, in the first chunk
	size   int
}

// push copies p to the back.
func (b *buffer) push(p []byte) {
	for len(p) > 0 {
		end := b.start + b.size
		if end == len(b.chunks)*chunkSize {
			b.chunks = append(b.chunks, chunkPool.Get().(*chunk))
		}
		n := copy(b.chunks[end/chunkSize][end%chunkSize:], p)
		b.size += n
		p = p[n:]
	}
}

// piece returns the bytes from the offset on, up to n of them or the end of a chunk.
// The buffer must have those n bytes.
func (b *buffer) piece(offset, n int) []byte {
	at := b.start + offset
	rest := b.chunks[at/chunkSize][at%chunkSize:]
	return rest[:min(n, len(rest))]
}

// pop moves bytes from the front to p, and returns how many.
func (b *buffer) pop(p []byte) int {
	n := min(len(p), b.size)
	for done := 0; done < n; {
		done += copy(p[done:], b.piece(done, n-done))
	}
	b.discard(n)
	return n
}

// discard removes n bytes from the front.
func (b *buffer) discard(n int) {
	b.start += n
	b.size -= n
	unused := b.start / chunkSize
	b.start %= chunkSize
	if b.size == 0 {
		unused, b.start = len(b.chunks), 0
	}
	for _, c := range b.chunks[:unused] {
		chunkPool.Put(c)
	}
	b.chunks = slices.Delete(b.chunks, 0, unused)
}
