// Gopeer is the Go end of GoPeerTest. It serves until its standard input ends.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"reflect"
	"time"

	"github.com/soe-router/soe/client"
)

// An order has no JSON tags, so its names are capitalized on the wire.
type order struct {
	ID     int64
	Placed time.Time
	Delay  time.Duration
	Photo  []byte
	Tags   []string
	Counts map[string]int
	Note   *string
}

var sample = order{
	ID:     1<<62 + 1,
	Placed: time.Date(2026, 3, 2, 14, 7, 31, 123456789, time.UTC),
	Delay:  1500 * time.Millisecond,
	Photo:  []byte{0, 0xff, 0xfe},
	Tags:   []string{"<é>", "🔑"},
	Counts: map[string]int{"a": 1},
}

func main() {
	ctx := context.Background()
	var c *client.Client
	mux := client.NewMux()
	mux.Handle("sample", client.Func(func(context.Context, struct{}) (order, error) { return sample, nil }))
	mux.Handle("zero", client.Func(func(context.Context, struct{}) (order, error) { return order{}, nil }))
	mux.Handle("isSample", client.Func(func(_ context.Context, o order) (bool, error) { return reflect.DeepEqual(o, sample), nil }))
	mux.Handle("add", client.Func(func(_ context.Context, in struct{ A, B int }) (int, error) { return in.A + in.B, nil }))
	mux.Handle("refuse", client.Func(func(context.Context, struct{}) (struct{}, error) {
		return struct{}{}, client.Errorf("no_funds", "the account is empty")
	}))
	mux.Handle("callBack", client.Func(func(ctx context.Context, app string) (string, error) {
		echoed, err := client.Invoke[order](ctx, c, app, "echo", sample)
		if err != nil {
			return "", err
		}
		if _, err := client.Invoke[struct{}](ctx, c, app, "ping", nil); err != nil {
			return "", err
		}
		_, refusal := client.Invoke[order](ctx, c, app, "refuse", struct{}{})
		return fmt.Sprint(reflect.DeepEqual(echoed, sample), " ", refusal), nil
	}))
	c, err := client.Dial(ctx, client.Config{Seeds: []string{os.Args[1]}, App: os.Args[2], Key: os.Getenv("SOE_KEY"), Services: mux})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		log.Print(err)
	}
}
