package cli

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// resolve returns the settings that a command with the app flags ends up with.
func resolve(env map[string]string, args ...string) (*connFlags, error) {
	c := &cli{Env: Env{Stdout: io.Discard, Stderr: io.Discard, Getenv: func(name string) string { return env[name] }}}
	probe := &cobra.Command{Use: "probe", Run: func(*cobra.Command, []string) {}}
	n := appFlags(probe.Flags())
	root := c.root()
	root.AddCommand(probe)
	root.SetArgs(append([]string{"probe"}, args...))
	return n, root.Execute()
}

func TestAFlagBeatsTheEnvironmentWhichBeatsTheFile(t *testing.T) {
	// The server's settings in it are for another command.
	path := tempFile(t, "\ufeff# shared\r\napp: file\r\nkey: 007\r\n\r\nseeds:\r\n  - a:1\r\n  - b:2\r\ndata-dir: /x\r\nmax-payload: 1MiB\r\n")
	n, err := resolve(map[string]string{"SOE_CONFIG": path, "SOE_APP": ""})
	if err != nil || n.app != "file" || n.key != "007" || !slices.Equal(n.seeds, []string{"a:1", "b:2"}) || n.timeout != 10*time.Second {
		t.Errorf("from the file: %+v, %v", n, err)
	}
	env := map[string]string{"SOE_APP": "env", "SOE_SEEDS": "c:3, d:4,", "SOE_TIMEOUT": "2d"}
	n, err = resolve(env, "--config", path)
	if err != nil || n.app != "env" || n.key != "007" || !slices.Equal(n.seeds, []string{"c:3", "d:4"}) || n.timeout != 48*time.Hour {
		t.Errorf("from the environment: %+v, %v", n, err)
	}
	n, err = resolve(env, "--config", path, "--app", "flag", "--seeds", "e:5", "--seeds", "f:6")
	if err != nil || n.app != "flag" || !slices.Equal(n.seeds, []string{"e:5", "f:6"}) {
		t.Errorf("from flags: %+v, %v", n, err)
	}
}

func TestASecretAndItsFileAreOneSetting(t *testing.T) {
	keyFile := tempFile(t, "\ufeff from a file \r\n\r\n")
	for _, test := range []struct {
		env  map[string]string
		args []string
		want string
	}{
		{map[string]string{"SOE_KEY": "env"}, []string{"--key-file", keyFile}, "from a file"},
		{map[string]string{"SOE_KEY_FILE": "absent"}, []string{"--key", "flag"}, "flag"},
		{map[string]string{"SOE_KEY_FILE": keyFile}, []string{"--config", tempFile(t, "key: yaml")}, "from a file"},
		{map[string]string{"SOE_KEY": "env\n"}, []string{"--config", tempFile(t, "key-file: absent")}, "env"},
		{nil, []string{"--key-file", tempFile(t, "\xff\xfek\x00\r\x00\n\x00")}, "k"},
	} {
		if n, err := resolve(test.env, test.args...); err != nil || n.key != test.want {
			t.Errorf("%v %q: got %q, %v; want %q", test.env, test.args, n.key, err, test.want)
		}
	}
}

func TestBadSettingsAreNamedAndLeakNoSecret(t *testing.T) {
	s := newShell(t)
	config := func(text string) []string { return []string{"status", "--config", tempFile(t, text)} }
	for want, args := range map[string][]string{
		`line 2: unknown key "admin_kye"; the nearest known key is "admin-key"`: config("app: a\nadmin_kye: SECRET\n"),
		`line 2: "key" was already set on line 1`:                               config("key: SECRET\nkey: SECRET\n"),
		"line 1: admin-key takes a single value":                                config("admin-key: [SECRET]\n"),
		`line 3: timeout cannot be "5": use a duration`:                         config("\n\ntimeout: 5\n"),
		`expected lines of the form "key: value"`:                               config("SECRET\n"),
		"put it in quotes":                           config("admin-key: *SECRET\n"),
		"indent with spaces":                         config("seeds:\n\t- a\n"),
		"reading --config":                           {"status", "--config", t.TempDir()},
		"both --admin-key and --admin-key-file":      {"status", "--admin-key", "SECRET", "--admin-key-file", tempFile(t, "SECRET")},
		"must hold the key alone":                    {"status", "--admin-key-file", tempFile(t, "SECRET\nSECRET\n")},
		"is empty":                                   {"status", "--admin-key-file", tempFile(t, "\n")},
		"set SOE_ADMIN_KEY":                          {"status"},
		"holds no certificate":                       {"status", "--admin-key", "SECRET", "--tls-ca", tempFile(t, "SECRET")},
		"the nearest is --admin-key":                 {"status", "--admin-kye=SECRET"},
		"a long flag takes two dashes":               {"status", "-admin-key=SECRET"},
		"the usage is: soe status":                   {"status", "SECRET"},
		"use one of table, json":                     {"status", "-o", "yaml"},
		"Did you mean this?":                         {"stats"},
		`"soe app" has no command "lst"`:             {"app", "lst"},
		"use a size such as":                         {"server", "--max-payload", "4 megs"},
		"the admin key is missing":                   {"server"},
		"the key that --peers needs":                 {"server", "--admin-key", "SECRET", "--peers", "127.0.0.1:1"},
		"--echo, --http or a command":                {"provide", "x"},
		"put any command after --":                   {"provide", "x", "cat"},
		"runs without a shell":                       {"provide", "x", "--", "no such | command"},
		"is not of the form name=value":              {"call", "a", "b", "--app", "a", "--key", "k", "-H", "SECRET"},
		"either an app with --app or addresses with": {"ban", "add"},
	} {
		j := s.start(args...).exits(exitUsage, want)
		if said := j.stderr.String(); strings.Contains(said, "SECRET") || j.stdout.String() != "" {
			t.Errorf("soe %q printed %q and said %q", args, &j.stdout, said)
		}
	}
	s.with("SOE_NETPOLL", "maybe").start("server").exits(exitUsage, `SOE_NETPOLL cannot be "maybe": use true or false`)
}

func TestNoFlagIsNamedLikeAKubernetesServiceVariable(t *testing.T) {
	// A Service soe, or soe-anything, puts these in every pod of its namespace.
	reserved := regexp.MustCompile(`_(PORT|SERVICE_HOST)(_|$)`)
	eachFlag((&cli{}).root(), func(cmd *cobra.Command, f *pflag.Flag) {
		if reserved.MatchString(envName(f.Name)) {
			t.Errorf("%s --%s would be set by Kubernetes", cmd.CommandPath(), f.Name)
		}
	})
}

func TestEveryKeyHasAFileForm(t *testing.T) {
	eachFlag((&cli{}).root(), func(cmd *cobra.Command, f *pflag.Flag) {
		isKey := strings.HasSuffix(strings.TrimSuffix(f.Name, "-previous"), "key")
		if isKey && !hasAnnotation(f, annotationSecret) && !slices.Contains([]string{"order-key", "hold-key", "tls-key", "tls-client-key", "source-tls-client-key"}, f.Name) {
			t.Errorf("%s --%s was not declared by secretVar", cmd.CommandPath(), f.Name)
		}
	})
}

func TestASizeIsParsedWithItsUnitAndPrintedBack(t *testing.T) {
	for text, want := range map[string]size{"512": 512, "4MiB": 4 << 20, "4 mib": 4 << 20, "4Mi": 4 << 20, "1.5KiB": 1536, "2MB": 2e6} {
		var got, again size
		err := got.Set(text)
		againErr := again.Set(got.String())
		if err != nil || got != want || againErr != nil || again != want {
			t.Errorf("%q is %d (%v), and %d when printed and read", text, got, err, again)
		}
	}
	for _, text := range []string{"", "-1", "4M", "0.5", "1e3", "9999999999999999999GiB"} {
		if err := new(size).Set(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestEscapeLeavesOnlyText(t *testing.T) {
	const text, want = "é日本\x1b[2J\t\n\r\x00\u009b\u202e\xff", `é日本\x1b[2J\t\n\r\x00\u009b\u202e\xff`
	if got := escape(text, ""); got != want {
		t.Errorf("got %s", got)
	}
}

func TestCommandsThatNeedNoCluster(t *testing.T) {
	s := newShell(t)
	if a, b := s.ok("keygen"), s.ok("keygen"); a == b || len(strings.TrimSpace(a)) < 16 {
		t.Errorf("keygen printed %q and %q", a, b)
	}
	if b := asJSON[build](s, "version"); b.Protocol != 1 || b.Version == "" {
		t.Errorf("version: %+v", b)
	}
	contains(t, s.ok("completion", "bash"), "__start_soe")
	contains(t, s.ok("__complete", "status", "-o", ""), "json")
	contains(t, s.ok(), "soe dev", "Manage:")
}

func TestNoClusterExitsWithThree(t *testing.T) {
	t.Parallel()
	s := newShell(t).with("SOE_TIMEOUT", "200ms", "SOE_ADMIN_KEY", "k", "SOE_APP", "a", "SOE_KEY", "k")
	for _, command := range []string{"status", "app list", "call a b", "send a b --lines", "provide a --echo", "forward a b --stdio", "forward a b --listen 0", "events", "bench"} {
		s.start(strings.Fields(command)...).exits(exitNoCluster, "Check --seeds ("+s.env["SOE_SEEDS"])
	}
}

func TestASettingsFileGivesNoHugeValueOrError(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("a,", 200_000)
	for text, want := range map[string]string{
		"seeds: [&s '" + long + "'" + strings.Repeat(",*s", 100_000) + "]": "with its aliases written out",
		"timeout: " + long: "(400000 bytes)",
		"tls-ca: " + long:  "--tls-ca",
	} {
		j := newShell(t).with("SOE_SEEDS", "").start("status", "--admin-key", "k", "--config", tempFile(t, text)).exits(exitUsage, want)
		if n := len(j.stderr.String()); n > 1000 {
			t.Errorf("the error for %.20s has %d bytes", text, n)
		}
	}
}
