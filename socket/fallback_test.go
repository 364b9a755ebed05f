//go:build linux || darwin

package socket_test

import (
	"bytes"
	"log/slog"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/soe-router/soe/socket"
)

func TestOnlyTheTestedNetpollIsUsedAndAFallbackIsLoggedOnce(t *testing.T) {
	const netpoll, tested = "github.com/cloudwego/netpoll", socket.TestedNetpoll
	program := func(version string, replace *debug.Module) *debug.BuildInfo {
		return &debug.BuildInfo{Path: "example.com/app", Deps: []*debug.Module{
			{Path: "example.com/other", Version: tested},
			{Path: netpoll, Version: version, Replace: replace},
		}}
	}
	testBinary := func(module string, deps ...*debug.Module) *debug.BuildInfo {
		return &debug.BuildInfo{Path: module + "/pkg.test", Main: debug.Module{Path: module}, Deps: deps}
	}
	thisBinary, _ := debug.ReadBuildInfo()

	for _, tc := range []struct {
		name          string
		build         *debug.BuildInfo
		level, linked string // of the log line; empty if the pollers must be used
	}{
		{"this test binary", thisBinary, "", ""},
		{"the tested version", program(tested, nil), "", ""},
		{"another version", program("v0.99.0", nil), "WARN", "v0.99.0"},
		{"replaced by the tested version", program("v0.99.0", &debug.Module{Path: netpoll, Version: tested}), "", ""},
		{"replaced by another version", program(tested, &debug.Module{Path: netpoll, Version: "v0.4.0"}), "WARN", "v0.4.0"},
		{"replaced by a fork", program(tested, &debug.Module{Path: "example.com/fork", Version: tested}), "WARN", "example.com/fork"},
		{"replaced by a directory", program(tested, &debug.Module{Path: "../netpoll", Version: "(devel)"}), "WARN", "../netpoll"},
		{"no build information", nil, "WARN", "unknown"},
		{"no dependencies recorded", &debug.BuildInfo{Path: "example.com/app"}, "WARN", "unknown"},
		{"a test of another module", testBinary("example.com/app"), "DEBUG", "unknown"},
		{"a test that records another version", testBinary("github.com/soe-router/soe", &debug.Module{Path: netpoll, Version: "v0.99.0"}), "WARN", "v0.99.0"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var log bytes.Buffer
			logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
			s, err := socket.NewServerForBuild(socket.Config{Logger: logger}, tc.build)
			must(t, err)
			accept, accepted := acceptFramed(echo)
			f := listen(t, s, viaNetpoll, accept)
			wantPoller := tc.level == ""
			for range 3 {
				nc := f.dial()
				write(t, nc, frame([]byte("hello")))
				expect(t, nc, "hello")
				if got := receive(t, accepted).OnPoller(); got != wantPoller {
					t.Fatalf("on a poller: %v, want %v", got, wantPoller)
				}
				nc.Close()
			}
			s.Close()

			got := log.String()
			if wantPoller && got != "" {
				t.Fatalf("logged %s", got)
			}
			if !wantPoller && (strings.Count(got, "\n") != 1 || !strings.Contains(got, "level="+tc.level) || !strings.Contains(got, tc.linked)) {
				t.Fatalf("want one line at level %s that names %s, got:\n%s", tc.level, tc.linked, got)
			}
		})
	}
}

func TestDisabledNetpollIsNotReportedAsAFallback(t *testing.T) {
	var log bytes.Buffer
	s, err := socket.NewServerForBuild(socket.Config{DisableNetpoll: true, Logger: slog.New(slog.NewTextHandler(&log, nil))}, nil)
	must(t, err)
	s.Close()
	if log.Len() > 0 {
		t.Fatalf("logged %s", &log)
	}
}
