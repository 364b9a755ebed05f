//go:build linux

package systemd

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

// A machine's users are the host's from firstID on, which own nothing there.
const firstID, idCount = 1 << 20, 1 << 16

// hosts is every machine's /etc/hosts. The network exists only between their namespaces.
const hosts = `127.0.0.1 localhost
10.99.0.1 operator
10.99.0.10 soe-0
10.99.0.11 soe-1
10.99.0.12 soe-2
`

// A machine is a real systemd in namespaces of its own, with a root folder that outlives a boot.
type machine struct {
	t    *testing.T
	name string
	root string
	init *exec.Cmd // nil while it is off
	log  rig.Output
	// cgroup is the host's folder for the control groups of this boot.
	cgroup string
	boots  int
}

// newMachine makes a machine's root folder. It does not boot it.
func newMachine(t *testing.T, name string) *machine {
	// The machine's root user could not enter a folder of t.TempDir.
	root, err := os.MkdirTemp("", "soe-systemd-")
	rig.Must(t, err)
	m := &machine{t: t, name: name, root: root}
	t.Cleanup(func() {
		if t.Failed() && m.init != nil {
			journal, _ := m.command("journalctl --no-pager -n 60").CombinedOutput()
			t.Logf("the log of %s:\n%s%s", name, &m.log, journal)
		}
		m.powerOff()
		rig.Must(t, os.RemoveAll(root))
	})
	rig.Must(t, os.Chmod(root, 0o755))
	rig.Must(t, os.Chown(root, firstID, firstID))
	for _, folder := range []string{"etc", "root"} {
		rig.Must(t, os.Mkdir(filepath.Join(root, folder), 0o755))
		rig.Must(t, os.Chown(filepath.Join(root, folder), firstID, firstID))
	}
	m.write("/etc/hosts", []byte(hosts), 0o644)
	m.write("/etc/hostname", []byte(name), 0o644)
	return m
}

// write creates a file that belongs to the machine's root user.
func (m *machine) write(path string, data []byte, mode fs.FileMode) {
	m.t.Helper()
	rig.Must(m.t, os.WriteFile(m.root+path, data, mode))
	rig.Must(m.t, os.Chown(m.root+path, firstID, firstID))
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	rig.Must(t, err)
	return data
}

// ownCgroup returns the folder of this process's control group of version 2.
func ownCgroup(t *testing.T) string {
	mount := regexp.MustCompile(`(?m)^\S+ (\S+) cgroup2 `).FindSubmatch(read(t, "/proc/self/mounts"))
	group := regexp.MustCompile(`(?m)^0::(.*)$`).FindSubmatch(read(t, "/proc/self/cgroup"))
	if mount == nil || group == nil {
		t.Fatal("this test needs control groups of version 2")
	}
	return filepath.Join(string(mount[1]), string(group[1]))
}

// powerOn starts the machine's systemd, and does not wait for it.
func (m *machine) powerOn() {
	m.cgroup = filepath.Join(ownCgroup(m.t), "soe-test-"+rand.Text())
	rig.Must(m.t, os.Mkdir(m.cgroup, 0o755))
	for _, name := range []string{".", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"} {
		rig.Must(m.t, os.Chown(filepath.Join(m.cgroup, name), firstID, firstID))
	}
	cgroup, err := os.Open(m.cgroup)
	rig.Must(m.t, err)
	defer cgroup.Close()

	ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: firstID, Size: idCount}}
	cmd := exec.Command("/bin/sh", "-c", string(read(m.t, "testdata/boot.sh")), "boot", m.root)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", []string{path}, &m.log, &m.log
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET |
			syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWCGROUP,
		UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true, Credential: &syscall.Credential{},
		UseCgroupFD: true, CgroupFD: int(cgroup.Fd()), Setsid: true, Pdeathsig: syscall.SIGKILL,
	}
	rig.Must(m.t, cmd.Start())
	m.init = cmd
	m.boots++
}

// waitForSystemd waits until the machine's systemd has started its basic units.
func (m *machine) waitForSystemd() {
	rig.Eventually(m.t, func() error {
		// Until the boot script has become systemd, the mount namespace still has the host's root.
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", m.init.Process.Pid)); string(name) != "systemd\n" {
			return fmt.Errorf("%s has not booted:\n%s", m.name, &m.log)
		}
		return m.command("systemctl is-active basic.target").Run()
	})
}

// powerOff kills all of the machine's processes at once.
func (m *machine) powerOff() {
	if m.init != nil {
		rig.Must(m.t, m.init.Process.Kill())
		_ = m.init.Wait() // It was killed.
		m.init = nil
	}
	var groups []string
	_ = filepath.WalkDir(m.cgroup, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			groups = append(groups, path)
		}
		return nil
	})
	for _, group := range slices.Backward(groups) {
		rig.Eventually(m.t, func() error { return os.Remove(group) })
	}
}

// plugInto connects the machine to the bridge of hub, or makes that bridge if it is the hub.
func (m *machine) plugInto(hub *machine) {
	address := regexp.MustCompile(`(\S+) ` + m.name + "\n").FindStringSubmatch(hosts)[1]
	if m == hub {
		m.ip("link add eth0 type bridge")
	} else {
		// The link of an earlier boot may take a while to go away.
		link := fmt.Sprint(m.name, "-", m.boots)
		hub.ip(fmt.Sprintf("link add %s type veth peer name eth0 netns %d", link, m.init.Process.Pid))
		hub.ip("link set " + link + " master eth0 up")
	}
	m.ip("address add " + address + "/24 dev eth0")
	m.ip("link set eth0 up")
}

// ip runs the host's ip command in the machine's network namespace.
func (m *machine) ip(args string) {
	cmd := exec.Command("nsenter", append([]string{"--net", "--target", fmt.Sprint(m.init.Process.Pid), "ip"}, strings.Fields(args)...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		m.t.Fatalf("ip %s: %v\n%s", args, err, out)
	}
}

const path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"

// command returns a shell script that runs as the machine's root user in /root, and ends at
// its first failure.
func (m *machine) command(script string) *exec.Cmd {
	cmd := exec.CommandContext(rig.Context(m.t), "nsenter", "--all", "--target", fmt.Sprint(m.init.Process.Pid), "/bin/sh", "-ec", "cd /root\n"+script)
	cmd.Env, cmd.WaitDelay = []string{path}, rig.Timeout/10
	return cmd
}

// run runs a script, which must succeed, and returns its output.
func (m *machine) run(script string) string {
	m.t.Helper()
	out, err := m.command(script).CombinedOutput()
	if err != nil {
		m.t.Fatalf("on %s, %s\nended with %v:\n%s", m.name, script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// fails runs a script, which must fail and print the given text.
func (m *machine) fails(script, want string) {
	m.t.Helper()
	if out, err := m.command(script).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
		m.t.Fatalf("on %s, %s\nended with %v, and should have failed with %q:\n%s", m.name, script, err, want, out)
	}
}

// waitFor runs a script until it succeeds.
func (m *machine) waitFor(script string) {
	m.t.Helper()
	rig.Eventually(m.t, func() error {
		if out, err := m.command(script).CombinedOutput(); err != nil {
			return fmt.Errorf("on %s, %s: %w\n%s", m.name, script, err, out)
		}
		return nil
	})
}

// property returns a property of the unit soe.
func (m *machine) property(name string) string {
	m.t.Helper()
	return m.run("systemctl show soe --value --property " + name)
}
