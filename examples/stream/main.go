// Stream uploads its standard input on a stream, and prints the checksum that the
// provider has computed. The upload may have any size, and outlives the leader. With
// the variables that "soe dev" prints, run these in two terminals:
//
//	go run ./examples/stream serve
//	head -c 5G /dev/zero | go run ./examples/stream upload
package main

import (
	"context"
	"crypto/sha256"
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
	var err error
	switch strings.Join(os.Args[1:], " ") {
	case "serve":
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = serve(ctx, cfg)
		stop()
	case "upload":
		err = upload(context.Background(), cfg, os.Stdin, os.Stdout)
	default:
		err = errors.New("usage: stream serve | stream upload")
	}
	if err != nil {
		log.Fatal(err)
	}
}

// serve provides the service "checksum" until ctx ends.
func serve(ctx context.Context, cfg client.Config) error {
	cfg.Services = client.NewMux()
	cfg.Services.HandleStream("checksum", func(_ context.Context, s *client.Stream) error {
		hash := sha256.New()
		size, err := io.Copy(hash, s)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(s, "%x  %d bytes from %s\n", hash.Sum(nil), size, s.Request().App)
		return err
	})
	c, err := client.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	<-ctx.Done()
	shutdownCtx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return c.Shutdown(shutdownCtx)
}

// upload sends all of in, and copies the answer to out.
func upload(ctx context.Context, cfg client.Config, in io.Reader, out io.Writer) error {
	// This bounds the login and the opening, and not the upload.
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	c, err := client.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	s, err := c.OpenStream(ctx, cfg.App, "checksum", client.Wait())
	if err != nil {
		return err
	}
	defer s.Close()
	if _, err := io.Copy(s, in); err != nil {
		_ = s.CloseWithError(err) // after a plain Close, the provider would take a part for the whole
		return err
	}
	if err := s.CloseWrite(); err != nil {
		return err
	}
	_, err = io.Copy(out, s)
	return err
}
