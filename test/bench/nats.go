package main

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// natsSystem is core NATS at its fastest: no authentication, logging or
// JetStream, requests over the shared inbox, and a queue group that answers
// from the subscription's own goroutine.
type natsSystem struct{}

func (natsSystem) start(ctx context.Context, t *trial) (serverInfo, error) {
	_, ready, err := t.startChild(ctx, roleServer, serverInfo{})
	return ready.Server, err
}

func serveNATS(files tlsFiles) (serverInfo, error) {
	config, err := files.server()
	if err != nil {
		return serverInfo{}, err
	}
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, TLSConfig: config})
	if err != nil {
		return serverInfo{}, err
	}
	s.Start()
	if !s.ReadyForConnections(callTimeout) {
		return serverInfo{}, errors.New("the NATS server did not start")
	}
	return serverInfo{Callers: s.ClientURL(), Providers: s.ClientURL()}, nil
}

func (natsSystem) provide(j job, delay time.Duration) (func() error, error) {
	nc, err := dialNATS(j, j.Server.Providers)
	if err != nil {
		return nil, err
	}
	// If an answer cannot be sent, the caller times out and fails the trial.
	echo := func(m *nats.Msg) { _ = m.Respond(m.Data) }
	if delay == 0 {
		_, err = nc.QueueSubscribe(service, providerApp, echo)
	} else {
		// The workers share one queue, so none idles while a request waits here.
		requests := make(chan *nats.Msg, j.Shape.InFlight)
		for range j.Shape.Window {
			go func() {
				for m := range requests {
					time.Sleep(delay)
					echo(m)
				}
			}()
		}
		_, err = nc.ChanQueueSubscribe(service, providerApp, requests)
	}
	return nc.Drain, errors.Join(err, nc.Flush())
}

func (natsSystem) dial(j job) (caller, error) {
	nc, err := dialNATS(j, j.Server.Callers)
	return natsCaller{nc}, err
}

func dialNATS(j job, url string) (*nats.Conn, error) {
	config, err := j.TLS.client()
	if err != nil {
		return nil, err
	}
	options := []nats.Option{nats.Timeout(callTimeout)}
	if config != nil {
		options = append(options, nats.Secure(config))
	}
	return nats.Connect(url, options...)
}

type natsCaller struct{ conn *nats.Conn }

func (c natsCaller) call(payload []byte) ([]byte, error) {
	m, err := c.conn.Request(service, payload, callTimeout)
	if err != nil {
		return nil, err
	}
	return m.Data, nil
}

func (c natsCaller) close() error {
	c.conn.Close()
	return nil
}
