package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A tunnel is a system that carries the connections of an unchanged caller to an
// unchanged provider. Its function starts the hops that lead from one address to the other.
type tunnel func(ctx context.Context, t *trial, entry, exit string) error

var tunnels = map[string]tunnel{sysSOE: startSOETunnel, sysSocat: startSocat, sysOpenSSH: startOpenSSH, sysProxy: startProxies}

func (startHops tunnel) start(ctx context.Context, t *trial) (serverInfo, error) {
	addrs, err := freeAddresses(2)
	if err != nil {
		return serverInfo{}, err
	}
	return serverInfo{Callers: addrs[0], Providers: addrs[1]}, startHops(ctx, t, addrs[0], addrs[1])
}

func (tunnel) provide(j job, _ time.Duration) (func() error, error) {
	ln, err := net.Listen("tcp", j.Server.Providers)
	if err != nil {
		return nil, err
	}
	switch j.Shape.Op {
	case opHTTP:
		go serveHTTPEcho(ln)
	case opBulk:
		go acceptAll(ln, func(nc net.Conn) {
			defer nc.Close()
			_ = sink(nc) // the caller notices that the checksum is missing
		})
	default:
		go acceptAll(ln, func(nc net.Conn) { pipe(nc, nc) })
	}
	return ln.Close, nil
}

func (tunnel) dial(j job) (caller, error) {
	if j.Shape.Op == opHTTP {
		return newHTTPCaller(j), nil
	}
	nc, err := net.Dial("tcp", j.Server.Callers)
	return serialRelayCaller{nc, make([]byte, j.Shape.Size)}, err
}

// startSOETunnel starts a node, "soe provide" and "soe forward".
func startSOETunnel(ctx context.Context, t *trial, entry, exit string) error {
	server, err := soeSystem{netpoll: true}.start(ctx, t)
	if err != nil {
		return err
	}
	provide := []string{"provide", service, "--app", providerApp, "--tcp", exit}
	forward := []string{"forward", providerApp, service, "--app", callerApp, "--listen", entry}
	if t.shape.Op == opHTTP {
		provide = []string{"provide", service, "--app", providerApp, "--upstream", "http://" + exit}
		forward = append(forward, "--http")
	}
	start := func(args []string) (*process, error) {
		cmd := exec.Command(t.soe, args...)
		cmd.Env = append(environWithoutSOE(), "SOE_SEEDS="+server.Callers, "SOE_KEY="+server.Key)
		if t.tls != "" {
			cmd.Env = append(cmd.Env, "SOE_TLS_CA="+t.tls.path("ca.crt"))
		}
		return t.spawn(roleServer, cmd)
	}
	provider, err := start(provide)
	if err != nil {
		return err
	}
	if err := provider.awaitLog(ctx, "Providing"); err != nil {
		return err
	}
	forwarder, err := start(forward)
	if err != nil {
		return err
	}
	return forwarder.awaitLog(ctx, entry)
}

// startSocat starts three socat processes in a row, as many hops as SOE has.
func startSocat(ctx context.Context, t *trial, entry, exit string) error {
	between, err := freeAddresses(2)
	if err != nil {
		return err
	}
	addrs := slices.Concat([]string{entry}, between, []string{exit})
	for i, from := range addrs[:3] {
		listen := "TCP4-LISTEN:" + port(from) + ",bind=127.0.0.1,reuseaddr,nodelay,fork"
		p, err := t.spawn(roleServer, exec.Command("socat", "-d", "-d", "-t", "30", "-b", "262144", listen, "TCP4:"+addrs[i+1]+",nodelay"))
		if err != nil {
			return err
		}
		if err := p.awaitLog(ctx, "listening on"); err != nil {
			return err
		}
	}
	return nil
}

// startOpenSSH starts an sshd, an "ssh -R" beside the provider and an "ssh -L" beside the caller.
func startOpenSSH(ctx context.Context, t *trial, entry, exit string) error {
	addrs, err := freeAddresses(2)
	if err != nil {
		return err
	}
	server, middle := addrs[0], addrs[1]
	me, err := user.Current()
	if err != nil {
		return err
	}
	key := filepath.Join(t.dir, "key") // both the host's and the user's
	if out, err := exec.CommandContext(ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).CombinedOutput(); err != nil {
		return fmt.Errorf("ssh-keygen: %w: %s", err, out)
	}
	ssh := func(flag, route string) *exec.Cmd {
		return exec.Command("ssh", "-F", os.DevNull, "-v", "-N", "-i", key, "-p", port(server), flag, route,
			"-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile="+os.DevNull,
			"-o", "ExitOnForwardFailure=yes", me.Username+"@127.0.0.1")
	}
	program, err := exec.LookPath("sshd") // it must be started by its absolute path
	if err != nil {
		return err
	}
	sshd := exec.Command(program, "-D", "-e", "-f", os.DevNull, "-h", key, "-o", "ListenAddress="+server,
		"-o", "AuthorizedKeysFile="+key+".pub", "-o", "StrictModes=no", "-o", "PidFile=none")
	for _, step := range []struct {
		cmd   *exec.Cmd
		ready string
	}{
		{sshd, "Server listening"},
		{ssh("-R", middle+":"+exit), "remote forward success"},
		{ssh("-L", entry+":"+middle), "Entering interactive session"},
	} {
		p, err := t.spawn(roleServer, step.cmd)
		if err != nil {
			return err
		}
		if err := p.awaitLog(ctx, step.ready); err != nil {
			return err
		}
	}
	return nil
}

func port(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }
