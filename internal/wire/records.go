package wire

// This file is copied into the public package client/admin, comments included,
// because records of package adminapi embed its types.

// A Service is the name of a service with its id.
type Service struct {
	Name string `json:"name"`
	// ID stands for the service in frames, and is unique within its app.
	ID int16 `json:"id"`
}

// A Member is a node of the cluster as another node sees it.
type Member struct {
	Name string `json:"name"`
	// Role is "leader", "follower" or "candidate".
	Role string `json:"role"`
	// Voter says that it counts towards the quorum.
	Voter bool `json:"voter"`
	// Alive says that it is running and can be reached.
	Alive bool `json:"alive"`
	// Address is where clients reach it.
	Address string `json:"address"`
}
