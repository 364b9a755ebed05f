package server_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/server"
)

// This program embeds a cluster of one node, registers an app, and calls one of
// its services through the in-process dialer.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "soe-example")
	check(err)
	defer os.RemoveAll(dir)

	adminKey := rand.Text()
	node, err := server.Start(server.Config{Name: "embedded", DataDir: dir, AdminKey: adminKey, Logger: slog.New(slog.DiscardHandler)})
	check(err)
	defer func() { check(node.Shutdown(ctx)) }()
	check(node.WaitReady(ctx))

	// A client needs a seed, although node.Dial leads to the node from any address.
	seeds := []string{node.ClientAddress()}

	// Register the app greeter, and allow it to call itself.
	operator, err := admin.Dial(ctx, admin.Config{Seeds: seeds, Dialer: node.Dial, Key: adminKey})
	check(err)
	defer operator.Close()
	_, key, err := operator.AddApp(ctx, "greeter", "greeter")
	check(err)

	services := client.NewMux()
	services.Handle("hello", func(_ context.Context, req *client.Request) ([]byte, error) {
		return fmt.Appendf(nil, "Hello, %s!", req.Payload), nil
	})
	greeter, err := client.Dial(ctx, client.Config{Seeds: seeds, Dialer: node.Dial, App: "greeter", Key: key, Services: services})
	check(err)
	defer greeter.Close()

	answer, err := greeter.Call(ctx, "greeter", "hello", []byte("world"))
	check(err)
	fmt.Println(string(answer))
	// Output: Hello, world!
}
