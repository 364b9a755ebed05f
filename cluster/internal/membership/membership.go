// Package membership says how a cluster's members appear in Raft's
// configuration, and answers questions about a list of them.
//
// A member's Raft id is "name/id", where id is that of its data folder. Its Raft
// address is "name/id@host:port", because Raft gives a dialer only the address,
// and every dial must name the member that it wants.
package membership

import (
	"slices"
	"strings"

	"github.com/hashicorp/raft"
)

// Max is the largest number of members in a cluster.
const Max = 32

// NewID returns the Raft id of the node with this name and data folder id.
func NewID(name, folderID string) raft.ServerID { return raft.ServerID(name + "/" + folderID) }

// SplitID is the inverse of NewID.
func SplitID(id raft.ServerID) (name, folderID string) {
	name, folderID, _ = strings.Cut(string(id), "/")
	return name, folderID
}

// Name returns the node's name in a Raft id.
func Name(id raft.ServerID) string {
	name, _ := SplitID(id)
	return name
}

// NewServer returns the entry of a voter whose peer port is at hostPort.
func NewServer(id raft.ServerID, hostPort string) raft.Server {
	return raft.Server{ID: id, Address: raft.ServerAddress(string(id) + "@" + hostPort)}
}

// ServerAt returns the member that a Raft address names.
func ServerAt(address raft.ServerAddress) raft.Server {
	id, _, _ := strings.Cut(string(address), "@")
	return raft.Server{ID: raft.ServerID(id), Address: address}
}

// HostPort returns the address of a member's peer port.
func HostPort(member raft.Server) string {
	_, address, _ := strings.Cut(string(member.Address), "@")
	return address
}

// Find returns the member with an id, or else the zero Server and false.
func Find(members []raft.Server, id raft.ServerID) (raft.Server, bool) {
	if i := slices.IndexFunc(members, func(m raft.Server) bool { return m.ID == id }); i >= 0 {
		return members[i], true
	}
	return raft.Server{}, false
}

// IsVoter reports whether id is a member with a vote.
func IsVoter(members []raft.Server, id raft.ServerID) bool {
	member, found := Find(members, id)
	return found && member.Suffrage == raft.Voter
}

// Voters returns the members that have a vote, in a new slice.
func Voters(members []raft.Server) []raft.Server {
	return slices.DeleteFunc(slices.Clone(members), func(m raft.Server) bool { return m.Suffrage != raft.Voter })
}

// Quorum returns the size of a majority of the voters.
func Quorum(voters int) int { return voters/2 + 1 }
