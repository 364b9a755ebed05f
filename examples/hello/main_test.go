package main

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

func TestTheConsumerIsGreetedByTheProvider(t *testing.T) {
	cfg := soetest.NewNode(t).AddApp("hello", "hello")
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- serve(ctx, cfg) }()

	var out strings.Builder
	if err := greet(ctx, cfg, "Ada", &out); err != nil || out.String() != "Hello, Ada of hello!\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
	if err := greet(ctx, cfg, "", &out); !errors.Is(err, client.ErrBadRequest) {
		t.Errorf("an empty name gave %v", err)
	}
	stop()
	if err := <-served; err != nil {
		t.Error(err)
	}
}
