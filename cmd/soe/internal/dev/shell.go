package dev

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// ShellSetup returns the lines that point another terminal at the cluster, as DemoApp
// and as its admin. They are for PowerShell on Windows, and for a POSIX shell elsewhere.
func (c *Cluster) ShellSetup(demoKey string) ([]string, error) {
	bin, err := c.binDir()
	if err != nil {
		return nil, fmt.Errorf("making the soe command available: %w", err)
	}
	set, addPath := "export %s=%s", `export PATH=%s:"$PATH"`
	if runtime.GOOS == "windows" {
		set, addPath = "$env:%s = %s", `$env:PATH = %s + ';' + $env:PATH`
	}
	var lines []string
	if bin != "" {
		lines = append(lines, fmt.Sprintf(addPath, quote(bin)))
	}
	return append(lines,
		fmt.Sprintf(set, "SOE_SEEDS", quote(strings.Join(c.Seeds(), ","))),
		fmt.Sprintf(set, "SOE_ADMIN_KEY", quote(c.AdminKey)),
		fmt.Sprintf(set, "SOE_APP", quote(DemoApp)),
		fmt.Sprintf(set, "SOE_KEY", quote(demoKey)),
	), nil
}

// binDir returns a folder in which this program is called soe, or "" if PATH
// finds it already. Under "go run" it is in a folder that nobody could guess.
func (c *Cluster) binDir() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if found, err := exec.LookPath("soe"); err == nil && sameFile(found, self) {
		return "", nil
	}
	if runtime.GOOS == "windows" { // A symbolic link needs privileges there.
		return filepath.Dir(self), nil
	}
	bin := filepath.Join(c.Dir, "bin")
	if err := os.MkdirAll(bin, 0o700); err != nil {
		return "", err
	}
	return bin, os.Symlink(self, filepath.Join(bin, "soe"))
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

var needsNoQuotes = regexp.MustCompile(`^[A-Za-z0-9_/.,:-]+$`)

// quote makes word a single argument in the user's shell.
func quote(word string) string {
	switch {
	case runtime.GOOS == "windows":
		return "'" + strings.ReplaceAll(word, "'", "''") + "'"
	case needsNoQuotes.MatchString(word):
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// CurlCommand returns a line that calls the sample service over HTTP. It uses a
// follower, so that it goes on working when the user kills the leader.
func (c *Cluster) CurlCommand(demoKey string) string {
	nodes := c.Nodes()
	follower := nodes[max(slices.IndexFunc(nodes, func(n Node) bool { return !n.Leader }), 0)]
	curl := "curl"
	if runtime.GOOS == "windows" {
		curl = "curl.exe" // the bare name may be another command in PowerShell
	}
	return fmt.Sprintf(`%s -sS -w '\n' -u %s -d 'hello over HTTP' http://%s/call/%s/%s`,
		curl, quote(DemoApp+":"+demoKey), follower.Gateway, EchoApp, EchoService)
}

// ConsoleLink returns a link that signs in to a follower's console, if there is
// a follower, so that the page stays up when the leader is killed.
func (c *Cluster) ConsoleLink() string {
	nodes := c.Nodes()
	serving := nodes[0]
	if serving.Leader {
		serving = nodes[len(nodes)-1]
	}
	return "http://" + serving.HTTP + "/#/sign-in?key=" + url.QueryEscape(c.AdminKey)
}

// KillCommand returns the line that kills a process without warning.
func KillCommand(pid int) string {
	if runtime.GOOS == "windows" {
		return fmt.Sprintf("Stop-Process -Id %d", pid)
	}
	return fmt.Sprintf("kill -9 %d", pid)
}
