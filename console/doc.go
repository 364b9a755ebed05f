// Package console is a node's web console and its JSON API, as an [http.Handler].
// Package server mounts one on every node's HTTP port. It serves:
//
//	/                     the pages, which are static files that use only the API
//	/api/v1/...           the JSON API
//	/api/v1/openapi.json  a description of every route and field
//	/debug/pprof/         Go's profiles, for the admin key
//
// A request to the API carries the admin key or the viewer key, as a bearer token
// or as the cookie that signing in sets. The viewer key can only read.
//
// The console has no special access to the node. It is an ordinary admin client
// (see package client/admin) that logs in through Config.Dialer. So it works the
// same on the leader and on a follower, and it carries on through a failover. That
// session also receives the leader's counters once a second, from which each
// console keeps its own hour of history in memory.
//
// # Adding to it
//
// To add a route:
//
//  1. Write a method of Console in the api_*.go file of its subject. It takes a
//     struct of inputs and returns a struct for the answer. Anything that it needs
//     from the leader is a method of admin.Client. api_sessions.go is a short model.
//  2. Add a line to the table in routes.go.
//  3. Run "go test ./console -run Described -update", which rewrites openapi.json
//     and the pages' types.
//
// A health alert is a function in alerts.go. A page is a file in web/pages, and a
// line in web/main.js.
package console
