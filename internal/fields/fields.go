// Package fields encodes a record as its fields in a fixed order, for the few that are
// too many for JSON. A number is a uvarint, and a text is its length and its bytes.
package fields

import "encoding/binary"

// AppendNumbers appends each number.
func AppendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// AppendTexts appends each text.
func AppendTexts(dst []byte, texts ...string) []byte {
	for _, text := range texts {
		dst = append(binary.AppendUvarint(dst, uint64(len(text))), text...)
	}
	return dst
}

// Flags returns a number that has a bit for each flag, the first one lowest.
func Flags(flags ...bool) (bits uint64) {
	for i, set := range flags {
		if set {
			bits |= 1 << i
		}
	}
	return bits
}

// A Reader takes fields from the front of Rest. One that is missing reads as zero.
type Reader struct {
	Rest []byte
	// Failed says that a field was missing.
	Failed bool
}

// Number reads a number.
func (r *Reader) Number() uint64 {
	n, size := binary.Uvarint(r.Rest)
	if size <= 0 {
		r.Failed = true
		return 0
	}
	r.Rest = r.Rest[size:]
	return n
}

// Flags reads a number that was made by the function Flags.
func (r *Reader) Flags(flags ...*bool) {
	bits := r.Number()
	for i, flag := range flags {
		*flag = bits&(1<<i) != 0
	}
}

// Count reads a number of things that follow, each of which takes at least a byte.
func (r *Reader) Count() int {
	n := r.Number()
	if n > uint64(len(r.Rest)) {
		r.Failed = true
		return 0
	}
	return int(n)
}

// Bytes reads a text, without copying it.
func (r *Reader) Bytes() []byte {
	length := r.Count()
	text := r.Rest[:length]
	r.Rest = r.Rest[length:]
	return text
}
