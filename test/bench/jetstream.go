package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/soe-router/soe/internal/wait"
)

const streamReplicas = 3

// jetStreamSystem is one stream on files, with three replicas in three
// processes. Publishers connect to the stream's leader, as SOE's do to theirs,
// and send no message id, which spares the stream its check for duplicates.
type jetStreamSystem struct{}

func (jetStreamSystem) start(ctx context.Context, t *trial) (serverInfo, error) {
	routes, err := freeAddresses(streamReplicas)
	if err != nil {
		return serverInfo{}, err
	}
	urls := map[string]string{}
	for i := range routes {
		name := "n" + strconv.Itoa(i+1)
		_, ready, err := t.startChild(ctx, roleServer, serverInfo{Node: &streamNode{name, filepath.Join(t.dir, name), routes[i], routes}})
		if err != nil {
			return serverInfo{}, err
		}
		urls[name] = ready.Server.Callers
	}
	c, err := dialJetStream(urls["n1"])
	if err != nil {
		return serverInfo{}, err
	}
	defer c.conn.Close()
	config := jetstream.StreamConfig{Name: service, Subjects: []string{service}, Storage: jetstream.FileStorage, Replicas: streamReplicas}
	began := time.Now()
	for {
		attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
		stream, err := c.js.CreateOrUpdateStream(attempt, config)
		cancel()
		if err == nil && urls[stream.CachedInfo().Cluster.Leader] != "" {
			return serverInfo{Callers: urls[stream.CachedInfo().Cluster.Leader]}, nil
		}
		if time.Since(began) > callTimeout || !wait.Sleep(ctx, 100*time.Millisecond) {
			return serverInfo{}, errors.Join(errors.New("the stream got no leader"), err)
		}
	}
}

// A streamNode is the configuration of one server in a JetStream cluster.
type streamNode struct {
	Name, Dir, Route string
	Routes           []string
}

func (n *streamNode) serve(syncAlways bool) (serverInfo, error) {
	route, err := net.ResolveTCPAddr("tcp", n.Route)
	if err != nil {
		return serverInfo{}, err
	}
	s, err := server.NewServer(&server.Options{
		ServerName: n.Name, Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true,
		JetStream: true, StoreDir: n.Dir, SyncAlways: syncAlways,
		Cluster: server.ClusterOpts{Name: "bench", Host: "127.0.0.1", Port: route.Port},
		Routes:  server.RoutesFromStr("nats://" + strings.Join(n.Routes, ",nats://")),
	})
	if err != nil {
		return serverInfo{}, err
	}
	s.Start()
	if !s.ReadyForConnections(callTimeout) {
		return serverInfo{}, fmt.Errorf("the NATS server %s did not start", n.Name)
	}
	return serverInfo{Callers: s.ClientURL()}, nil
}

func (jetStreamSystem) provide(job, time.Duration) (func() error, error) {
	return nil, errors.New("no shape consumes a stream")
}

func (jetStreamSystem) dial(j job) (caller, error) { return dialJetStream(j.Server.Callers) }

type jetStreamCaller struct {
	natsCaller
	js jetstream.JetStream
}

func dialJetStream(url string) (jetStreamCaller, error) {
	nc, err := nats.Connect(url, nats.Timeout(callTimeout))
	if err != nil {
		return jetStreamCaller{}, err
	}
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(callTimeout))
	return jetStreamCaller{natsCaller{nc}, js}, err
}

func (c jetStreamCaller) post(payload []byte) error {
	_, err := c.js.Publish(context.Background(), service, payload)
	return err
}
