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
	"internal/wire":             nil,
	"fsm/mailbox":               {"go.etcd.io/bbolt"},
	"fsm":                       {module + "fsm/mailbox"},
	"socket":                    {"github.com/cloudwego/netpoll", "golang.org/x/sys"},
	"cluster":                   {module + "fsm", module + "fsm/mailbox", "github.com/hashicorp/", "go.etcd.io/bbolt", "golang.org/x/"},
	"router/internal/scheduler": {module + "internal/wire", module + "fsm/mailbox", module + "fsm"},
	"router/internal/delivery":  {module + "internal/wire", module + "fsm/mailbox", module + "router/internal/scheduler"},
	"router":                    {module + "internal/wire", module + "router/internal/scheduler", module + "fsm/mailbox", module + "router/internal/delivery", module + "socket", module + "fsm", "golang.org/x/time"},
	"internal/calls":            {module + "internal/wire"},
	"internal/control":          {module + "internal/wire"},
	"client":                    {module + "internal/wire", module + "internal/calls", module + "internal/control", "github.com/coder/websocket"},
	"server/internal/gateway":   {module + "internal/wire", module + "client", "github.com/coder/websocket"},
	"console":                   {module + "internal/wire", module + "client"},
	"client/admin":              {module + "internal/wire", module + "internal/control", module + "client"},

	"cmd/soe/internal/dispatch":        {module + "cmd/soe/internal/dispatch/", module + "internal/wire", module + "internal/control", module + "client"},
	"cmd/soe/internal/dispatch/source": {"github.com/twmb/franz-go", "github.com/redis/go-redis", "go.etcd.io/bbolt", "golang.org/x/text"},
	"cmd/soe/internal/dispatch/script": {module + "internal/textfile", "go.starlark.net"},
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
			shared := strings.HasPrefix(path, module+"internal/")
			if !standard && !shared && !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(path, prefix) }) {
				t.Errorf("%s imports %s", pkg, path)
			}
		}
	}
}
