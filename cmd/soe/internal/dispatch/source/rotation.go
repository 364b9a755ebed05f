package source

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wait"
)

// This file keeps the list of the files that have had a source's path.
//
// The path is polled, during a pause too, and each file that is seen there is held open
// until it has been read. It may then be renamed, compressed or deleted. That leaves the
// files that were never seen, and the copy that is made before a truncation. Those are
// looked for among the siblings: the files nearby that have rotated names.

const (
	// maxFiles bounds the cursors, and so the files that are held open.
	maxFiles = 1000
	// A survey that a rotation has disturbed is repeated, up to maxSurveys times.
	maxSurveys, surveyPause = 100, 10 * time.Millisecond
)

func (f *fileSource) live() *cursor { return f.cursors[len(f.cursors)-1] }

// watch polls until ctx ends, so that rotations are noticed while no Read is called.
func (f *fileSource) watch(ctx context.Context) {
	for wait.Sleep(ctx, filePollInterval) {
		f.mu.Lock()
		// Read does the same, and reports any error.
		_ = errors.Join(f.poll(), f.saveChanges())
		f.mu.Unlock()
	}
}

// poll observes the open files and the path, and updates the list of cursors.
func (f *fileSource) poll() error {
	f.forgetClosed()
	f.observeRotated()
	if err := f.observeLive(); err != nil {
		return err
	}
	named, err := os.Stat(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		f.missingSince = cmp.Or(f.missingSince, time.Now())
		return nil
	}
	f.missingSince = time.Time{}
	switch {
	case err != nil:
		return err
	case os.SameFile(named, f.live().file.info):
		for _, c := range f.cursors {
			f.noteWrite(c)
		}
		return nil
	case len(f.cursors) >= maxFiles:
		if !f.full {
			f.Logger.Warn("too many rotated files wait; later ones are posted only if they keep a rotated name until their turn", "limit", maxFiles)
		}
		f.full = true
		return nil
	}
	file, err := openRegular(f.Path)
	if err != nil {
		return err
	}
	f.full = false
	f.addLive(file)
	return f.observeLive()
}

// forgetClosed drops the closed cursors, except the latest whose files were not empty.
func (f *fileSource) forgetClosed() {
	kept := 0
	for i := len(f.cursors) - 1; i >= 0; i-- {
		switch c := f.cursors[i]; {
		case !c.Closed:
		case kept < recentFiles && len(c.Head) > 0:
			kept++
		default:
			f.cursors = slices.Delete(f.cursors, i, i+1)
		}
	}
}

// noteWrite advances lastWrite to a cursor's time. A time in the future would hide the
// files to come.
func (f *fileSource) noteWrite(c *cursor) {
	if c.Modified.After(f.lastWrite) {
		f.lastWrite = c.Modified
	}
	if now := time.Now(); f.lastWrite.After(now) {
		f.lastWrite = now
	}
}

// observeRotated observes the open files other than the live one. It closes one that has
// been overwritten, as by the next copy. Any other error shows when the file is read.
func (f *fileSource) observeRotated() {
	for _, c := range f.cursors[:len(f.cursors)-1] {
		if c.file == nil {
			continue
		}
		if _, err := c.observe(); !errors.Is(err, errRewritten) {
			continue
		}
		if c.hasUnread() {
			f.Logger.Warn("a rotated file was overwritten, so the lines of it that were not yet read are lost", "file", c.file.name, "after_line", c.At.Line)
		}
		c.close()
		f.unsaved = true
	}
}

// observeLive observes the live file. If that has been rewritten, its new content gets a
// new cursor, and the old cursor is left to find a copy of the old content.
func (f *fileSource) observeLive() error {
	wasEmpty := f.live().size == 0
	changed, err := f.live().observe()
	for errors.Is(err, errRewritten) {
		c := f.live()
		c.truncated = &truncation{size: c.size, unread: c.hasUnread()}
		f.addLive(c.detach())
		wasEmpty = true
		changed, err = f.live().observe()
	}
	// Every new cursor starts empty. A file that was empty may also have been written,
	// copied and truncated since, which only its time would show.
	if wasEmpty && changed {
		f.reconcile()
	}
	return err
}

// addLive adds a cursor for a file that has the path now.
func (f *fileSource) addLive(file *openFile) {
	f.live().rotatedAt, f.unsaved = time.Now(), true
	i := slices.IndexFunc(f.cursors, func(c *cursor) bool { return c.file != nil && os.SameFile(c.file.info, file.info) })
	if i < 0 {
		f.cursors = append(f.cursors, newCursor(file))
		return
	}
	// A file that is still open has got the path back, and keeps its place.
	c := f.cursors[i]
	c.attach(file)
	f.cursors = append(slices.Delete(f.cursors, i, i+1), c)
}

// reconcile works out what has happened before the live file's content began. It finds the
// files of cursors that lack one, and adds cursors for the files that were missed.
func (f *fileSource) reconcile() {
	f.unsaved = true
	siblings, same := f.survey()
	defer siblings.close()

	live, earlier := f.live(), f.cursors[:len(f.cursors)-1]
	rotated := len(earlier) > 0 || !f.lastWrite.IsZero()
	if same {
		n := len(earlier)
		earlier[n-1].attach(live.detach())
		_, _ = earlier[n-1].observe() // The next poll reports any error.
		f.cursors, earlier, rotated = earlier, earlier[:n-1], false
	}
	for _, c := range slices.Backward(earlier) {
		siblings.claim(c)
	}
	if rotated {
		siblings.claim(live) // It may be in the middle of its own rotation.
	}
	if rotated && f.lastWrite.IsZero() {
		f.lastWrite = earlier[len(earlier)-1].Modified // An older bookmark has no time, but its file has.
	}
	f.closeLost()
	f.logTruncations()
	f.addMissed(siblings, rotated && !f.lastWrite.IsZero())
	f.noteWrite(f.live())
}

// survey opens the siblings, and reports whether the live file continues the previous one.
// Files that are renamed or truncated meanwhile could be overlooked or counted twice, so it
// starts again if any are.
func (f *fileSource) survey() (siblings *siblingList, same bool) {
	live := f.live()
	for attempt := 1; ; attempt++ {
		listed := f.listSiblings()
		siblings = openSiblings(listed)
		// Their copies are recognised by their heads, which must be as new as the list.
		f.observeRotated()
		same = len(f.cursors) > 1 && continues(live, f.cursors[len(f.cursors)-2], siblings)
		if slices.EqualFunc(listed, f.listSiblings(), sameEntry) && live.sameContent() {
			return siblings, same
		}
		if attempt == maxSurveys {
			f.Logger.Warn("the rotated files keep changing, so lines of them may be lost or repeated", "file", f.Path)
			return siblings, same
		}
		siblings.close()
		wait.Sleep(context.Background(), surveyPause)
		live.attach(live.detach())
		_, _ = live.observe() // The next poll reports any error.
	}
}

// continues reports whether the live file is the previous one, unchanged or saved again.
func continues(live, previous *cursor, siblings *siblingList) bool {
	switch {
	case previous.Closed || live.At.Offset > 0:
		return false
	case previous.file != nil:
		return siblings.indexOfFile(previous.file) < 0 && sameStart(live.Head, previous.Head) && live.file.startsWith(previous.file)
	case previous.At.Offset == 0 && !sameStart(live.Head, previous.Head):
		return previous.Modified.IsZero() // An older bookmark has nothing to compare.
	case live.file.compare(previous.bookmark) != holdsText:
		return false
	case previous.At.Offset >= headSize:
		return true
	}
	// So little text may be what every file starts with. A sibling that has it too is
	// the previous file, unless it is only a copy of the live one.
	other := siblings.find(previous)
	return other == nil || live.file.startsWith(other.openFile)
}

// closeLost closes the cursors whose files were not found.
func (f *fileSource) closeLost() {
	for _, c := range f.cursors {
		if c.file != nil || c.Closed {
			continue
		}
		c.close()
		if c.At.Offset > 0 || len(c.Head) > 0 {
			f.Logger.Warn("a file was replaced or truncated and no copy was found, so any lines of it that were not yet read are lost",
				"file", f.Path, "after_line", c.At.Line)
		}
	}
}

// addMissed deals with the siblings that no cursor has claimed. If there was a rotation,
// those that are new enough have had the path, and get a cursor before the live one.
func (f *fileSource) addMissed(siblings *siblingList, rotated bool) {
	named, err := os.Stat(f.Path)
	liveHasPath := err == nil && os.SameFile(named, f.live().file.info)
	for _, s := range slices.Clone(siblings.files) {
		missed := rotated && !s.written.Before(f.lastWrite)
		switch {
		case !liveHasPath && !s.written.Before(f.live().Modified):
			// This file comes after the live one. It is found again when the path is next opened.
		case s.err != nil || s.ambiguous && !siblings.ambiguousClaimed:
			if missed && s.written.After(f.lastWrite) {
				f.Logger.Warn("a file that may have been rotated is not posted", "file", s.name, "reason", s.whyNotRead())
			}
		case len(s.head) == 0:
		case missed:
			f.Logger.Info("found a rotated file that has not been read", "file", s.name)
			c := newCursor(siblings.take(s))
			_, _ = c.observe() // An error shows again when the file is read.
			f.cursors = slices.Insert(f.cursors, len(f.cursors)-1, c)
		case !s.written.Before(f.live().Modified):
			// This file is not to be read, but is so new that it would later pass for missed.
			if end, err := s.end(); err == nil {
				end.RunID, end.Head, end.Modified, end.Closed = newRunID(), s.head, s.modified(), true
				f.cursors = slices.Insert(f.cursors, 0, &cursor{bookmark: end})
			}
		}
	}
}
