// Hello is a provider and a consumer. With the variables that "soe dev" prints,
// run these in two terminals:
//
//	go run ./examples/hello serve
//	go run ./examples/hello greet Ada
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/soe-router/soe/client"
)

func main() {
	cfg := client.Config{
		Seeds: strings.Split(os.Getenv("SOE_SEEDS"), ","),
		App:   os.Getenv("SOE_APP"),
		Key:   os.Getenv("SOE_KEY"),
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "serve":
		err = serve(ctx, cfg)
	case len(args) == 2 && args[0] == "greet":
		err = greet(ctx, cfg, args[1], os.Stdout)
	default:
		err = errors.New("usage: hello serve | hello greet NAME")
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

type person struct {
	Name string `json:"name"`
}

type greeting struct {
	Text string `json:"text"`
}

// serve provides the service "greet" until ctx ends.
func serve(ctx context.Context, cfg client.Config) error {
	cfg.Services = client.NewMux()
	cfg.Services.Handle("greet", client.Func(func(ctx context.Context, p person) (greeting, error) {
		if p.Name == "" {
			return greeting{}, client.Errorf(client.ErrBadRequest, "the name is empty")
		}
		return greeting{fmt.Sprintf("Hello, %s of %s!", p.Name, client.RequestFrom(ctx).App)}, nil
	}), client.Idempotent())
	cfg.OnState = func(s client.Status) { log.Println(s.State) }

	c, err := client.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	<-ctx.Done()
	shutdownCtx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return c.Shutdown(shutdownCtx)
}

// greet calls the service, and waits for a provider if there is none yet. One
// app is both consumer and provider here, so that one key is enough.
func greet(ctx context.Context, cfg client.Config, name string, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	c, err := client.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	answer, err := client.Invoke[greeting](ctx, c, cfg.App, "greet", person{name}, client.Wait())
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, answer.Text)
	return err
}
