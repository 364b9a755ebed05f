package console

// routes is the JSON API. openapi.json and web/types.d.ts are made from this
// table and its types: go test ./console -run Described -update
func routes() []route {
	return []route{
		endpoint("POST /sign-in", "Trade a key for a cookie", (*Console).signIn).public(),
		endpoint("POST /sign-out", "Clear the cookie", (*Console).signOut).public(),
		endpoint("GET /me", "Tell what the key or cookie may do", (*Console).getMe).local(),

		endpoint("GET /health", "Judge the cluster's health, with or without a leader", (*Console).getHealth).local(),
		endpoint("GET /traffic", "Give the current rates and the busiest apps", (*Console).getTraffic).local(),
		endpoint("GET /history", "Give calls, errors and latency over time", (*Console).getHistory).local(),
		endpoint("GET /graph", "Tell who calls whom", (*Console).getGraph),

		endpoint("GET /apps", "List apps", (*Console).listApps),
		endpoint("POST /apps", "Create an app, and give its key this once", (*Console).createApp),
		endpoint("GET /apps/{name}", "Describe an app", (*Console).getApp),
		endpoint("PATCH /apps/{name}", "Change what an app may call", (*Console).updateApp),
		endpoint("POST /apps/{name}/rotate-key", "Give an app a new key", (*Console).rotateKey),
		endpoint("DELETE /apps/{name}", "Remove an app and end its sessions", (*Console).removeApp),

		endpoint("GET /dispatchers", "List the dispatchers, and the apps that each feeds", (*Console).listDispatchers),

		endpoint("GET /sessions", "List sessions, or those that a ban would cut", (*Console).listSessions),
		endpoint("DELETE /sessions/{id}", "Kick a session", (*Console).kick),

		endpoint("GET /mailboxes", "List mailboxes, fullest first", (*Console).listMailboxes),
		endpoint("GET /mailboxes/{name}", "Describe an app's mailbox, and peek at its messages", (*Console).getMailbox),
		endpoint("POST /mailboxes/{name}/retry", "Deliver parked messages again", (*Console).retryMessages),
		endpoint("POST /mailboxes/{name}/purge", "Delete messages", (*Console).purgeMessages),

		endpoint("GET /bans", "List the blacklist", (*Console).listBans),
		endpoint("POST /bans", "Ban an app or addresses, and cut their sessions", (*Console).addBan),
		endpoint("DELETE /bans", "Lift a ban", (*Console).removeBan),

		endpoint("GET /cluster", "Describe the nodes as this one sees them", (*Console).getCluster).local(),
		endpoint("POST /cluster/transfer", "Hand leadership over", (*Console).transfer),

		endpoint("POST /call", "Call a service as the app console", (*Console).call),
		endpoint("GET /audit", "List the last 1000 admin changes, newest first", (*Console).listAudit),
		endpoint("GET /events", "List the last 1000 session events that this node heard, newest first", (*Console).listEvents).local(),
	}
}
