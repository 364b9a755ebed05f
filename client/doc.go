// Package client connects a Go program to an SOE cluster, to call other apps
// by name, to provide services of its own, or both.
//
//	c, err := client.Dial(ctx, client.Config{Seeds: seeds, App: "shop", Key: key})
//	if err != nil {
//		return err
//	}
//	defer c.Shutdown(ctx)
//	receipt, err := client.Invoke[Receipt](ctx, c, "billing", "charge", charge)
//
// A client follows the cluster's leader by itself. A call in flight when the
// leader fails is completed by the next one, and runs at most once unless its
// service is [Idempotent].
package client
