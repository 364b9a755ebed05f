//go:build linux

package grpc_test

import (
	"context"
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

type message = wrapperspb.StringValue

// longTrailer is larger than the trailers that net/http takes in HTTP/1.1.
var longTrailer = strings.Repeat("t", 6000)

// newServer returns a gRPC server with these methods of the service "test":
//
//   - Who answers with the server's name and the Soe-Caller that it got.
//   - Refuse fails before it has sent a header.
//   - Chat echoes each message, and ends with a status and a trailer at the message "quit".
func newServer(name string) *grpc.Server {
	methods := map[string]grpc.StreamHandler{
		"Who": func(_ any, s grpc.ServerStream) error {
			if err := s.RecvMsg(new(message)); err != nil {
				return err
			}
			return s.SendMsg(wrapperspb.String(name + " " + strings.Join(metadata.ValueFromIncomingContext(s.Context(), "soe-caller"), ",")))
		},
		"Refuse": func(any, grpc.ServerStream) error { return status.Error(codes.NotFound, "no such thing: 100%") },
		"Chat":   chat,
	}
	service := &grpc.ServiceDesc{ServiceName: "test"}
	for method, handler := range methods {
		service.Streams = append(service.Streams, grpc.StreamDesc{StreamName: method, Handler: handler, ServerStreams: true, ClientStreams: true})
	}
	server := grpc.NewServer()
	server.RegisterService(service, nil)
	return server
}

func chat(_ any, s grpc.ServerStream) error {
	for {
		in := new(message)
		if err := s.RecvMsg(in); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if in.Value == "quit" {
			s.SetTrailer(metadata.Pairs("long", longTrailer))
			return status.Error(codes.Aborted, "as asked")
		}
		if err := s.SendMsg(in); err != nil {
			return err
		}
	}
}

func who(ctx context.Context, conn *grpc.ClientConn) (string, error) {
	out := new(message)
	err := conn.Invoke(ctx, "/test/Who", new(message), out)
	return out.Value, err
}

func openChat(ctx context.Context, conn *grpc.ClientConn) (grpc.ClientStream, error) {
	return conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/test/Chat")
}
