package cli

import (
	"log/slog"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/server"
)

func TestEveryRenamedFieldAndItsFlagExist(t *testing.T) {
	flags := pflag.NewFlagSet("server", pflag.ContinueOnError)
	nodeFlags(flags, new(server.Config))
	for field, flag := range flagOfField {
		parent := reflect.TypeFor[server.Config]()
		for _, name := range strings.Split(field, ".")[1:] {
			found, ok := parent.FieldByName(name)
			if !ok {
				t.Fatalf("there is no field %s", field)
			}
			parent = found.Type
		}
		if name, _, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "="); flags.Lookup(name) == nil {
			t.Errorf("there is no flag %s", flag)
		}
	}
}

func TestANodeVotesUnlessItIsToldNotTo(t *testing.T) {
	for args, nonVoter := range map[string]bool{"": false, "--voter": false, "--voter=true": false, "--voter=false": true} {
		var cfg server.Config
		flags := pflag.NewFlagSet("server", pflag.ContinueOnError)
		nodeFlags(flags, &cfg)
		if err := flags.Parse(strings.Fields(args)); err != nil || cfg.NonVoter != nonVoter {
			t.Errorf("with %q, NonVoter is %v: %v", args, cfg.NonVoter, err)
		}
	}
}

func TestAMistakeInANodesSettingsNamesItsFlag(t *testing.T) {
	for want, change := range map[string]func(*server.Config){
		"--admin-key has 5 characters and needs at least 16; `soe keygen` prints a good one": func(c *server.Config) { c.AdminKey = "short" },
		"--cluster-key is required with --peers or --cluster-key-previous;":                  func(c *server.Config) { c.Peers = []string{"127.0.0.1:1"} },
		`--listen: "Config.Name" is not of the form host:port`:                               func(c *server.Config) { c.Listen = "Config.Name" },
		"--advertise: others cannot dial":                                                    func(c *server.Config) { c.Advertise = "0.0.0.0:7420" },
		`--trusted-proxies: "balancer" is neither`:                                           func(c *server.Config) { c.TrustedProxies = []string{"balancer"} },
		"TLS needs both --tls-cert and --tls-key":                                            func(c *server.Config) { c.TLSCert = "node.crt" },
		"--gateway-origins needs --gateway-listen":                                           func(c *server.Config) { c.GatewayOrigins = []string{"*"} },
	} {
		cfg := server.Config{DataDir: t.TempDir(), AdminKey: "an admin key for the tests"}
		change(&cfg)
		_, err := server.Start(cfg)
		if err == nil {
			t.Fatalf("the node started, and did not say %q", want)
		}
		if got, ok := startError(err).(usageError); !ok || !strings.HasPrefix(got.Error(), want) { //nolint:errorlint // it must be outermost
			t.Errorf("got %v, want a usage error that starts with %q", startError(err), want)
		}
	}
}

func TestANodesLogLinesNameFlags(t *testing.T) {
	var out strings.Builder
	log := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{ReplaceAttr: logWithFlagNames}))
	log.Warn("Config.Peers leads to a second cluster", "reason", "it has a different Config.ClusterKey", "app", "Config.Name")
	if want := `msg="--peers leads to a second cluster" reason="it has a different --cluster-key" app=Config.Name`; !strings.Contains(out.String(), want) {
		t.Errorf("logged %s", &out)
	}
}

func TestRecoverNamesTheFlagOfAFolderWithNoCluster(t *testing.T) {
	dir := t.TempDir()
	summary, err := cluster.Recover(dir)
	err = new(cli).printNewCluster("Recovered", dir, summary, err)
	if err == nil || !strings.HasSuffix(err.Error(), "check --data-dir") {
		t.Errorf("got %v", err)
	}
}
