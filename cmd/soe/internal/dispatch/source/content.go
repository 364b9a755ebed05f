package source

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/soe-router/soe/internal/textfile"
)

// headSize is how much of a file's text serves to tell it from others at a glance.
const headSize = 512

// An openFile is a file of lines, which is recognised by its content.
type openFile struct {
	*os.File
	// name has no symbolic links. It and info are from the time of opening.
	name string
	info os.FileInfo
	// rotated means that the file was found under a rotated name.
	rotated bool
}

// openRegular opens a file for reading, unless it is a folder, a pipe or a device.
func openRegular(path string) (*openFile, error) {
	// Opening a named pipe would block.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; a pipe goes to standard input", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	name, err := filepath.EvalSymlinks(path)
	if err != nil {
		name = path // The file has lost its name already.
	}
	return &openFile{File: file, name: name, info: info}, nil
}

// close ignores the error, since the file was only read.
func (f *openFile) close() { _ = f.Close() }

func (f *openFile) compressed() bool { return f.rotated && filepath.Ext(f.name) == ".gz" }

// content returns a reader of the file's bytes from its start, decompressed if need be.
func (f *openFile) content() io.Reader {
	raw := bufio.NewReaderSize(io.NewSectionReader(f, 0, math.MaxInt64), readSize)
	if !f.compressed() {
		return raw
	}
	plain, err := gzip.NewReader(raw)
	if err != nil {
		return readerFunc(func([]byte) (int, error) { return 0, err })
	}
	return plain
}

// writtenBy returns a time by which all of the file's text had been written. That is its
// modification time, unless it was compressed later and its header has the original's.
func (f *openFile) writtenBy() time.Time {
	modified := f.info.ModTime()
	plain, isGzip := f.content().(*gzip.Reader)
	if !isGzip || plain.ModTime.IsZero() {
		return modified
	}
	// The header's time is rounded down to a second.
	if original := plain.ModTime.Add(time.Second); original.Before(modified) {
		return original
	}
	return modified
}

// readHead returns up to headSize bytes of the file's text, after any leading NULs.
func (f *openFile) readHead() ([]byte, error) {
	text := textfile.Decode(f.content())
	var head []byte
	for buffer := make([]byte, 4<<10); len(head) < headSize; {
		n, err := text.Read(buffer)
		head = bytes.TrimLeft(append(head, buffer[:n]...), "\x00")
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	return bytes.Clone(head[:min(len(head), headSize)]), nil
}

// sameStart reports whether two heads may be those of one file at different times.
func sameStart(a, b []byte) bool {
	n := min(len(a), len(b))
	return n > 0 && bytes.Equal(a[:n], b[:n])
}

// A match is how a file compares with the text before a bookmark.
type match int

const (
	differs match = iota // This includes a file that cannot be read.
	endsEarlier
	holdsText
)

// compare reads the file up to a bookmark. It cannot be cancelled, because a wrong
// answer would be saved.
func (f *openFile) compare(b bookmark) match {
	if err := b.upgrade(f.content()); err != nil {
		return differs
	}
	lines := newLineReader(f.content(), 0)
	switch err := lines.Resume(context.Background(), b.At.Position); {
	case err == nil:
		return holdsText
	case errors.Is(err, textfile.ErrDifferentText) && lines.Position().Offset < b.At.Offset:
		return endsEarlier
	}
	return differs
}

// end returns a bookmark at the end of the file, which is not known to be at any line.
func (f *openFile) end() (end bookmark, err error) {
	sum := crc32.NewIEEE()
	end.At.Offset, err = io.Copy(sum, textfile.Decode(f.content()))
	end.At.Sum = sum.Sum32()
	return end, err
}

// startsWith reports whether the file starts with all the text of another.
func (f *openFile) startsWith(other *openFile) bool {
	end, err := other.end()
	return err == nil && f.compare(end) == holdsText
}
