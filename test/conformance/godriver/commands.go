package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/conformance/protocol"
)

// run carries out one command.
func (d *driver) run(ctx context.Context, cmd *protocol.Command) (reply protocol.Message, err error) {
	if cmd.TimeoutMS > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, millis(cmd.TimeoutMS))
		defer cancel()
	}
	c, s := d.clients.get(cmd.Client), d.streams.get(cmd.Stream)
	switch cmd.Op {
	case "connect":
		err = d.connect(ctx, cmd)
	case "status":
		status := c.Status()
		reply.Closed = status.State == client.Closed
		if reply.Closed && status.Err != nil {
			reply.Code = describe(status.Err).Code
		}
	case "shutdown":
		err = c.Shutdown(ctx)
	case "close":
		err = c.Close()
	case "call":
		var answer []byte
		answer, err = c.Call(ctx, cmd.App, cmd.Service, []byte(cmd.Payload), optionsOf(cmd)...)
		reply.Payload = string(answer)
	case "cancel":
		if cancel := d.commands.get(cmd.Command); cancel != nil {
			cancel()
		}
	case "answer":
		select {
		case d.handlers.get(cmd.Request) <- cmd:
		default: // the handler has ended
		}
	case "send":
		err = send(ctx, c, cmd)
	case "post":
		err = c.Post(ctx, cmd.App, cmd.Service, []byte(cmd.Payload), optionsOf(cmd)...)
	case "open":
		var opened *client.Stream
		if opened, err = c.OpenStream(ctx, cmd.App, cmd.Service, optionsOf(cmd)...); err == nil {
			reply.Stream = d.addStream(opened)
		}
	case "read":
		return read(s)
	case "write":
		_, err = io.WriteString(s, cmd.Data)
	case "close_write":
		err = s.CloseWrite()
	case "close_stream":
		err = s.CloseWithError(errorOf(cmd))
		close(s.closed)
	case "endpoint_key":
		reply.Key, err = client.NewEndpointKey(cmd.Key, client.KeySpec{
			Address: cmd.App, Expires: time.Unix(cmd.Expires, 0), MayCall: cmd.MayCall, Several: cmd.Several, List: cmd.List,
		})
	case "presence":
		presence, err := c.Presence(ctx, cmd.App)
		return describePresence(presence), err
	case "list":
		return list(ctx, c, cmd)
	case "watch":
		err = d.watch(ctx, c, cmd)
	case "broadcast":
		return broadcast(ctx, c, cmd)
	default:
		err = fmt.Errorf("there is no command %q", cmd.Op)
	}
	return reply, err
}

func millis(n int) time.Duration { return time.Duration(n) * time.Millisecond }

// optionsOf returns the options of a command's target.
func optionsOf(cmd *protocol.Command) []client.CallOption {
	options := []client.CallOption{client.OrderKey(cmd.Key), client.Instance(cmd.Instance)}
	if cmd.Wait {
		options = append(options, client.Wait())
	}
	for name, value := range cmd.Headers {
		options = append(options, client.Header(name, value))
	}
	for label, value := range cmd.Select {
		options = append(options, client.Select(label, value))
	}
	return options
}

func send(ctx context.Context, c *client.Client, cmd *protocol.Command) error {
	for _, payload := range cmd.Payloads {
		if err := c.Send(ctx, cmd.App, cmd.Service, []byte(payload), optionsOf(cmd)...); err != nil {
			return err
		}
	}
	return c.Flush(ctx)
}

func read(s *stream) (protocol.Message, error) {
	buffer := make([]byte, 64<<10)
	n, err := s.Read(buffer)
	if errors.Is(err, io.EOF) {
		return protocol.Message{End: true}, nil
	}
	return protocol.Message{Data: string(buffer[:n])}, err
}

func describePresence(p client.Presence) protocol.Message {
	return protocol.Message{Name: p.Name, Online: p.Online, Revision: p.Revision}
}

func list(ctx context.Context, c *client.Client, cmd *protocol.Command) (protocol.Message, error) {
	page, err := c.ListEndpoints(ctx, cmd.App, client.EndpointQuery{After: cmd.After, Limit: cmd.Limit})
	reply := protocol.Message{Revision: page.Revision, After: page.After}
	for _, presence := range page.Endpoints {
		reply.Endpoints = append(reply.Endpoints, describePresence(presence))
	}
	return reply, err
}

func (d *driver) watch(ctx context.Context, c *client.Client, cmd *protocol.Command) error {
	for change, err := range c.WatchEndpoints(ctx, cmd.App, cmd.Revision) {
		if err != nil {
			return err
		}
		event := describePresence(change)
		event.Event, event.Client = "presence", cmd.Client
		d.write(event)
	}
	return nil
}

func broadcast(ctx context.Context, c *client.Client, cmd *protocol.Command) (reply protocol.Message, _ error) {
	for answer, err := range c.Broadcast(ctx, cmd.App, cmd.Service, []byte(cmd.Payload), optionsOf(cmd)...) {
		if err != nil && answer.Endpoint == "" {
			return reply, err
		}
		reply.Answers = append(reply.Answers, protocol.Message{Endpoint: answer.Endpoint, Payload: string(answer.Payload), Error: describe(err)})
	}
	return reply, nil
}
