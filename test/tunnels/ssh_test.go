//go:build linux

package tunnels

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

// startSSH starts an sshd that admits only a key made for this test, and provides it as
// site/ssh. It returns the settings file with which ssh reaches it as the host "site".
func (s *site) startSSH() (config string) {
	t, dir, port := s.t, s.t.TempDir(), freePort(s.t)
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		rig.Must(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	for _, key := range []string{"host", "user"} {
		s.Spawn(exec.Command(beside(t, "sshd", "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, key))).MustExit(0)
	}
	hostKey, err := os.ReadFile(filepath.Join(dir, "host.pub"))
	rig.Must(t, err)

	// StrictModes would refuse keys below the temporary folder, which all users can write.
	sshd := s.Spawn(exec.Command(beside(t, "sshd", "sshd"), "-D", "-e", "-f", write("sshd_config", fmt.Sprintf(`
ListenAddress %[1]s:%[2]s
HostKey %[3]s/host
AuthorizedKeysFile %[3]s/user.pub
AuthenticationMethods publickey
DisableForwarding yes
PermitUserRC no
StrictModes no
PidFile none
Subsystem sftp internal-sftp
`, serverHost, port, dir))))
	s.showIfFailed("sshd", sshd)
	waitUntil(t, sshd, "sshd listens", func() bool { return strings.Contains(sshd.Stderr.String(), "Server listening") })
	s.provide("ssh", serverHost+":"+port)

	return write("ssh_config", fmt.Sprintf(`
ProxyCommand %s forward %%h ssh --stdio
IdentityFile %s/user
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile %s
BatchMode yes
`, rig.Binary(t), dir, write("known_hosts", "site "+string(hostKey))))
}

func TestAnSSHSessionOutlivesLeaders(t *testing.T) {
	s := newSite(t)
	ssh := s.asUser(exec.Command(beside(t, "sshd", "ssh"), "-F", s.startSSH(), "site", "cat; echo end"))
	line := func(i int) string { return fmt.Sprintln("line", i) }
	lines, stdout, stderr := s.converse(ssh, "", line, "")
	if stdout != numbered(lines, line)+"end\n" || stderr != "" {
		t.Errorf("the echo of %d lines has %d bytes, and ssh said %q", lines, len(stdout), stderr)
	}
}

func TestSCPOutlivesLeaders(t *testing.T) {
	s := newSite(t)
	config, dir := s.startSSH(), t.TempDir()
	data, original, copied := make([]byte, 24<<20), filepath.Join(dir, "original"), filepath.Join(dir, "copy")
	_, _ = rand.Read(data) // never fails
	rig.Must(t, os.WriteFile(original, data, 0o600))
	size := func() int {
		if info, err := os.Stat(copied); err == nil {
			return int(info.Size())
		}
		return 0
	}

	upload := false
	s.killLeaders(func(kill func()) bool {
		upload = !upload
		from, to := "site:"+original, copied
		if upload {
			from, to = original, "site:"+copied
		}
		// The limit, in Kbit/s, makes the copy last for a second or two.
		scp := s.Spawn(s.asUser(exec.Command(beside(t, "sshd", "scp"), "-S", beside(t, "sshd", "ssh"), "-F", config, "-l", "131072", from, to)))
		waitUntil(t, scp, "the copy is under way", func() bool { return size() > 1<<20 })
		kill()
		unfinished := size() < len(data)/2
		scp.MustExit(0)
		if got, err := os.ReadFile(copied); !bytes.Equal(got, data) {
			t.Fatalf("the copy to %s differs: %d of %d bytes, and %v", to, len(got), len(data), err)
		}
		rig.Must(t, os.Remove(copied))
		return unfinished
	})
}
