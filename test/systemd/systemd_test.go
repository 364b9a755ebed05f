//go:build linux

// Package systemd follows docs/systemd.md on three machines that each run a real systemd.
// "make systemd" runs it.
package systemd

import (
	"encoding/json"
	"flag"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/certs"
	"github.com/soe-router/soe/test/rig"
)

var enabled = flag.Bool("systemd", false, "run the test, which needs root, systemd and iproute2")

func TestMain(m *testing.M) { os.Exit(rig.Main(m.Run)) }

// A guide holds the shell commands of docs/systemd.md.
type guide struct{ makeKeys, install, status, restart string }

func readGuide(t *testing.T) guide {
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(read(t, "../../docs/systemd.md")), -1)
	if len(blocks) != 4 {
		t.Fatalf("the guide has %d blocks of commands, and this test knows 4", len(blocks))
	}
	return guide{blocks[0][1], blocks[1][1], blocks[2][1], blocks[3][1]}
}

// A site is the guide's three hosts, and the machine of an operator, which also joins them.
type site struct {
	t        *testing.T
	guide    guide
	operator *machine
	nodes    []*machine
}

// adminEnv lets the soe commands that follow it reach the cluster.
const adminEnv = "export SOE_SEEDS=soe-0:7420,soe-1:7420,soe-2:7420 SOE_ADMIN_KEY_FILE=/root/admin.key SOE_TIMEOUT=1m\n"

// newSite boots the machines, and gives each the folder that the guide starts with.
func newSite(t *testing.T) *site {
	s := &site{t: t, guide: readGuide(t), operator: newMachine(t, "operator")}
	for _, name := range []string{"soe-0", "soe-1", "soe-2"} {
		s.nodes = append(s.nodes, newMachine(t, name))
	}
	all := append([]*machine{s.operator}, s.nodes...)
	program := read(t, rig.Binary(t))
	for _, m := range all {
		m.write("/root/soe", program, 0o755)
		m.write("/root/soe.service", read(t, "../../deploy/systemd/soe.service"), 0o644)
		m.write("/root/soe.yaml", read(t, "../../deploy/systemd/soe.yaml"), 0o644)
		m.powerOn()
	}
	for _, m := range all {
		m.waitForSystemd()
		m.plugInto(s.operator)
	}
	s.operator.run(s.guide.makeKeys + "cp soe /usr/local/bin/")
	for _, m := range s.nodes {
		for _, key := range []string{"/root/admin.key", "/root/cluster.key"} {
			m.write(key, read(t, s.operator.root+key), 0o600)
		}
	}
	return s
}

func (s *site) leader() *machine {
	var status struct{ Leader string }
	rig.Must(s.t, json.Unmarshal([]byte(s.operator.run(adminEnv+"soe status -o json 2>/dev/null")), &status))
	return s.nodes[slices.IndexFunc(s.nodes, func(m *machine) bool { return m.name == status.Leader })]
}

// startLoad starts "soe verify", and returns the function that stops it and checks its report.
func (s *site) startLoad() (finish func()) {
	s.operator.run(adminEnv + "soe verify --callers 8 --pause 10ms -o json >report.json 2>verify.log & echo $! >verify.pid")
	s.operator.waitFor("grep 'Break the cluster now' verify.log")
	return func() {
		s.operator.run("kill -TERM $(cat verify.pid)")
		s.operator.waitFor("grep -x } report.json")
		var report struct {
			OK bool
			verify.Counts
		}
		text := read(s.t, s.operator.root+"/root/report.json")
		if err := json.Unmarshal(text, &report); err != nil || !report.OK || report.Calls == 0 || report.Messages == 0 {
			s.t.Errorf("soe verify reported %s%s", text, s.operator.run("cat verify.log"))
		}
		s.t.Logf("%d calls and %d messages were checked", report.Calls, report.Messages)
	}
}

func TestTheGuideOnThreeMachines(t *testing.T) {
	if !*enabled {
		t.Skip(`"make systemd" runs this`)
	}
	s := newSite(t)
	step := func(name string, run func()) {
		started := time.Now()
		run()
		t.Logf("%s: %v", name, time.Since(started).Round(time.Millisecond))
	}
	step("install", s.install)
	finishLoad := s.startLoad()
	step("restart each node", s.restartEachNode)
	step("kill the leader", s.killTheLeader)
	step("reboot the leader", s.rebootTheLeader)
	step("refuse bad settings", s.refuseBadSettings)
	finishLoad()
	step("confine the node", s.confineTheNode)
	step("reload certificates", s.reloadCertificates)
	step("recover as root", s.recoverAsRoot)
}

// install checks that a node is not reported as started before it has a cluster.
func (s *site) install() {
	first := s.nodes[0]
	first.run(s.guide.install)
	if complaints := first.run("systemd-analyze verify /etc/systemd/system/soe.service"); complaints != "" {
		s.t.Errorf("systemd-analyze says:\n%s", complaints)
	}
	first.waitFor("systemctl show soe --property StatusText | grep 'waiting to join'")
	if state := first.property("ActiveState"); state != "activating" {
		s.t.Errorf("without its peers, the node is %s", state)
	}
	for _, m := range s.nodes[1:] {
		m.run(s.guide.install)
	}
	if status := first.run(s.guide.status); !strings.Contains(status, "leader") {
		s.t.Errorf("the status is:\n%s", status)
	}
	for _, m := range s.nodes {
		m.waitFor("systemctl is-active soe")
	}
}

// restartEachNode installs the program again, and waits for nothing but systemctl.
func (s *site) restartEachNode() {
	for _, m := range s.nodes {
		before := m.property("MainPID")
		m.run("install -m 755 soe /usr/local/bin/\n" + s.guide.restart)
		if m.property("MainPID") == before {
			s.t.Errorf("%s was not restarted", m.name)
		}
		m.waitFor("journalctl -u soe | grep msg=stopping")
		m.run("journalctl -u soe >journal; ! grep -i 'failed with\\|killing\\|not permitted' journal")
	}
}

func (s *site) killTheLeader() {
	leader := s.leader()
	leader.run("systemctl kill --signal KILL soe")
	leader.waitFor("systemctl show soe --property NRestarts | grep =1; systemctl is-active soe")
}

// rebootTheLeader also has the node start before its machine has an address.
func (s *site) rebootTheLeader() {
	leader := s.leader()
	leader.powerOff()
	leader.powerOn()
	leader.waitForSystemd()
	leader.waitFor("systemctl show soe --property StatusText | grep 'waiting to join'")
	leader.plugInto(s.operator)
	leader.waitFor("systemctl is-active soe")
}

// refuseBadSettings checks that a mistake stops neither a restart's node nor a reload's.
func (s *site) refuseBadSettings() {
	m := s.nodes[0]
	before := m.property("MainPID")
	m.run("echo 'max-memroy: 4GiB' >>/etc/soe/soe.yaml")
	m.fails(s.guide.restart, "max-memroy")
	m.fails("systemctl reload soe", "failed")
	m.run("cp soe.yaml /etc/soe/; chgrp root /etc/soe/cluster.key")
	m.fails(s.guide.restart, "cluster.key: permission denied")
	m.run("chgrp soe /etc/soe/cluster.key; systemctl reload soe")
	if m.property("MainPID") != before {
		s.t.Error("the node did not keep running")
	}
}

// confineTheNode checks that the unit's sandbox is in force, and that the guide's ways to widen it work.
func (s *site) confineTheNode() {
	m := s.nodes[0]
	pid := m.property("MainPID")
	status := m.run("cat /proc/" + pid + "/status")
	for _, want := range []string{"NoNewPrivs:\t1", "Seccomp:\t2", "CapBnd:\t0000000000000000", "Uid:\t" + m.run("id -u soe")} {
		if !strings.Contains(status, want) {
			s.t.Errorf("the node's process lacks %q:\n%s", want, status)
		}
	}
	m.fails("touch /proc/"+pid+"/root/etc/soe/new", "Read-only file system")

	m.run(`systemctl stop soe
		mkdir -p /srv /etc/systemd/system/soe.service.d
		mv /var/lib/soe /srv/soe
		sed -i 's|/var/lib/soe|/srv/soe|; s|^#gateway-listen.*|gateway-listen: ":443"|' /etc/soe/soe.yaml
		printf '%s\n' '[Service]' ReadWritePaths=/srv/soe AmbientCapabilities=CAP_NET_BIND_SERVICE CapabilityBoundingSet=CAP_NET_BIND_SERVICE \
			>/etc/systemd/system/soe.service.d/override.conf
		systemctl daemon-reload
		systemctl start soe`)
}

// reloadCertificates turns on every setting that soe.yaml suggests, and then replaces the certificate.
func (s *site) reloadCertificates() {
	m, authority := s.nodes[1], certs.NewAuthority()
	installPair := func(cert, key []byte) {
		m.write("/root/node.crt", cert, 0o600)
		m.write("/root/node.key", key, 0o600)
		m.run("install -m 640 -g soe node.crt node.key /etc/soe/")
	}
	first, second := authority.Issue(m.name), authority.Issue(m.name)
	installPair(first.CertPEM, first.KeyPEM)
	m.run("sed -i 's/^#\\([a-z]\\)/\\1/' /etc/soe/soe.yaml\n" + s.guide.restart)
	m.run("test -f /var/log/soe/access.log")
	before := m.property("MainPID")
	installPair(second.CertPEM, first.KeyPEM)
	m.fails("systemctl reload soe", "failed")
	installPair(second.CertPEM, second.KeyPEM)
	m.run("systemctl reload soe")
	m.waitFor("journalctl -u soe | grep 'reloaded the TLS certificate.*changed='") // Only SIGHUP logs "changed".
	if m.property("MainPID") != before {
		s.t.Error("the node did not keep running")
	}
}

// recoverAsRoot checks that the check reports files that the node's user cannot use.
func (s *site) recoverAsRoot() {
	m := s.nodes[2]
	m.run("systemctl stop soe; soe recover --data-dir /var/lib/soe --yes")
	m.fails(s.guide.restart, "this user cannot write to the data folder")
	m.run("chown -R soe: /var/lib/soe; runuser -u soe -- soe server --config /etc/soe/soe.yaml --check")
}
