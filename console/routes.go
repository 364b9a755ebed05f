package console

// routes is the whole JSON API, and a new route is a new line here. The handlers
// are in the files api_*.go, and newRoute says how their types are used.
//
// openapi.json and web/types.d.ts are generated from this table:
//
//	go test ./console -run Described -update
func routes() []route {
	return []route{
		newRoute("POST /sign-in", "Trade a key for a cookie", (*Console).signIn).public(),
		newRoute("POST /sign-out", "Clear the cookie", (*Console).signOut).public(),
		newRoute("GET /me", "Tell what the key or cookie may do", (*Console).getMe).leaderless(),

		newRoute("GET /health", "Judge the cluster's health, with or without a leader", (*Console).getHealth).leaderless(),
		newRoute("GET /traffic", "Give the current rates and the busiest apps", (*Console).getTraffic).leaderless(),
		newRoute("GET /history", "Give calls, errors and latency over time", (*Console).getHistory).leaderless(),
		newRoute("GET /graph", "Tell who calls whom", (*Console).getGraph),

		newRoute("GET /apps", "List apps", (*Console).listApps),
		newRoute("POST /apps", "Create an app, and give its key this once", (*Console).createApp),
		newRoute("GET /apps/{name}", "Describe an app", (*Console).getApp),
		newRoute("PATCH /apps/{name}", "Change what an app may call, or how the calls to it are split", (*Console).updateApp),
		newRoute("POST /apps/{name}/rotate-key", "Give an app a new key", (*Console).rotateKey),
		newRoute("DELETE /apps/{name}", "Remove an app, end its sessions and delete the messages in its mailbox", (*Console).removeApp),

		newRoute("GET /dispatchers", "List the dispatchers, and the apps that each feeds", (*Console).listDispatchers),

		newRoute("GET /endpoints", "List endpoints", (*Console).listEndpoints),
		newRoute("POST /endpoints/kick", "End all sessions of an endpoint", (*Console).kickEndpoint),

		newRoute("GET /sessions", "List sessions, or those that a ban would cut", (*Console).listSessions),
		newRoute("DELETE /sessions/{id}", "Kick a session", (*Console).kick),

		newRoute("GET /mailboxes", "List mailboxes, fullest first", (*Console).listMailboxes),
		newRoute("GET /mailboxes/{name}", "Describe an app's mailbox or an endpoint's queue, and peek at its messages", (*Console).getMailbox),
		newRoute("PATCH /mailboxes/{name}", "Change the settings of a mailbox, of an endpoint's queue, or with *@APP of each", (*Console).updateMailbox),
		newRoute("GET /mailboxes/{name}/endpoints", "List the endpoints of an app that have messages or limits of their own", (*Console).listEndpointQueues),
		newRoute("GET /mailboxes/{name}/messages/{id}", "Give one message, with its headers and its payload", (*Console).getMessage),
		newRoute("POST /mailboxes/{name}/retry", "Deliver parked messages again", (*Console).retryMessages),
		newRoute("POST /mailboxes/{name}/purge", "Delete messages", (*Console).purgeMessages),

		newRoute("GET /bans", "List the blacklist", (*Console).listBans),
		newRoute("GET /bans/preview", "Give a target's ban with its version, and the other bans that affect its clients", (*Console).previewBan),
		newRoute("POST /bans", "Ban an app, an endpoint or IP addresses, and cut their sessions", (*Console).addBan),
		newRoute("DELETE /bans", "Lift a ban", (*Console).removeBan),

		newRoute("GET /cluster", "Describe the nodes as this one sees them", (*Console).getCluster).leaderless(),
		newRoute("POST /cluster/transfer", "Hand leadership over", (*Console).transfer),

		newRoute("GET /calls", "List recent calls, newest first", (*Console).listCalls),
		newRoute("POST /call", "Call a service as the app console", (*Console).makeCall),
		newRoute("GET /audit", "List the admin changes that are kept, up to 1000, newest first", (*Console).listAudit),
		newRoute("GET /events", "List the session events that this node has kept, up to 1000, newest first", (*Console).listEvents).leaderless(),
	}
}
