package adminapi

// A CallQuery asks for a part of the leader's call log.
type CallQuery struct {
	CallFilter
	// Limit is how many of the newest calls to list. With Follow it counts only in the first
	// request, and 0 then means none.
	Limit int `json:"limit,omitempty"`
	// Follow asks for a cursor. The same query with that cursor gives the calls since.
	Follow bool `json:"follow,omitempty"`
	Continuation
}

// Calls answers a CallQuery.
type Calls struct {
	CallPage
	Continuation
}
