package source

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// copyTimeout is how much older than the last write to a file its copy may be. Lines
// are still written between the copy and the truncation.
const copyTimeout = time.Hour

var (
	// rotationMark is the number or the date that rotation adds to a name.
	rotationMark = regexp.MustCompile(`^[-._][0-9][-._:0-9TZ]*$`)
	// compression is the extension that a compressed file has after that.
	compression = regexp.MustCompile(`\.(gz|bz2|xz|zst|lz4|lzma|Z|zip)$`)
	digits      = regexp.MustCompile(`[0-9]+`)
)

// A sibling is a file whose name suggests that it once had the source's path.
type sibling struct {
	*openFile
	head []byte
	// written places the file among those that have had the path; see openFile.writtenBy.
	written time.Time
	// ambiguous means that the name, such as orders-2.jsonl, may as well be another writer's.
	ambiguous bool
	// err is why the file cannot be read.
	err error
}

func (s *sibling) modified() time.Time { return s.info.ModTime() }

func (s *sibling) whyNotRead() error {
	return cmp.Or(s.err, errors.New("no file that was read has been given a name of this form"))
}

// A siblingList holds the siblings that no cursor has claimed.
type siblingList struct {
	files []*sibling // oldest first
	// ambiguousClaimed means that rotation has been seen to make ambiguous names.
	ambiguousClaimed bool
}

// rotatedName reports whether name is base with a rotation mark: at its end, or
// ambiguously before its extension.
func rotatedName(name, base string) (rotated, ambiguous bool) {
	if mark, ok := strings.CutPrefix(name, base); ok && rotationMark.MatchString(mark) {
		return true, false
	}
	extension := filepath.Ext(base)
	rest, hasStem := strings.CutPrefix(name, strings.TrimSuffix(base, extension))
	mark, hasExtension := strings.CutSuffix(rest, extension)
	rotated = hasStem && hasExtension && rotationMark.MatchString(mark)
	return rotated, rotated
}

// inSeries reports whether path is first, or comes between first and last in a series of
// paths that differ only in their numbers. A symbolic link moves along such a series.
func inSeries(path, first, last string) bool {
	shape := func(s string) string { return digits.ReplaceAllString(s, "0") }
	before := func(a, b string) bool { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) < 0 }
	return path == first || shape(path) == shape(first) && shape(path) == shape(last) && before(first, path) && before(path, last)
}

// listSiblings returns the siblings that are not too old to matter, by name and not yet
// open. They are beside the path, or beside a file to which it has linked.
func (f *fileSource) listSiblings() (listed []*sibling) {
	folders := map[string]bool{filepath.Dir(f.Path): true}
	oldest := f.live().Modified
	for _, c := range f.cursors {
		folders[filepath.Dir(cmp.Or(c.Target, f.Path))] = true
		if c.Modified.Before(oldest) {
			oldest = c.Modified
		}
	}
	for folder := range folders {
		entries, err := os.ReadDir(folder)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			f.Logger.Warn("cannot look for rotated files", "error", err)
		}
		for _, entry := range entries {
			path := filepath.Join(folder, entry.Name())
			related, ambiguous := f.isSibling(path)
			if !related || !entry.Type().IsRegular() {
				continue
			}
			// A file that has just been renamed is missing here, and is in the next list.
			if info, err := entry.Info(); err == nil && info.ModTime().After(oldest.Add(-copyTimeout)) {
				listed = append(listed, &sibling{openFile: &openFile{name: path, info: info}, ambiguous: ambiguous})
			}
		}
	}
	slices.SortFunc(listed, func(a, b *sibling) int { return cmp.Compare(a.name, b.name) })
	return listed
}

// sameEntry reports whether two listings gave one name to one file.
func sameEntry(a, b *sibling) bool { return a.name == b.name && os.SameFile(a.info, b.info) }

// isSibling judges a file by its path.
func (f *fileSource) isSibling(path string) (related, ambiguous bool) {
	live := f.live().Target
	if path == f.Path || path == live {
		return false, false
	}
	path = compression.ReplaceAllString(path, "")
	for _, origin := range []string{f.Path, live} {
		if rotated, ambiguous := rotatedName(path, origin); rotated {
			return true, ambiguous && !f.wasLinked(path)
		}
	}
	return f.wasLinked(path), false
}

// wasLinked reports whether the source's path is a symbolic link that has pointed at path,
// or has passed it.
func (f *fileSource) wasLinked(path string) bool {
	live := f.live().Target
	return slices.ContainsFunc(f.cursors, func(c *cursor) bool {
		return c.Target != "" && c.Target != live && inSeries(path, c.Target, live)
	})
}

// openSiblings opens the listed files, and reads their heads.
func openSiblings(listed []*sibling) *siblingList {
	names := map[string]bool{}
	for _, s := range listed {
		names[s.name] = true
	}
	l := new(siblingList)
	for _, s := range listed {
		plainName := compression.ReplaceAllString(s.name, "")
		beingCompressed := plainName != s.name && names[plainName]
		if !beingCompressed && l.indexOfFile(s.openFile) < 0 {
			l.files = append(l.files, s.open())
		}
	}
	// Files of one age are ordered as logrotate numbers them, with the highest first.
	slices.SortFunc(l.files, func(a, b *sibling) int {
		return cmp.Or(a.written.Compare(b.written), cmp.Compare(len(b.name), len(a.name)), cmp.Compare(b.name, a.name))
	})
	return l
}

// open returns a copy of a listed sibling that is open, or has an error.
func (s *sibling) open() *sibling {
	opened := *s
	opened.written = s.modified()
	if extension := compression.FindString(s.name); extension != "" && extension != ".gz" {
		opened.err = errors.New("of compressed files, only gzip can be read")
		return &opened
	}
	file, err := openRegular(s.name)
	if err == nil {
		opened.openFile, file.rotated = file, true
		opened.written = file.writtenBy()
		opened.head, err = file.readHead()
	}
	opened.err = err
	return &opened
}

func (l *siblingList) indexOfFile(file *openFile) int {
	return slices.IndexFunc(l.files, func(s *sibling) bool { return os.SameFile(s.info, file.info) })
}

// find returns the sibling that is a cursor's file or a copy of it, or nil.
func (l *siblingList) find(c *cursor) *sibling {
	if c.file != nil {
		if i := l.indexOfFile(c.file); i >= 0 {
			return l.files[i]
		}
	}
	// A bookmark without a head is known by its checksum alone.
	byChecksum := len(c.Head) == 0 && c.At.Offset > 0
	for _, s := range l.files {
		if s.err != nil || s.modified().Before(c.Modified) || !byChecksum && !sameStart(s.head, c.Head) {
			continue
		}
		untouched := s.modified().Equal(c.Modified) && bytes.Equal(s.head, c.Head)
		if untouched || s.compare(c.bookmark) == holdsText {
			return s
		}
	}
	if c.file != nil {
		return nil
	}
	// The copy before a truncation lacks the lines that were written after it was made.
	for _, s := range slices.Backward(l.files) {
		if s.err == nil && !s.modified().After(c.Modified) && sameStart(s.head, c.Head) && s.compare(c.bookmark) != differs {
			return s
		}
	}
	return nil
}

// claim removes a cursor's file from the list. It gives the file to the cursor if that
// has none, and there may be lines to read.
func (l *siblingList) claim(c *cursor) {
	s := l.find(c)
	if s == nil {
		return
	}
	l.ambiguousClaimed = l.ambiguousClaimed || s.ambiguous
	file := l.take(s)
	if c.file != nil || c.Closed && !s.modified().After(c.Modified) {
		file.close()
		return
	}
	c.attach(file)
	_, _ = c.observe() // An error shows again when the file is read.
}

// take removes a sibling from the list, and leaves it to the caller to close its file.
func (l *siblingList) take(s *sibling) *openFile {
	l.files = slices.DeleteFunc(l.files, func(other *sibling) bool { return other == s })
	return s.openFile
}

func (l *siblingList) close() {
	for _, s := range l.files {
		s.close()
	}
}
