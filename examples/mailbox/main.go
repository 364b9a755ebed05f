// Mailbox posts to a service that is offline, and then brings it up. Run it
// with the variables that "soe dev" prints:
//
//	go run ./examples/mailbox
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
)

func main() {
	cfg := client.Config{
		Seeds: strings.Split(os.Getenv("SOE_SEEDS"), ","),
		App:   os.Getenv("SOE_APP"),
		Key:   os.Getenv("SOE_KEY"),
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err := run(ctx, cfg, os.Stdout)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}

// run posts three messages, and then starts a provider that handles them. One
// app does both, so that one key is enough.
func run(ctx context.Context, cfg client.Config, out io.Writer) error {
	shop, err := client.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer shop.Close()
	steps := []string{"placed", "paid", "shipped"}
	for _, step := range steps {
		if err := shop.Post(ctx, cfg.App, "track", []byte(step), client.OrderKey("order-17")); err != nil {
			return err
		}
	}
	backlog, err := shop.Backlog(ctx, cfg.App)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, backlog.Waiting, "messages wait on disk")

	handled := make(chan struct{}, len(steps))
	cfg.Services = client.NewMux()
	cfg.Services.Handle("track", func(_ context.Context, req *client.Request) ([]byte, error) {
		if req.Delivery == nil {
			return nil, errors.New("post to this service; do not call it")
		}
		fmt.Fprintf(out, "%s: %s, attempt %d\n", req.OrderKey(), req.Payload, req.Delivery.Attempt)
		if string(req.Payload) == "paid" && req.Delivery.Attempt == 1 {
			return nil, errors.New("the database is down") // "shipped" waits for the retry
		}
		select {
		case handled <- struct{}{}:
		default:
		}
		return nil, nil
	})
	tracker, err := client.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	for range steps {
		select {
		case <-handled:
		case <-ctx.Done():
		}
	}
	return tracker.Shutdown(ctx)
}
