//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
	"github.com/soe-router/soe/test/certs"
)

// With this variable set, the test binary is soe. It is not on PATH and has
// another name, which is a harder case than "go run".
const beSOE = "BE_SOE=1"

const testTimeout = 90 * time.Second

func TestMain(m *testing.M) {
	if os.Getenv("BE_SOE") != "" {
		main()
	}
	os.Exit(m.Run())
}

type process struct {
	*exec.Cmd
	t        *testing.T
	tmp, log string
}

// start runs soe with a temporary folder of its own, whose name needs quoting.
func start(t *testing.T, env []string, args ...string) *process {
	t.Helper()
	dir := t.TempDir()
	p := &process{t: t, tmp: filepath.Join(dir, "it's $HOME"), log: filepath.Join(dir, "log")}
	log, err := os.Create(p.log)
	must(t, err)
	defer log.Close()
	must(t, os.Mkdir(p.tmp, 0o700))
	self, err := os.Executable()
	must(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 2*testTimeout)
	p.Cmd = exec.CommandContext(ctx, self, args...)
	p.Env = append([]string{beSOE, "TMPDIR=" + p.tmp}, env...)
	p.Stdout, p.Stderr = log, log
	must(t, p.Start())
	t.Cleanup(func() {
		cancel()
		_ = p.Wait() // it was killed, or has been waited for
	})
	return p
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p *process) output() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

func (p *process) waitFor(what string, condition func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("gave up waiting for %s; the output is:\n%s", what, p.output())
		}
	}
}

// waitForMatch returns the first match of pattern in the output, once there is one.
func (p *process) waitForMatch(pattern string) (match []string) {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	p.waitFor(pattern, func() bool {
		match = re.FindStringSubmatch(p.output())
		return match != nil
	})
	return match
}

// waitForCleanExit waits for exit code 0, and checks that nothing is left behind.
func (p *process) waitForCleanExit() {
	p.t.Helper()
	if err := p.Wait(); err != nil {
		p.t.Fatalf("%v:\n%s", err, p.output())
	}
	if left, _ := os.ReadDir(p.tmp); len(left) > 0 {
		p.t.Errorf("it left %v", left)
	}
}

func listening(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// runInShell runs lines as if a user had pasted them into a new terminal, and returns
// the output.
func runInShell(t *testing.T, lines string) string {
	t.Helper()
	sh := exec.Command("/bin/sh", "-e")
	sh.Env, sh.Stdin, sh.Dir = []string{beSOE, "PATH=/absent", "SOE_TIMEOUT=" + testTimeout.String()}, strings.NewReader(lines), t.TempDir()
	out, err := sh.CombinedOutput()
	if err != nil {
		t.Fatalf("pasting\n%s\n%v:\n%s", lines, err, out)
	}
	return string(out)
}

func TestDevsCommandsWorkWhenPastedAndAfterTheLeaderIsKilled(t *testing.T) {
	// None of these settings is meant for dev's nodes.
	dev := start(t, []string{"SOE_PORT=tcp://127.0.0.1:1", "SOE_ADMIN_KEY_FILE=/absent", "SOE_PEERS=127.0.0.1:1"},
		"dev", "--any-ports", "--restart-after", "1s")
	dev.waitForMatch("Ctrl-C ends")
	commands := dev.waitForMatch(`(?s)another terminal:\n\n(.*?\n)\n`)[1]
	ending := "\nhello over HTTP\nhello"
	if curl, err := exec.LookPath("curl"); err == nil {
		commands = strings.Replace(commands, " curl ", " "+curl+" ", 1) // they are pasted without a PATH
	} else {
		commands, ending = regexp.MustCompile(`(?m)^ *curl .*\n`).ReplaceAllString(commands, ""), "\nhello"
	}
	if out := runInShell(t, commands); !strings.HasSuffix(out, ending) || !strings.Contains(out, " leads in term ") {
		t.Errorf("the commands printed:\n%s", out)
	}

	exports := strings.Join(regexp.MustCompile(`(?m)^ *export .*\n`).FindAllString(commands, -1), "")
	dev.waitFor("the sample fleet", func() bool { return strings.Contains(runInShell(t, exports+"soe endpoint list kiosk"), " online ") })

	pid := dev.waitForMatch(`"kill -9 (\d+)"`)[1]
	leader := dev.waitForMatch(`(n\d) +leader +` + pid + ` `)[1]
	runInShell(t, "kill -9 "+pid)
	dev.waitForMatch(leader + ` has ended \(signal: killed\)`)
	dev.waitForMatch(`n\d is the leader now`)
	if out := runInShell(t, commands); !strings.HasSuffix(out, ending) {
		t.Errorf("after the kill, the commands printed:\n%s", out)
	}
	again, _ := strconv.Atoi(dev.waitForMatch(leader + ` is running again, as pid (\d+)`)[1])
	dev.waitFor("all three nodes", func() bool { return strings.Contains(runInShell(t, commands), "1 more node may fail") })

	must(t, dev.Process.Signal(os.Interrupt))
	dev.waitForCleanExit()
	if syscall.Kill(again, 0) == nil {
		t.Errorf("%s is still running", leader)
	}
}

func TestDevsNodesDieWithIt(t *testing.T) {
	dev := start(t, nil, "dev", "--any-ports", "--nodes", "1", "-o", "json")
	var report struct{ Seeds []string }
	dev.waitFor("its report", func() bool { return json.Valid([]byte(dev.output())) })
	must(t, json.Unmarshal([]byte(dev.output()), &report))
	if !listening(report.Seeds[0]) {
		t.Fatal("the node does not listen")
	}
	must(t, dev.Process.Kill())
	dev.waitFor("the node's end", func() bool { return !listening(report.Seeds[0]) })
}

func TestBenchNeedsNoCluster(t *testing.T) {
	bench := start(t, nil, "bench", "--duration", "1s", "--warmup", "0", "--callers", "4")
	bench.waitForCleanExit()
	bench.waitForMatch(`CALLS/S +P50.*\n[1-9]\d* .* 0\n`)
}

func TestAServerStopsGracefullyOnSIGTERM(t *testing.T) {
	settings := filepath.Join(t.TempDir(), "soe.yaml")
	must(t, os.WriteFile(settings, fmt.Appendf(nil,
		"data-dir: %s\nadmin-key: sixteen characters\nlisten: 127.0.0.1:0\nhttp-listen: 127.0.0.1:0\nnetpoll: no\nlog-format: json\n", t.TempDir()), 0o600))
	server := start(t, nil, "server", "--config", settings)
	address := server.waitForMatch(`"clients":"(127[0-9.:]+)"`)[1]
	start(t, nil, "app", "add", "billing", "--config", settings, "--seeds", address, "--timeout", testTimeout.String()).waitForCleanExit()

	must(t, server.Process.Signal(syscall.SIGTERM))
	server.waitForCleanExit()
	for line := range bytes.Lines([]byte(server.output())) {
		if !json.Valid(line) || bytes.Contains(line, []byte("sixteen")) {
			t.Errorf("it logged %s", line)
		}
	}
}

func TestAServerReloadsItsCertificateOnSIGHUP(t *testing.T) {
	ca, dir := certs.NewAuthority(), t.TempDir()
	cert, key, err := ca.Issue("127.0.0.1").Write(dir, "node")
	must(t, err)
	for want, flags := range map[string][]string{
		"reloaded the TLS certificate":          {"--tls-cert", cert, "--tls-key", key},
		"there is no TLS certificate to reload": nil,
	} {
		server := start(t, []string{"SOE_ADMIN_KEY=sixteen characters", "SOE_LISTEN=127.0.0.1:0", "SOE_HTTP_LISTEN=127.0.0.1:0"},
			append([]string{"server", "--data-dir", t.TempDir()}, flags...)...)
		server.waitForMatch("msg=started")
		must(t, server.Process.Signal(syscall.SIGHUP))
		server.waitForMatch(want)
		must(t, server.Process.Signal(syscall.SIGTERM))
		server.waitForCleanExit()
	}
}

func TestACommandDiesWithAProviderThatIsKilledDuringALargeBody(t *testing.T) {
	cluster, fifo := soetest.NewNode(t), filepath.Join(t.TempDir(), "fifo")
	must(t, syscall.Mkfifo(fifo, 0o600))
	files := cluster.AddApp("files")
	provider := start(t, []string{"PATH=" + os.Getenv("PATH"), "SOE_APP=files", "SOE_KEY=" + files.Key, "SOE_SEEDS=" + cluster.Seeds()[0]},
		"provide", "store", "--", "sh", "-c", `(head -c 1; cat >/dev/null; echo whole) >"$0"`, fifo)
	rest, stalled := io.Pipe()
	defer stalled.Close()
	body := io.MultiReader(strings.NewReader(strings.Repeat("x", 5<<20)), rest)
	answer, err := cluster.Dial("shop", nil).CallReader(t.Context(), "files", "store", body, client.Wait())
	must(t, err)
	defer answer.Close()

	report, err := os.Open(fifo)
	must(t, err)
	defer report.Close()
	_, err = report.Read(make([]byte, 1)) // the body has begun to arrive
	must(t, err)
	must(t, provider.Process.Kill())
	if said, err := io.ReadAll(report); len(said) > 0 || err != nil {
		t.Errorf("the command said %q; %v", said, err)
	}
}
