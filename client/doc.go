// Package client connects a Go program to an SOE cluster, to call other apps
// by name, to provide services of its own, or both.
//
// # Calling
//
// [Dial] logs in as an app. One [Client] serves the whole program, over one connection.
//
//	c, err := client.Dial(ctx, client.Config{Seeds: seeds, App: "shop", Key: key})
//	if err != nil {
//		return err
//	}
//	defer c.Shutdown(ctx)
//	receipt, err := client.Invoke[Receipt](ctx, c, "billing", "charge", charge)
//
// There are four ways to reach an app:
//
//   - [Client.Call] sends bytes to one instance and waits for the answer. [Invoke]
//     does the same with values.
//   - [Client.Send] does not wait. [Client.Flush] later reports what failed.
//   - [Client.Post] stores a message in the app's mailbox, on disk, so the app
//     need not be online.
//   - [Client.Broadcast] calls every instance.
//
// # Providing
//
// A client that is dialed with a [Mux] is an instance of its app. The router
// spreads the calls over the instances, and each runs up to Config.Window
// handlers at once.
//
//	mux := client.NewMux()
//	mux.Handle("charge", client.Func(func(ctx context.Context, in Charge) (Receipt, error) {
//		return Receipt{}, client.Errorf("no_funds", "the account is empty")
//	}))
//	c, err := client.Dial(ctx, client.Config{Seeds: seeds, App: "billing", Key: key, Services: mux})
//
// [Client.Shutdown] lets the running handlers finish, so instances can be
// replaced one by one without failing a call.
//
// # Streams
//
// [Client.OpenStream] gives a [Stream], which is a net.Conn to one instance that outlives
// the cluster's leader. A provider takes streams with [Mux.HandleStream], or with
// [Mux.Listen] for a server that wants a net.Listener.
//
//	go http.Serve(mux.Listen("api"), handler)
//	transport := &http.Transport{DialContext: c.Dialer("shop", "api")}
//
// [InvokeStream], [StreamFunc] and [Messages] carry values in place of bytes.
// [Client.Transport] and [Mux.HandleHTTP] give each HTTP request a stream of its own, so
// that requests are balanced and not connections.
//
// [Client.CallReader] and [Mux.HandleReader] are for calls of any size. They use a stream
// only for a body or an answer that is too large for one frame.
//
// # Endpoints
//
// An endpoint is a client with a name of its own, such as one device or one user. Its
// address, "NAME@APP", stands wherever the name of an app does: in Config.App, and as the
// target of calls, posts and streams.
//
//	key, err := client.NewEndpointKey(tillKey, client.KeySpec{Address: "shop-0421@till", Expires: expiry})
//	till, err := client.Dial(ctx, client.Config{Seeds: seeds, App: "shop-0421@till", Key: key, Services: mux})
//	answer, err := office.Call(ctx, "shop-0421@till", "price", payload)
//
// A handler finds the verified name of a calling endpoint in Request.Endpoint.
// [Client.Presence], [Client.ListEndpoints] and [Client.WatchEndpoints] tell who is online.
//
// # Errors
//
// An error is an [*Error] with a [Code], which errors.Is matches. [MaybeRan]
// says whether the failed call may have run. If not, it is safe to make again.
//
// # Failover
//
// All calls go through the cluster's leader. The client's session is replicated,
// so it outlives both its connection and that leader. When the leader fails:
//
//  1. The client notices, because the connection closes or a heartbeat gets no
//     answer. Its calls wait, and its handlers keep running.
//  2. It dials its seeds and the nodes that it has learned of, until one leads
//     to the new leader. There it resumes its session.
//  3. It resends each call that has no answer. The new leader asks the providers
//     which of them has that call, and sends it there. A provider remembers its
//     calls, so it answers the copy without running it again.
//
// A program therefore sees only a pause, and needs no retry loop for this. A call
// runs at most once, unless its service is [Idempotent]. It fails with
// [ErrOutcomeUnknown] if the session of either end is lost while it is in flight,
// as when a client stays away for longer than Config.Grace. That client then logs
// in to a new session by itself. Config.OnState is told of each change.
package client
