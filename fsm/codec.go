package fsm

import (
	"encoding/json"
	"fmt"

	"github.com/soe-router/soe/fsm/mailbox"
)

// FormatVersion is the version of the commands and snapshots that this build
// writes, and the newest that it reads.
const FormatVersion = 1

// An encoded command is Version(1) Kind(1) Body. The kind says how to read the
// body, so that bulky commands need not be JSON.
const (
	kindJSON = 1
	kindMail = 2
	// kindLevel is JSON too. The first release stops at it, whereas it would take
	// a RaiseLevel of kindJSON for an empty command and go on.
	kindLevel = 3
	kindGroup = 4
)

var (
	// ErrNewerFormat is the cause when data was written by a later release.
	ErrNewerFormat = mailbox.ErrNewerFormat
	// ErrDamaged is the cause when a command or snapshot cannot be read.
	ErrDamaged = mailbox.ErrDamaged
)

// Encode returns the command as it is kept in the log. Its error is an *Error.
func Encode(c Command) ([]byte, error) {
	if c.Mail != nil {
		return encodeMail(c), nil
	}
	if c.Group != nil {
		return encodeGroup(c)
	}
	body, err := json.Marshal(c)
	if err != nil {
		return nil, refuse(CodeBadRequest, "the change cannot be stored: %v", err)
	}
	if err := checkSize(len(body)); err != nil {
		return nil, err
	}
	kind := byte(kindJSON)
	if c.RaiseLevel != nil {
		kind = kindLevel
	}
	return append([]byte{FormatVersion, kind}, body...), nil
}

func checkSize(bytes int) error {
	if bytes > maxCommand {
		return refuse(CodeLimit, "the change takes %d bytes and the limit is %d; split it", bytes, maxCommand)
	}
	return nil
}

// CheckFormat says whether this build knows an encoded command's version and
// kind. It does not read the body.
func CheckFormat(data []byte) error {
	switch {
	case len(data) < 2 || data[0] == 0:
		return fmt.Errorf("command is %w: it has no header", ErrDamaged)
	case data[0] > FormatVersion:
		return fmt.Errorf("command has format %d, this node knows %d: %w", data[0], FormatVersion, ErrNewerFormat)
	case data[1] < kindJSON || data[1] > kindGroup:
		return fmt.Errorf("command has the unknown kind %d: %w", data[1], ErrNewerFormat)
	}
	return nil
}

// decode undoes Encode. The Mail of the result is a part of data.
func decode(data []byte) (c Command, err error) {
	if err := CheckFormat(data); err != nil {
		return c, err
	}
	switch data[1] {
	case kindMail:
		return decodeMail(data[2:])
	case kindGroup:
		return decodeGroup(data[2:])
	}
	if err := json.Unmarshal(data[2:], &c); err != nil {
		return c, fmt.Errorf("command is %w: %w", ErrDamaged, err)
	}
	return c, nil
}
