package cluster

import (
	"errors"
	"fmt"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/fsm"
)

var (
	// ErrNotLeader means that nothing was done, because this node does not lead.
	ErrNotLeader = errors.New("this node is not the leader")
	// ErrNoLeader means that no other node is known to lead.
	ErrNoLeader = errors.New("no leader is known")
	// ErrAlone means that no other voter could take over. It is an *fsm.Error.
	ErrAlone error = refusal(fsm.CodeConflict, "no other voter is alive to take over")
	// ErrLocked is the cause when another process uses the data folder.
	ErrLocked = datadir.ErrLocked
	// ErrDamaged is the cause when a data folder or a backup cannot be trusted.
	ErrDamaged = fsm.ErrDamaged

	errClosed = errors.New("the node is closed")
)

// A ConfigError is a mistake in the Config, so opening again will not help.
type ConfigError struct {
	// Field is the name of the field to correct, such as "DataDir".
	Field string
	// Message is the whole explanation. It refers to a field as Config.DataDir.
	Message string
}

// Error returns the message.
func (e *ConfigError) Error() string { return e.Message }

func configErrorf(field, format string, args ...any) error {
	return &ConfigError{Field: field, Message: fmt.Sprintf(format, args...)}
}

// refusal returns an error that is meant for the admin who made a request.
func refusal(code, format string, args ...any) *fsm.Error {
	return &fsm.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}
