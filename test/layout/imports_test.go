package layout

import (
	"slices"
	"strings"
	"testing"
)

// basics are the small packages that any other may import. They import only the
// standard library, excerpt and nonblocking.
var basics = []string{"internal/coalesce", "internal/deadline", "internal/dnscache", "internal/excerpt", "internal/fields", "internal/fileaccess", "internal/histogram", "internal/iprange", "internal/list", "internal/names", "internal/nonblocking", "internal/plural", "internal/wait"}

// mayImport lists every package but the basics, tests and examples, with all that
// it may import beyond the basics and the standard library. "./x" is the package
// internal/x of the same top-level folder, and "p/..." is p with all below it.
// docs/internals/architecture.md gives the reasons.
var mayImport = map[string]string{
	"internal/wire":              "",
	"internal/contentcoding":     "",
	"internal/httpheader":        "",
	"internal/httpstream":        "",
	"internal/httpproxy":         "client internal/httpheader internal/httpstream internal/wire",
	"internal/textfile":          "golang.org/x/text/...",
	"internal/adminapi":          "internal/wire",
	"internal/endpointkey":       "internal/wire",
	"internal/streams":           "internal/wire",
	"internal/calls":             "internal/streams internal/wire",
	"internal/session":           "internal/session/... internal/calls internal/streams internal/adminapi internal/endpointkey internal/wire",
	"internal/session/discovery": "internal/session/transport internal/wire",
	"internal/session/transport": "internal/wire github.com/coder/websocket",
	"internal/banedit":           "client client/admin",
	"internal/tempapp":           "client client/admin",
	"internal/verify":            "client client/admin internal/tempapp",

	"client":                 "internal/session internal/calls internal/endpointkey internal/httpstream internal/wire",
	"client/admin":           "client internal/session internal/adminapi internal/wire",
	"client/otelsoe":         "client go.opentelemetry.io/otel/...",
	"client/otelsoe/example": "client client/otelsoe go.opentelemetry.io/otel/...",
	"socket":                 "github.com/cloudwego/netpoll golang.org/x/sys/unix",

	"fsm":         "fsm/mailbox github.com/google/btree",
	"fsm/mailbox": "github.com/google/btree",

	"cluster":                     "cluster/internal/... fsm github.com/hashicorp/raft github.com/hashicorp/go-hclog",
	"cluster/internal/backup":     "./datadir ./mailstore ./storage fsm/... github.com/hashicorp/raft",
	"cluster/internal/datadir":    "./logstore fsm golang.org/x/sys/windows",
	"cluster/internal/gossip":     "./handshake ./membership github.com/hashicorp/memberlist github.com/hashicorp/raft",
	"cluster/internal/handshake":  "",
	"cluster/internal/logstore":   "github.com/hashicorp/raft github.com/hashicorp/raft-boltdb/v2 go.etcd.io/bbolt/...",
	"cluster/internal/mailstore":  "fsm/mailbox go.etcd.io/bbolt/...",
	"cluster/internal/membership": "github.com/hashicorp/raft",
	"cluster/internal/storage":    "./datadir ./logstore ./mailstore fsm/... github.com/hashicorp/raft github.com/hashicorp/go-hclog",
	"cluster/internal/transport":  "./gossip ./handshake ./membership fsm github.com/hashicorp/raft github.com/hashicorp/go-hclog",

	"router":                             "router/internal/... fsm/... socket internal/adminapi internal/endpointkey internal/wire github.com/google/btree golang.org/x/time/rate",
	"router/internal/admin":              "./alerts ./banlist ./body ./calllog ./delivery ./dispatchers ./scheduler fsm/... internal/adminapi internal/wire",
	"router/internal/alerts":             "fsm/mailbox internal/adminapi",
	"router/internal/banlist":            "fsm",
	"router/internal/body":               "internal/wire",
	"router/internal/calllog":            "internal/adminapi internal/wire",
	"router/internal/delivery":           "./scheduler fsm fsm/mailbox internal/wire",
	"router/internal/dispatchers":        "internal/adminapi internal/wire golang.org/x/time/rate",
	"router/internal/events":             "./body socket internal/adminapi internal/wire golang.org/x/time/rate",
	"router/internal/presence":           "./body fsm socket internal/wire",
	"router/internal/liveness":           "internal/wire",
	"router/internal/placement":          "internal/wire",
	"router/internal/scheduler":          "./calllog fsm/... internal/adminapi internal/wire",
	"router/internal/trunk":              "./liveness socket internal/wire",
	"router/internal/edge":               "./liveness ./reattach ./trunk socket internal/wire",
	"router/internal/reattach":           "internal/wire",
	"router/internal/simulation":         "",
	"router/internal/simulation/mutants": "",

	"console":                "./stats client client/admin internal/adminapi internal/banedit internal/wire",
	"console/internal/stats": "client client/admin",

	"server":                  "server/internal/... router cluster fsm console client/admin internal/wire",
	"server/internal/gateway": "client internal/contentcoding internal/endpointkey internal/httpheader internal/httpproxy internal/wire github.com/coder/websocket golang.org/x/net/http/httpguts",
	"server/internal/guard":   "internal/textfile internal/wire github.com/pires/go-proxyproto golang.org/x/time/rate",
	"server/internal/metrics": "./guard router cluster internal/wire github.com/prometheus/client_golang/...",
	"soetest":                 "server client client/admin internal/wire",

	"cmd/soe":                          "./cli",
	"cmd/soe/internal/appfile":         "./units ./yamlfile client client/admin internal/adminapi internal/textfile go.yaml.in/yaml/v3",
	"cmd/soe/internal/backupfile":      "cluster",
	"cmd/soe/internal/bench":           "./provide client client/admin internal/tempapp internal/wire",
	"cmd/soe/internal/cli":             "cmd/soe/internal/... server router cluster client client/admin internal/adminapi internal/banedit internal/endpointkey internal/httpproxy internal/session/transport internal/textfile internal/verify internal/wire github.com/spf13/... golang.org/x/term",
	"cmd/soe/internal/dev":             "./procgroup ./provide client client/admin",
	"cmd/soe/internal/dispatch":        "./dispatch/... client internal/httpheader internal/session internal/adminapi internal/wire github.com/prometheus/client_golang/...",
	"cmd/soe/internal/dispatch/script": "internal/textfile go.starlark.net/...",
	"cmd/soe/internal/dispatch/source": "internal/textfile github.com/redis/go-redis/... github.com/twmb/franz-go/... go.etcd.io/bbolt/...",
	"cmd/soe/internal/linesend":        "client",
	"cmd/soe/internal/procgroup":       "",
	"cmd/soe/internal/provide":         "./procgroup client internal/contentcoding internal/httpheader internal/httpproxy internal/wire golang.org/x/net/http/httpguts",
	"cmd/soe/internal/spelling":        "",
	"cmd/soe/internal/tunnel":          "client golang.org/x/sys/unix",
	"cmd/soe/internal/units":           "",
	"cmd/soe/internal/yamlfile":        "./spelling go.yaml.in/yaml/v3",

	"deploy/release": "",
}

// allowedImports returns the patterns that a package's imports must match, or
// false if there is no rule for it.
func allowedImports(pkg string) ([]string, bool) {
	switch {
	case slices.Contains(basics, pkg):
		return []string{"internal/excerpt", "internal/nonblocking"}, true
	case matches("examples/...", pkg):
		// A reader must be able to copy an example out of this module.
		return []string{"client", "client/admin", "socket"}, true
	case matches("test/...", pkg):
		return append([]string{"test/...", "client", "client/admin", "cluster", "internal/verify", "internal/wire", "internal/names", "internal/endpointkey", "github.com/anishathalye/porcupine", "github.com/chromedp/...", "github.com/coder/websocket", "golang.org/x/..."}, basics...), true
	}
	rule, ok := mayImport[pkg]
	owner, _, _ := strings.Cut(pkg, "/internal/")
	return append(strings.Fields(strings.ReplaceAll(" "+rule, " ./", " "+owner+"/internal/")), basics...), ok
}

func matches(pattern, path string) bool {
	root, below := strings.CutSuffix(pattern, "/...")
	return path == root || below && strings.HasPrefix(path, root+"/")
}

// forbiddenImports returns those of a package's imports that match no pattern.
func forbiddenImports(imports, patterns []string) []string {
	return slices.DeleteFunc(slices.Clone(imports), func(path string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, path) })
	})
}

func TestEveryPackageImportsOnlyWhatItMay(t *testing.T) {
	packages := loadPackages(t)
	for name, pkg := range packages {
		patterns, ok := allowedImports(name)
		if !ok {
			t.Errorf("%s is missing from mayImport", name)
			continue
		}
		for _, path := range forbiddenImports(pkg.imports, patterns) {
			t.Errorf("%s imports %s", name, path)
		}
	}
	for name := range mayImport {
		if packages[name] == nil {
			t.Errorf("mayImport lists %s, which does not exist", name)
		}
	}
}

func TestAnImportInTheWrongDirectionIsNoticed(t *testing.T) {
	for pkg, wrong := range map[string]string{
		"router": "cluster", "fsm": "go.etcd.io/bbolt", "client": "client/admin", "internal/wait": "internal/wire",
		"cmd/soe/internal/provide": "server/internal/gateway", "cluster/internal/datadir": "cluster/internal/storage",
	} {
		patterns, _ := allowedImports(pkg)
		if len(forbiddenImports([]string{wrong}, patterns)) == 0 {
			t.Errorf("%s may import %s", pkg, wrong)
		}
	}
}

// The simulation can run these packages only while they reach no socket, disk or Raft.
func TestTheFailoverLogicDependsOnNoSocketOrStore(t *testing.T) {
	packages := loadPackages(t)
	for _, name := range []string{"router/internal/scheduler", "internal/calls", "fsm"} {
		for _, path := range dependencies(packages, name) {
			if path == "socket" || packages[path] == nil && path != "github.com/google/btree" {
				t.Errorf("%s depends on %s", name, path)
			}
		}
	}
}

func TestTheClientNeedsOneLibrary(t *testing.T) {
	packages := loadPackages(t)
	for _, path := range dependencies(packages, "client/admin") {
		if packages[path] == nil && path != "github.com/coder/websocket" {
			t.Errorf("the client depends on %s", path)
		}
	}
}
