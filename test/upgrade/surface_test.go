//go:build linux

package upgrade

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

// A surface is a set of facts about a version that a user's script may rely on, such as
// "soe app add --may-call". A later version may add facts, but must lose none.
type surface map[string]bool

func (s surface) add(format string, args ...any) { s[fmt.Sprintf(format, args...)] = true }

// missingFrom returns the facts of s that later lacks, in order.
func (s surface) missingFrom(later surface) []string {
	var missing []string
	for fact := range s {
		if !later[fact] {
			missing = append(missing, fact)
		}
	}
	slices.Sort(missing)
	return missing
}

// mustKeep fails the test if the tree lacks a fact of the release. The examples must be
// among the release's facts, so that a reader that finds nothing cannot pass.
func mustKeep(t *testing.T, release, tree surface, examples ...string) {
	t.Helper()
	for _, fact := range examples {
		if !release[fact] {
			t.Errorf("%q was not found in the release", fact)
		}
	}
	for _, fact := range release.missingFrom(tree) {
		t.Errorf("this is no longer so: %s", fact)
	}
	t.Logf("the release has %d facts, and the tree %d", len(release), len(tree))
}

func TestEveryReleasedCommandAndFlagRemains(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		read := func(v version) surface {
			s := surface{}
			s.addCommand("soe", func(command string) string {
				return mustRun(t, v.dir, v.binary, append(strings.Fields(command)[1:], "--help")...)
			})
			return s
		}
		mustKeep(t, read(release), read(tree), "soe mailbox peek --parked", "soe send -H is --header", "soe verify --callers (default 32)")
	})
}

var (
	subcommandLine = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) +[A-Z]`)
	flagLine       = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+).*?( \(default [^)]*\))?$`)
)

// addCommand adds a command with its flags and their defaults, and then its subcommands.
func (s surface) addCommand(command string, help func(command string) string) {
	s.add("%s", command)
	_, usage, _ := strings.Cut(help(command), "Usage:\n")
	for _, m := range flagLine.FindAllStringSubmatch(usage, -1) {
		short, long, defaultValue := m[1], m[2], m[3]
		s.add("%s %s", command, long)
		s.add("%s %s%s", command, long, defaultValue)
		if short != "" {
			s.add("%s %s is %s", command, short, long)
		}
	}
	if strings.Contains(usage, command+" [command]") {
		for _, m := range subcommandLine.FindAllStringSubmatch(usage, -1) {
			if name := m[1]; name != "soe" {
				s.addCommand(command+" "+name, help)
			}
		}
	}
}

func TestEveryReleasedRouteMetricAndJSONFieldRemains(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		mustKeep(t, readNode(t, release), readNode(t, tree),
			"DELETE /api/v1/apps/x answers 401", "GET /api/v1/no-such-route answers 404", "gateway POST /call/x/x answers 401",
			"openapi .components.schemas.Alert.properties.page.type is string", "soe ban list [].cidr is a string",
			"metric soe_raft_has_leader is a gauge")
	})
}

// readNode starts one node of a version, and returns what it serves and what its CLI prints.
func readNode(t *testing.T, v version) surface {
	c := startCluster(t, v, 1)
	addSampleData(t, c)
	n, s := c.Nodes[0], surface{}

	_, description := request(t, n.HTTPAddress(), "GET /api/v1/openapi.json")
	s.addOpenAPI(t, description)
	var api struct{ Paths map[string]map[string]any }
	rig.Must(t, json.Unmarshal([]byte(description), &api))
	routes := []string{"GET /", "GET /healthz", "GET /readyz", "GET /metrics", "GET /debug/pprof/", "GET /api/v1/no-such-route"}
	for path, methods := range api.Paths {
		for method := range methods {
			routes = append(routes, strings.ToUpper(method)+" /api/v1"+pathParameter.ReplaceAllString(path, "x"))
		}
	}
	// The requests have no key, so they change nothing. A route that is gone answers 404.
	for _, route := range routes {
		status, _ := request(t, n.HTTPAddress(), route)
		s.add("%s answers %d", route, status)
	}
	for _, route := range []string{"POST /call/x/x", "OPTIONS /call/x/x", "GET /ws", "GET /healthz", "GET /readyz"} {
		status, _ := request(t, n.GatewayAddress(), route)
		s.add("gateway %s answers %d", route, status)
	}

	_, metrics := request(t, n.HTTPAddress(), "GET /metrics")
	for _, m := range metricTypeLine.FindAllStringSubmatch(metrics, -1) {
		s.add("metric %s is a %s", m[1], m[2])
	}

	for _, line := range []string{"version", "status", "app add new", "app list", "app show shop", "app export", "ban list", "audit", "mailbox list", "mailbox peek mail"} {
		stdout, _ := c.Run(0, strings.Fields(line+" --output=json")...)
		s.addJSONTypes(t, "soe "+line+" ", stdout)
	}
	return s
}

var (
	pathParameter  = regexp.MustCompile(`\{\w+\}`)
	metricTypeLine = regexp.MustCompile(`(?m)^# TYPE (soe_\w+) (\w+)$`)
)

// request sends a route such as "GET /healthz" with no body and no credentials.
func request(t *testing.T, address, route string) (status int, body string) {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(rig.Context(t), method, "http://"+address+path, nil)
	rig.Must(t, err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	rig.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return response.StatusCode, string(text)
}

// addJSONTypes adds the path and the type of every value in a JSON document.
func (s surface) addJSONTypes(t *testing.T, prefix, document string) {
	t.Helper()
	walkJSON(t, document, func(path string, value any) { s.add("%s%s is a %T", prefix, path, value) })
}

// addOpenAPI adds the routes, parameters and schemas of an OpenAPI document, without its prose.
func (s surface) addOpenAPI(t *testing.T, document string) {
	t.Helper()
	walkJSON(t, document, func(path string, value any) {
		// AppChange is only ever a request, so a field of it may become optional.
		if path == ".components.schemas.AppChange.required[]" {
			return
		}
		if !strings.HasPrefix(path, ".info.") && !strings.HasSuffix(path, ".description") && !strings.HasSuffix(path, ".summary") {
			s.add("openapi %s is %v", path, value)
		}
	})
}

// walkJSON calls visit for each string, number and boolean. All elements of an array
// have the same path, such as ".nodes[].name".
func walkJSON(t *testing.T, document string, visit func(path string, value any)) {
	t.Helper()
	var root any
	rig.Must(t, json.Unmarshal([]byte(document), &root))
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for name, member := range value {
				walk(path+"."+name, member)
			}
		case []any:
			for _, element := range value {
				walk(path+"[]", element)
			}
		case nil:
		default:
			visit(path, value)
		}
	}
	walk("", root)
}

func TestTheSurfaceCheckFindsWhatWasRemovedAndAllowsWhatWasAdded(t *testing.T) {
	read := func(commands, flags, output, openAPI string) surface {
		s := surface{}
		s.addCommand("soe", func(command string) string {
			if command == "soe" {
				return "Usage:\n  soe [command]\n\nCommands:\n" + commands
			}
			return "Usage:\n  " + command + " [flags]\n\nFlags:\n" + flags
		})
		s.addJSONTypes(t, "output ", output)
		s.addOpenAPI(t, openAPI)
		return s
	}
	before := read("  call   Call it\n", "  -w, --wait   wait\n      --size n   a size (default 3)\n      --old   old\n",
		`{"apps": [{"id": 1, "name": "a"}]}`, `{"paths": {"/apps": {"get": {"operationId": "list", "summary": "Lists"}}}}`)
	after := read("  call   Call it\n  send   Send it\n", "      --wait   wait\n      --size n   a size (default 4)\n      --new   new\n",
		`{"apps": [{"id": "1", "name": "b", "new": true}]}`, `{"paths": {"/applications": {"get": {"operationId": "list"}}}}`)
	want := []string{
		"openapi .paths./apps.get.operationId is list", "output .apps[].id is a float64",
		"soe call --old", "soe call --size (default 3)", "soe call -w is --wait",
	}
	if got := before.missingFrom(after); !slices.Equal(got, want) {
		t.Errorf("it found %q", got)
	}
}
