package fsm

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
)

// The body of a command for the mailboxes is Term(8) At(8) and then their own
// encoding. At is in Unix milliseconds.
const mailHeaderSize = 16

// Mail returns the mailboxes. They are too large for a Snapshot, and are stored
// apart from it: in memory, unless UseMail has replaced them.
func (s *State) Mail() *mailbox.State { return s.mail }

// UseMail replaces the mailboxes, as with ones that are kept on disk. It must be
// called before the state is shared.
func (s *State) UseMail(mail *mailbox.State) { s.mail = mail }

// Capture returns the state and its mailboxes at one index.
func (s *State) Capture() (*Snapshot, *mailbox.Export, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	export, err := s.mail.Export()
	return s.Snapshot(), export, err
}

func encodeMail(c Command) []byte {
	data := append(make([]byte, 0, 2+mailHeaderSize+len(c.Mail)), FormatVersion, kindMail)
	data = binary.BigEndian.AppendUint64(data, c.Term)
	return append(binary.BigEndian.AppendUint64(data, uint64(c.At.UnixMilli())), c.Mail...)
}

func decodeMail(body []byte) (Command, error) {
	if len(body) < mailHeaderSize {
		return Command{}, fmt.Errorf("command is %w: it is cut short", ErrDamaged)
	}
	at := time.UnixMilli(int64(binary.BigEndian.Uint64(body[8:])))
	return Command{Term: binary.BigEndian.Uint64(body), At: at, Mail: body[mailHeaderSize:]}, nil
}

// forgetInMailboxes tells the mailboxes of the sessions, apps and services that a command has ended.
func (s *State) forgetInMailboxes(ch *Change) {
	if len(ch.Ended)+len(ch.RemovedApps)+len(ch.FreedQueues) == 0 {
		return
	}
	var sessions []uint64
	var apps []uint16
	for _, ending := range ch.Ended {
		sessions = append(sessions, ending.Session.ID)
	}
	for _, app := range ch.RemovedApps {
		apps = append(apps, app.ID)
	}
	s.mail.Forget(ch.State.Index(), sessions, apps, ch.FreedQueues)
}

// mailRegistry tells the mailboxes which apps, services and sessions exist.
type mailRegistry struct{ state *Snapshot }

func (r mailRegistry) HasApp(id uint16) bool     { return r.state.AppByID(id) != nil }
func (r mailRegistry) AppName(id uint16) string  { return r.state.AppByID(id).Name }
func (r mailRegistry) HasSession(id uint64) bool { return r.state.sessionsByID.get(id) != nil }

func (r mailRegistry) IsRetired(id mailbox.QueueID) bool {
	return r.state.AppByID(id.App()).Retired.Has(id.Service())
}
