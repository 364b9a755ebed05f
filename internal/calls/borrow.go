package calls

import (
	"sync"
	"unsafe"
)

// minBorrowed is the least payload for which reusing a buffer is quicker than allocating one.
const minBorrowed = 1 << 10

// A borrowedBuffer holds the payload of a call whose handler has promised not to keep it. The
// handler may still return it as the answer, so the buffer counts its users: the task, the cache
// and each reply that is not yet output. One that is never released is left to the collector.
//
// Its methods do nothing for nil, which stands for a payload that is not borrowed.
type borrowedBuffer struct {
	bytes []byte
	users int
}

var borrowedBuffers = sync.Pool{New: func() any { return new(borrowedBuffer) }}

// borrowBuffer returns a buffer with a copy of the payload, and one user.
func borrowBuffer(payload []byte) *borrowedBuffer {
	b := borrowedBuffers.Get().(*borrowedBuffer)
	if cap(b.bytes) > 2*len(payload) {
		b.bytes = nil // as an answer, it would take far more of the cache than it needs
	}
	b.bytes, b.users = append(b.bytes[:0], payload...), 1
	return b
}

func (b *borrowedBuffer) retain() {
	if b != nil {
		b.users++
	}
}

func (b *borrowedBuffer) release() {
	if b == nil {
		return
	}
	b.users--
	if b.users == 0 {
		borrowedBuffers.Put(b)
	}
}

// holds reports whether part is a slice of the buffer. It compares addresses, as crypto/cipher does.
func (b *borrowedBuffer) holds(part []byte) bool {
	if b == nil || len(part) == 0 {
		return false
	}
	offset := uintptr(unsafe.Pointer(&part[0])) - uintptr(unsafe.Pointer(&b.bytes[0]))
	return offset < uintptr(cap(b.bytes))
}
