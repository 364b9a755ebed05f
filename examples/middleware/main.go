// Middleware carries a trace id along a chain of calls, and logs each handler
// with it. Run it with the variables that "soe dev" prints.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
)

func main() {
	err := run(client.Config{
		Seeds: strings.Split(os.Getenv("SOE_SEEDS"), ","),
		App:   os.Getenv("SOE_APP"),
		Key:   os.Getenv("SOE_KEY"),
	}, os.Stdout)
	if err != nil {
		log.Fatal(err)
	}
}

const traceHeader = "trace"

// trace gives a call the id of the request that it is made for, or a new one.
func trace(next client.Invoker) client.Invoker {
	return func(ctx context.Context, call *client.Call) ([]byte, error) {
		if req := client.RequestFrom(ctx); req != nil {
			call.SetHeader(traceHeader, req.Header(traceHeader))
		} else {
			call.SetHeader(traceHeader, rand.Text())
		}
		return next(ctx, call)
	}
}

// logged logs each request with its trace id once the handler has returned.
func logged(logger *slog.Logger) client.Middleware {
	return func(next client.Handler) client.Handler {
		return func(ctx context.Context, req *client.Request) ([]byte, error) {
			began := time.Now()
			answer, err := next(ctx, req)
			logger.Info("served", "service", req.Service, "caller", req.App,
				"trace", req.Header(traceHeader), "took", time.Since(began), "error", err)
			return answer, err
		}
	}
}

// run provides the services "price" and "total", and calls "total", whose
// handler calls "price".
func run(cfg client.Config, out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	cfg.Middleware = []client.CallMiddleware{trace}
	caller, err := client.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer caller.Close()

	mux := client.NewMux()
	mux.Use(logged(slog.New(slog.NewTextHandler(out, nil))))
	mux.Handle("price", client.Func(func(_ context.Context, item string) (int, error) {
		return map[string]int{"tea": 3, "cake": 4}[item], nil
	}))
	mux.Handle("total", client.Func(func(ctx context.Context, items []string) (total int, _ error) {
		for _, item := range items {
			price, err := client.Invoke[int](ctx, caller, cfg.App, "price", item)
			if err != nil {
				return 0, err
			}
			total += price
		}
		return total, nil
	}))
	cfg.Services = mux
	provider, err := client.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer provider.Close()

	total, err := client.Invoke[int](ctx, caller, cfg.App, "total", []string{"tea", "cake"})
	if err != nil {
		return err
	}
	if err := provider.Shutdown(ctx); err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, "total:", total)
	return err
}
