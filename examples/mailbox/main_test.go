package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/soetest"
)

func TestTheStepsArriveInOrderAroundARetry(t *testing.T) {
	const want = `3 messages wait on disk
order-17: placed, attempt 1
order-17: paid, attempt 1
order-17: paid, attempt 2
order-17: shipped, attempt 1
`
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var out strings.Builder
	if err := run(ctx, soetest.NewNode(t).AddApp("demo", "demo"), &out); err != nil || out.String() != want {
		t.Errorf("got %q, %v", out.String(), err)
	}
}
