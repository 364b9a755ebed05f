package main

import (
	"strings"
	"testing"

	"github.com/soe-router/soe/soetest"
)

func TestTheHandlerIsInTheCallersTrace(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), soetest.NewNode(t).AddApp("tracing", "tracing"), &out); err != nil {
		t.Fatal(err)
	}
	if words := strings.Fields(out.String()); len(words) != 4 || words[1] != words[3] || strings.Trim(words[1], "0") == "" {
		t.Errorf("got:\n%s", &out)
	}
}
