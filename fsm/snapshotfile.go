package fsm

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/soe-router/soe/internal/names"
)

// A written snapshot is a stream, so that a section may be larger than memory.
//
//	Snapshot = "SOESTATE" Version(1) Section... Record("") SHA-256(all before)
//	Section  = Record(name) Record(value)... Record("")
//	Record   = Length(4, big-endian) Bytes
//
// A later [Level] may add fields to the values, but no section, because the
// `soe backup` of every release reads the snapshot that it has fetched.
const (
	snapshotMagic = "SOESTATE"
	maxRecord     = maxCommand
)

// Write streams the snapshot. Equal states give equal bytes.
func (s *Snapshot) Write(w io.Writer) error {
	sum := sha256.New()
	// The buffer keeps its first error and reports it in Flush.
	out := bufio.NewWriterSize(io.MultiWriter(w, sum), 64<<10)
	_, _ = out.Write(append([]byte(snapshotMagic), FormatVersion))
	err := errors.Join(
		writeSection[headRecord](out, "counters", s.headRecords),
		writeSection(out, "apps", s.appsByID.all()),
		writeSection(out, "sessions", s.Sessions()),
		writeSection(out, "bans", slices.Values(s.bans)),
		writeSection(out, "audit", slices.Values(s.audit)),
	)
	writeRecord(out, nil)
	if err := errors.Join(err, out.Flush()); err != nil {
		return err
	}
	_, err = w.Write(sum.Sum(nil))
	return err
}

// A headRecord is a value of the section "counters": one record of a kind that came
// after Level0, or else the counters. Those come last, because a reader of Level0 takes
// every value there for the counters, and keeps the last.
type headRecord struct {
	counters
	RemovedApp     *removedApp     `json:"removed_app,omitempty"`
	Endpoint       *Endpoint       `json:"endpoint,omitempty"`
	PresenceChange *PresenceChange `json:"presence_change,omitempty"`
}

func (s *Snapshot) headRecords(yield func(headRecord) bool) {
	for removed := range s.removedApps.all() {
		if !yield(headRecord{RemovedApp: removed}) {
			return
		}
	}
	for endpoint := range s.endpoints.byName.all() {
		if !yield(headRecord{Endpoint: endpoint}) {
			return
		}
	}
	for change := range s.endpoints.changes.all() {
		if !yield(headRecord{PresenceChange: change}) {
			return
		}
	}
	yield(headRecord{counters: s.counters})
}

// loadHeadRecord reports false if the record repeats another.
func (s *Snapshot) loadHeadRecord(r *headRecord) bool {
	switch {
	case r.RemovedApp != nil:
		if s.removedApps.get(r.RemovedApp.ID) != nil {
			return false
		}
		s.addRemovedApp(r.RemovedApp)
	case r.Endpoint != nil:
		if s.Endpoint(r.Endpoint.AppID, r.Endpoint.Name) != nil {
			return false
		}
		s.replaceEndpoint(nil, r.Endpoint)
	case r.PresenceChange != nil:
		if r.PresenceChange.Revision <= s.PresenceRevision(r.PresenceChange.AppID) {
			return false
		}
		s.addPresenceChange(r.PresenceChange)
	default:
		s.counters = r.counters
	}
	return true
}

func writeSection[T any](out *bufio.Writer, name string, values iter.Seq[T]) error {
	writeRecord(out, []byte(name))
	for value := range values {
		record, err := json.Marshal(value)
		if err != nil {
			return fmt.Errorf("snapshot section %s: %w", name, err)
		}
		writeRecord(out, record)
	}
	writeRecord(out, nil)
	return nil
}

func writeRecord(out *bufio.Writer, record []byte) {
	_, _ = out.Write(binary.BigEndian.AppendUint32(out.AvailableBuffer(), uint32(len(record))))
	_, _ = out.Write(record)
}

// Restore replaces the state with a snapshot, which must be all that r holds.
// That ends every feed. After an error the state is as it was.
func (s *State) Restore(r io.Reader) error {
	restored := newSnapshot()
	if err := restored.read(bufio.NewReaderSize(r, 64<<10)); err != nil {
		if errors.Is(err, ErrNewerFormat) {
			return err
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errors.New("it is cut short")
		}
		return fmt.Errorf("the snapshot is %w: %w", ErrDamaged, err)
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.Store(restored)
	for _, feed := range s.feeds {
		close(feed.changes)
	}
	s.feeds = nil
	return nil
}

// read fills an empty snapshot from what Write wrote.
func (s *Snapshot) read(r io.Reader) error {
	sum := sha256.New()
	in := io.TeeReader(r, sum)
	header := make([]byte, len(snapshotMagic)+1)
	if _, err := io.ReadFull(in, header); err != nil {
		return err
	}
	if !bytes.HasPrefix(header, []byte(snapshotMagic)) {
		return errors.New("it does not start like one")
	}
	if version := header[len(snapshotMagic)]; version > FormatVersion {
		return fmt.Errorf("the snapshot has format %d, this node knows %d: %w", version, FormatVersion, ErrNewerFormat)
	}
	err := eachRecord(in, func(name []byte) error {
		load := s.loader(string(name))
		if load == nil {
			return fmt.Errorf("it has the unknown section %.40q", name)
		}
		return eachRecord(in, load)
	})
	if err != nil {
		return err
	}
	switch trailer, err := io.ReadAll(io.LimitReader(r, sha256.Size+1)); {
	case err != nil:
		return err
	case len(trailer) < sha256.Size:
		return io.ErrUnexpectedEOF
	case !bytes.Equal(trailer, sum.Sum(nil)):
		return errors.New("its checksum does not match")
	case s.App(names.ConsoleApp) == nil:
		return errors.New("it lacks the built-in app")
	}
	return s.Level().check()
}

// eachRecord passes on records up to the empty one.
func eachRecord(in io.Reader, use func([]byte) error) error {
	var length [4]byte
	var record bytes.Buffer
	for {
		if _, err := io.ReadFull(in, length[:]); err != nil {
			return err
		}
		n := binary.BigEndian.Uint32(length[:])
		if n == 0 {
			return nil
		}
		if n > maxRecord {
			return fmt.Errorf("a record claims %d bytes", n)
		}
		record.Reset()
		if _, err := io.CopyN(&record, in, int64(n)); err != nil {
			return err
		}
		if err := use(record.Bytes()); err != nil {
			return err
		}
	}
}

// loader returns the function that adds one record of a section, or nil for an
// unknown section. Records arrive before the checksum, so it trusts none of them.
func (s *Snapshot) loader(section string) func([]byte) error {
	switch section {
	case "counters":
		return decoding(s.loadHeadRecord)
	case "apps":
		return decoding(func(app *App) bool {
			if s.App(app.Name) != nil || s.AppByID(app.ID) != nil {
				return false
			}
			s.setApp(app)
			return true
		})
	case "sessions":
		return decoding(func(session *Session) bool {
			if s.AppByID(session.AppID) == nil || s.sessionsByID.get(session.ID) != nil ||
				s.SessionByToken(session.AppID, session.Endpoint, session.Token) != nil || s.Instance(session.AppID, session.Sn) != nil {
				return false
			}
			s.addSession(session)
			return true
		})
	case "bans":
		return decoding(func(ban *Ban) bool {
			ban.Expires = ban.Expires.UTC()
			s.bans = append(s.bans, *ban)
			s.sum.toggle(ban)
			return true
		})
	case "audit":
		return decoding(func(e *AuditEntry) bool { s.addAudit(*e); return true })
	}
	return nil
}

// decoding makes a loader of a function that takes the decoded record.
func decoding[T any](add func(*T) (consistent bool)) func([]byte) error {
	return func(record []byte) error {
		value := new(T)
		if json.Unmarshal(record, value) != nil {
			return errors.New("a record cannot be read")
		}
		if !add(value) {
			return errors.New("a record contradicts another")
		}
		return nil
	}
}
