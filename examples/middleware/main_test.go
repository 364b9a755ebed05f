package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/soe-router/soe/soetest"
)

func TestAllThreeHandlersLogOneTraceID(t *testing.T) {
	var out strings.Builder
	if err := run(soetest.NewNode(t).AddApp("cafe", "cafe"), &out); err != nil {
		t.Fatal(err)
	}
	ids := regexp.MustCompile(`trace=\w+`).FindAllString(out.String(), -1)
	if len(ids) != 3 || len(slices.Compact(ids)) != 1 || !strings.HasSuffix(out.String(), "total: 7\n") {
		t.Errorf("it printed:\n%s", out.String())
	}
}
