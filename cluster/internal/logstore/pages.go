package logstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"go.etcd.io/bbolt"
)

// bbolt's API shows no page of a file without first making the walk that panics,
// so this file reads the pages itself. They have version 2 of bbolt's file
// format, with integers in the machine's byte order:
//
//	Page   = ID(8) Flags(2) Count(2) Overflow(4) Element... keys and values
//	Branch = Offset(4) KeySize(4) Child(8)
//	Leaf   = Flags(4) Offset(4) KeySize(4) ValueSize(4)
//	Bucket = Root(8) Sequence(8) [Page]
//
// Overflow counts the further pages that a page takes. Offset leads from an
// element to its key, which the value follows. The values of the file's root are
// buckets. A small bucket has 0 for its Root, and its only Page inline.
const (
	pageHeaderSize   = 16
	elementSize      = 16
	bucketHeaderSize = 16

	branchPage, leafPage = 1, 2 // the flags of a page
	bucketElement        = 1    // a flag of a leaf's element
)

var (
	errKeyOrder = errors.New("its keys are out of order")
	errLayout   = errors.New("the layout of a page is damaged")
)

// A pageChecker makes the checks on a file's pages that bbolt makes when it
// opens the file.
type pageChecker struct {
	file     io.ReaderAt
	pageSize uint64
	// used has an entry for each page, which is set once a tree has that page.
	used []bool
}

// An element is one key of a page.
type element struct {
	key []byte
	// child is set in a branch, and the others in a leaf.
	child    uint64
	value    []byte
	isBucket bool
}

// checkPages checks every page that is in use, and returns the names of the
// file's buckets. Those must fit in one page, and have no buckets in them.
func checkPages(file io.ReaderAt, tx *bbolt.Tx) (buckets []string, err error) {
	pageSize := uint64(tx.DB().Info().PageSize)
	c := &pageChecker{file: file, pageSize: pageSize, used: make([]bool, uint64(tx.Size())/pageSize)}
	root, err := c.claim(uint64(tx.Cursor().Bucket().Root()))
	if err != nil {
		return nil, err
	}
	elements, _, err := parsePage(root)
	if err != nil {
		return nil, err
	}
	for _, e := range elements {
		if !e.isBucket || len(e.value) < bucketHeaderSize {
			return nil, errLayout
		}
		if id := binary.NativeEndian.Uint64(e.value); id != 0 {
			err = c.checkTree(id, nil, nil)
		} else {
			err = c.checkPage(e.value[bucketHeaderSize:], nil, nil)
		}
		if err != nil {
			return nil, err
		}
		buckets = append(buckets, string(e.key))
	}
	return buckets, nil
}

// checkTree is checkPage for the page with an id.
func (c *pageChecker) checkTree(id uint64, low, high []byte) error {
	page, err := c.claim(id)
	if err != nil {
		return err
	}
	return c.checkPage(page, low, high)
}

// checkPage checks a bucket's page and all below it. Their keys must ascend from
// low up to, and without, high. A nil high is no bound.
func (c *pageChecker) checkPage(page, low, high []byte) error {
	elements, isBranch, err := parsePage(page)
	if err != nil {
		return err
	}
	for i, e := range elements {
		next := high
		if i+1 < len(elements) {
			next = elements[i+1].key
		}
		switch {
		case e.isBucket:
			return errLayout
		case bytes.Compare(e.key, low) < 0 || next != nil && bytes.Compare(e.key, next) >= 0:
			return errKeyOrder
		case isBranch:
			if err := c.checkTree(e.child, e.key, next); err != nil {
				return err
			}
		}
	}
	return nil
}

// claim reads a page with its overflow, of which no other page may have a part.
func (c *pageChecker) claim(id uint64) ([]byte, error) {
	if id >= uint64(len(c.used)) {
		return nil, errLayout
	}
	header, offset := make([]byte, pageHeaderSize), int64(id*c.pageSize)
	if _, err := c.file.ReadAt(header, offset); err != nil {
		return nil, fmt.Errorf("page %d: %w", id, err)
	}
	if binary.NativeEndian.Uint64(header) != id {
		return nil, errLayout
	}
	count := 1 + uint64(binary.NativeEndian.Uint32(header[12:]))
	for part := id; part < id+count; part++ {
		if part >= uint64(len(c.used)) || c.used[part] {
			return nil, errLayout
		}
		c.used[part] = true
	}
	page := make([]byte, count*c.pageSize)
	if _, err := c.file.ReadAt(page, offset); err != nil {
		return nil, fmt.Errorf("page %d: %w", id, err)
	}
	return page, nil
}

// parsePage returns a page's elements. It fails unless the page is a branch or a
// leaf that contains all its keys and values.
func parsePage(page []byte) (elements []element, isBranch bool, err error) {
	if len(page) < pageHeaderSize {
		return nil, false, errLayout
	}
	flags, count := binary.NativeEndian.Uint16(page[8:]), int(binary.NativeEndian.Uint16(page[10:]))
	isBranch = flags == branchPage && count > 0
	if !isBranch && flags != leafPage || pageHeaderSize+count*elementSize > len(page) {
		return nil, false, errLayout
	}
	for i := range count {
		rest := page[pageHeaderSize+i*elementSize:]
		field := func(n int) uint64 { return uint64(binary.NativeEndian.Uint32(rest[4*n:])) }
		var e element
		var offset, keySize, valueSize uint64
		if isBranch {
			offset, keySize, e.child = field(0), field(1), binary.NativeEndian.Uint64(rest[8:])
		} else {
			e.isBucket, offset, keySize, valueSize = field(0)&bucketElement != 0, field(1), field(2), field(3)
		}
		if offset+keySize+valueSize > uint64(len(rest)) {
			return nil, false, errLayout
		}
		e.key, e.value = rest[offset:][:keySize], rest[offset+keySize:][:valueSize]
		elements = append(elements, e)
	}
	return elements, isBranch, nil
}
