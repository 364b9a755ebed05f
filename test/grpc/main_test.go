//go:build linux

// Package grpc_test runs real gRPC clients and servers through a cluster of real processes.
// It is a module of its own, so that SOE does not depend on gRPC. "make grpc" runs it.
package grpc_test

import (
	"log"
	"net"
	"os"
	"regexp"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

func TestMain(m *testing.M) {
	// soe is to be built from its own module, with the libraries that it is released with.
	if err := os.Chdir("../.."); err != nil {
		log.Fatal(err)
	}
	os.Exit(rig.Main(m.Run))
}

// A site is a cluster in which the app "user" may call the app "shop".
type site struct {
	*rig.Cluster
	t          *testing.T
	shop, user client.Config
}

func newSite(t *testing.T, nodes int) *site {
	t.Parallel()
	c := rig.Start(t, nodes)
	return &site{c, t, c.AddApp("shop"), c.AddApp("user", "shop")}
}

func (s *site) listen() net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(s.t, err)
	s.t.Cleanup(func() { _ = l.Close() })
	return l
}

// serveGRPC starts a gRPC server on loopback, and returns its address.
func (s *site) serveGRPC(name string) string {
	l, server := s.listen(), newServer(name)
	go func() { _ = server.Serve(l) }()
	s.t.Cleanup(server.Stop)
	return l.Addr().String()
}

// provide starts "soe provide --upstream" for the server at an address.
func (s *site) provide(address string) *rig.Process {
	p := s.Command("provide", "api", "--upstream", "http://"+address, "--app", "shop", "--key", s.shop.Key)
	p.WaitFor("Providing")
	return p
}

// forward starts "soe forward --http", and returns its address.
func (s *site) forward() string {
	p := s.Command("forward", "shop", "api", "--listen", "0", "--http", "--app", "user", "--key", s.user.Key)
	p.WaitFor(" to shop/api.")
	return regexp.MustCompile(`Forwarding (\S+) to`).FindStringSubmatch(p.Stderr.String())[1]
}

// dial returns a gRPC connection that repeats no failed request.
func (s *site) dial(address string) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry(), grpc.WithNoProxy())
	rig.Must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}
