// Package mailstore keeps a node's mailboxes in a bbolt file.
package mailstore

import "github.com/soe-router/soe/fsm/mailbox"

// FileName is the file that holds the mailboxes.
const FileName = mailbox.FileName

// Options tie the mailboxes to the node around them.
type Options = mailbox.Options

// Open returns the mailboxes that a folder holds.
func Open(dir string, options Options) (*mailbox.State, error) { return mailbox.Open(dir, options) }
