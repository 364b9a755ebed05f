package datadir

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/soe-router/soe/fsm"
)

// Format is the version of the folder's layout that this build writes. Commands,
// snapshots, backups and the peer protocol have versions of their own.
const Format = 2

// ErrWrongOwner is the cause when the log was written for another identity.
var ErrWrongOwner = errors.New(LogFile + " does not belong to this " + IdentityFile)

// An Identity belongs to one data folder. A node that loses its folder gets a
// new identity, because it has forgotten the votes and entries of the old one.
type Identity struct {
	// Format is the folder's format. WriteIdentity sets it.
	Format int    `json:"format"`
	ID     string `json:"id"`
	// Name is the node's. It is empty between a restore and the next start.
	Name string `json:"name,omitempty"`
	// Cluster is the cluster's id. It is empty until the node has founded a
	// cluster or been admitted to one.
	Cluster string `json:"cluster,omitempty"`
}

// NewID returns a random id for an identity, a cluster or a run of a node.
func NewID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // It is documented never to fail.
	return hex.EncodeToString(id[:])
}

// IsID reports whether NewID could have returned text.
func IsID(text string) bool {
	id, err := hex.DecodeString(text)
	return err == nil && len(id) == 8
}

// ReadIdentity returns the folder's identity, or the zero Identity if the folder
// was never used. Call Migrate before the identity is written or its store opened.
func (d *Dir) ReadIdentity() (Identity, error) {
	data, err := os.ReadFile(filepath.Join(d.Path, IdentityFile))
	switch {
	case errors.Is(err, fs.ErrNotExist) && len(d.storeIDs()) == 0:
		return Identity{}, nil
	case errors.Is(err, fs.ErrNotExist):
		return Identity{}, d.Unusable(fmt.Errorf("%s is missing", IdentityFile))
	case err != nil:
		return Identity{}, err
	}
	var id Identity
	err = json.Unmarshal(data, &id)
	if id.Format > Format {
		return Identity{}, d.Unusable(fmt.Errorf("it has format %d, this node knows %d: %w", id.Format, Format, fsm.ErrNewerFormat))
	}
	if err != nil || id.Format < 1 || !IsID(id.ID) || id.Cluster != "" && !IsID(id.Cluster) {
		return Identity{}, d.Unusable(fmt.Errorf("%s cannot be read", IdentityFile))
	}
	return id, nil
}

// WriteIdentity replaces the folder's identity, and marks the folder as having
// the current format.
func (d *Dir) WriteIdentity(id Identity) error {
	id.Format = Format
	return WriteFile(filepath.Join(d.Path, IdentityFile), func(w io.Writer) error { return json.NewEncoder(w).Encode(id) })
}

// CheckLogExists fails if a member of a cluster has lost its log. Only a node
// that is in no cluster has promised nothing, and so may start with an empty one.
func (d *Dir) CheckLogExists(id Identity) error {
	info, err := os.Stat(filepath.Join(d.StorePath(id.ID), LogFile))
	missing := errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0
	if missing && id.Cluster != "" {
		return fmt.Errorf("%s is missing or empty", LogFile)
	}
	return nil
}
