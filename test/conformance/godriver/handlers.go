package main

import (
	"context"
	"maps"
	"slices"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/conformance/protocol"
)

// A stream is one end of a stream, with a channel that close_stream closes.
type stream struct {
	*client.Stream
	closed chan struct{}
}

// addStream returns the number by which commands name s.
func (d *driver) addStream(s *client.Stream) int {
	number := int(d.lastNumber.Add(1))
	d.streams.Store(number, &stream{s, make(chan struct{})})
	return number
}

// connect logs in with handlers that report to the runner.
func (d *driver) connect(ctx context.Context, cmd *protocol.Command) error {
	cfg := client.Config{
		Seeds: cmd.Seeds, App: cmd.App, Key: cmd.Key, Services: client.NewMux(), Window: cmd.Window,
		Heartbeat: millis(cmd.HeartbeatMS), Grace: millis(cmd.GraceMS), Labels: cmd.Labels, Standby: cmd.Standby, Several: cmd.Several,
	}
	for _, name := range cmd.Services {
		var option client.ServiceOption
		if slices.Contains(cmd.Idempotent, name) {
			option = client.Idempotent()
		}
		cfg.Services.Handle(name, func(ctx context.Context, req *client.Request) ([]byte, error) {
			answer, err := d.ask(ctx, describeRequest(cmd.Client, req))
			return []byte(answer), err
		}, option)
	}
	for _, name := range cmd.Streams {
		cfg.Services.HandleStream(name, func(_ context.Context, s *client.Stream) error {
			number := d.addStream(s)
			d.write(protocol.Message{Event: "stream", Client: cmd.Client, Stream: number, Service: name, Caller: s.Request().Caller()})
			<-d.streams.get(number).closed
			return nil
		})
	}
	if cmd.Renew {
		cfg.RenewKey = func(ctx context.Context) (string, error) {
			return d.ask(ctx, protocol.Message{Event: "renew", Client: cmd.Client})
		}
	}
	c, err := client.Dial(ctx, cfg)
	if err == nil {
		d.clients.Store(cmd.Client, c)
	}
	return err
}

func describeRequest(clientName string, req *client.Request) protocol.Message {
	event := protocol.Message{
		Event: "request", Client: clientName, Service: req.Service, Payload: string(req.Payload),
		Caller: req.Caller(), Key: req.OrderKey(), Headers: maps.Collect(req.Headers()), CallID: req.CallID(),
	}
	if req.Delivery != nil {
		event.Attempt = req.Delivery.Attempt
	}
	return event
}

// ask reports an event under a new number, and waits for the runner's answer.
func (d *driver) ask(ctx context.Context, event protocol.Message) (string, error) {
	event.Request = int(d.lastNumber.Add(1))
	answers := make(chan *protocol.Command, 1)
	d.handlers.Store(event.Request, answers)
	defer d.handlers.Delete(event.Request)
	d.write(event)
	select {
	case answer := <-answers:
		return answer.Payload, errorOf(answer)
	case <-ctx.Done():
		d.write(protocol.Message{Event: "canceled", Client: event.Client, Request: event.Request})
		return "", client.ErrCanceled
	}
}
