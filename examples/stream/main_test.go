package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/soe-router/soe/soetest"
)

func TestAnUploadOverThePayloadLimitGetsItsChecksum(t *testing.T) {
	cfg := soetest.NewNode(t).AddApp("files", "files")
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- serve(ctx, cfg) }()

	var out strings.Builder
	text := strings.Repeat("0123456789", 500_000)
	want := fmt.Sprintf("%x  5000000 bytes from files\n", sha256.Sum256([]byte(text)))
	if err := upload(ctx, cfg, strings.NewReader(text), &out); err != nil || out.String() != want {
		t.Errorf("got %q, %v", out.String(), err)
	}
	stop()
	if err := <-served; err != nil {
		t.Error(err)
	}
}
