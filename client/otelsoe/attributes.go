package otelsoe

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/soe-router/soe/client"
)

// The attributes that start with "soe." are this package's own. The others are from
// OpenTelemetry's semantic conventions.
const (
	keyRPCSystem       = attribute.Key("rpc.system.name")
	keyMethod          = attribute.Key("rpc.method")
	keyMessagingSystem = attribute.Key("messaging.system")
	keyOperation       = attribute.Key("messaging.operation.type")
	keyDestination     = attribute.Key("messaging.destination.name")
	keyMessageID       = attribute.Key("messaging.message.id")
	keyErrorType       = attribute.Key("error.type")

	keyCallID    = attribute.Key("soe.call.id")
	keyCaller    = attribute.Key("soe.caller")
	keyEndpoint  = attribute.Key("soe.endpoint")
	keyStream    = attribute.Key("soe.stream")
	keyAttempt   = attribute.Key("soe.delivery.attempt")
	keyErrorCode = attribute.Key("soe.error.code")
	keyMaybeRan  = attribute.Key("soe.error.maybe_ran")
)

const systemName = "soe"

func rpcAttributes(method string, stream bool) []attribute.KeyValue {
	attrs := []attribute.KeyValue{keyRPCSystem.String(systemName), keyMethod.String(method)}
	if stream {
		attrs = append(attrs, keyStream.Bool(true))
	}
	return attrs
}

func messagingAttributes(operation, destination string) []attribute.KeyValue {
	return []attribute.KeyValue{keyMessagingSystem.String(systemName), keyOperation.String(operation), keyDestination.String(destination)}
}

func setCallID(span trace.Span, id string) {
	if id != "" {
		span.SetAttributes(keyCallID.String(id))
	}
}

// recordFailure marks the span as failed, with the error's code and text.
func recordFailure(span trace.Span, err error) {
	code := string(codeOf(err))
	span.SetAttributes(keyErrorType.String(code), keyErrorCode.String(code))
	// OTLP carries only UTF-8, and a handler's error may hold any bytes.
	span.SetStatus(codes.Error, strings.ToValidUTF8(err.Error(), "\uFFFD"))
}

// codeOf returns the code that a caller gets for err.
func codeOf(err error) client.Code {
	if e, ok := errors.AsType[*client.Error](err); ok {
		return cmp.Or(e.Code, client.ErrHandler)
	}
	if code, ok := errors.AsType[client.Code](err); ok {
		return cmp.Or(code, client.ErrHandler)
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return client.ErrDeadline
	case errors.Is(err, context.Canceled):
		return client.ErrCanceled
	}
	return client.ErrHandler
}
