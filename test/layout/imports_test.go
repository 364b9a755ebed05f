// Package layout holds the directions in which packages import each other.
package layout

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/soe-router/soe/"

// mayImport lists all that a package may import beyond the standard library,
// by prefix. docs/architecture.md gives the reasons.
var mayImport = map[string][]string{
	"internal/wire":     nil,
	"internal/mailbox":  {"go.etcd.io/bbolt"},
	"internal/fsm":      {module + "internal/mailbox"},
	"socket":            {"github.com/cloudwego/netpoll", "golang.org/x/sys"},
	"internal/cluster":  {module + "internal/fsm", module + "internal/mailbox", "github.com/hashicorp/", "go.etcd.io/bbolt", "golang.org/x/"},
	"internal/routing":  {module + "internal/wire", module + "internal/mailbox", module + "internal/fsm"},
	"internal/delivery": {module + "internal/wire", module + "internal/mailbox", module + "internal/routing"},
	"internal/router":   {module + "internal/wire", module + "internal/routing", module + "internal/mailbox", module + "internal/delivery", module + "socket", module + "internal/fsm", "golang.org/x/time"},
	"internal/calls":    {module + "internal/wire"},
	"internal/control":  {module + "internal/wire"},
	"client":            {module + "internal/wire", module + "internal/calls", module + "internal/control", "github.com/coder/websocket"},
	"internal/gateway":  {module + "internal/wire", module + "client", "github.com/coder/websocket"},
	"internal/console":  {module + "internal/wire", module + "internal/guard", module + "client"},
	"client/admin":      {module + "internal/wire", module + "internal/control", module + "client"},

	"internal/dispatch":        {module + "internal/dispatch/", module + "internal/wire", module + "internal/control", module + "client", module + "internal/fsm"},
	"internal/dispatch/source": {"github.com/twmb/franz-go", "github.com/redis/go-redis", "go.etcd.io/bbolt", "golang.org/x/text"},
	"internal/dispatch/script": {module + "internal/textfile", "go.starlark.net"},
}

func TestImportsPointOneWay(t *testing.T) {
	for pkg, allowed := range mayImport {
		out, err := exec.Command("go", "list", "-f", `{{join .Imports " "}}`, module+pkg).Output()
		if err != nil {
			t.Fatalf("listing %s: %v", pkg, err)
		}
		for _, path := range strings.Fields(string(out)) {
			first, _, _ := strings.Cut(path, "/")
			standard := !strings.Contains(first, ".")
			if !standard && !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(path, prefix) }) {
				t.Errorf("%s imports %s", pkg, path)
			}
		}
	}
}
