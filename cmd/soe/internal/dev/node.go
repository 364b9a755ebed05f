package dev

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/cmd/soe/internal/procgroup"
)

type node struct {
	Node        // Cluster.mu guards its PID.
	peer string // the address for Raft
}

// planNodes chooses the nodes' addresses. n1 gets the default ports, and each later node
// the next ones up. A port that is taken is replaced by a random one.
func planNodes(dir string, options Options) ([]*node, error) {
	// Each port stays open until all are chosen, so that none is chosen twice.
	var listeners []net.Listener
	defer func() {
		for _, l := range listeners {
			l.Close()
		}
	}()
	var failure error
	reserve := func(port int) string {
		var err error
		for try := range 100 {
			if try > 0 || options.AnyPorts {
				// This range is below the ephemeral ports. An outgoing connection could
				// otherwise take the port of a node that is down.
				port = 10000 + rand.IntN(22000)
			}
			var l net.Listener
			l, err = net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
			if err == nil {
				listeners = append(listeners, l)
				return l.Addr().String()
			}
		}
		failure = fmt.Errorf("finding a free port: %w", err)
		return ""
	}
	nodes := make([]*node, options.Nodes)
	for i := range nodes {
		name := "n" + strconv.Itoa(i+1)
		nodes[i] = &node{
			Node: Node{
				Name: name, Address: reserve(7420 + 10*i), HTTP: reserve(7480 + i), Gateway: reserve(7490 + i),
				Log: filepath.Join(dir, name+".log"),
			},
			peer: reserve(7421 + 10*i),
		}
	}
	return nodes, failure
}

// run runs a node's process until it ends, and returns a description of how it ended.
func (c *Cluster) run(n *node, started func(pid int)) string {
	program, err := os.Executable()
	if err != nil {
		return err.Error()
	}
	log, err := os.OpenFile(n.Log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err.Error()
	}
	defer log.Close()

	cmd := procgroup.Command(c.ctx, program, c.serverArgs(n)...)
	cmd.Stdout, cmd.Stderr = log, log
	// The user's own settings are for other clusters. Keys stay off the command line.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SOE_") })
	cmd.Env = append(cmd.Env, "SOE_ADMIN_KEY="+c.AdminKey, "SOE_CLUSTER_KEY="+c.clusterKey)
	// However this process ends, the pipe closes, and --exit-with-stdin then stops the
	// node.
	stdin, err := cmd.StdinPipe()
	if err == nil {
		defer stdin.Close()
		err = cmd.Start()
	}
	if err != nil {
		return err.Error()
	}
	c.mu.Lock()
	n.PID = cmd.Process.Pid
	c.mu.Unlock()
	started(cmd.Process.Pid)
	if err := cmd.Wait(); err != nil {
		return err.Error()
	}
	return "stopped"
}

func (c *Cluster) serverArgs(n *node) []string {
	var peers []string
	for _, other := range c.nodes {
		peers = append(peers, other.peer)
	}
	args := []string{
		"server", "--name", n.Name, "--data-dir", filepath.Join(c.Dir, n.Name), "--exit-with-stdin",
		"--listen", n.Address, "--http-listen", n.HTTP, "--peer-listen", n.peer, "--gossip-listen", "127.0.0.1:0",
		"--gateway-listen", n.Gateway, "--gateway-origins", "http://localhost:*,http://127.0.0.1:*",
	}
	if len(peers) > 1 {
		args = append(args, "--peers", strings.Join(peers, ","))
	}
	return append(args, c.options.ServerArgs...)
}

// ready reports whether the node's readiness probe succeeds.
func (n *node) ready(ctx context.Context) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.HTTP+"/readyz", nil)
	if err != nil {
		return false
	}
	probe := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := probe.Do(req)
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// logTail returns the last lines of the node's log. An error quotes them, because the
// log is removed with the cluster.
func (n *node) logTail() string {
	log, err := os.ReadFile(n.Log)
	if errors.Is(err, os.ErrNotExist) {
		return "(it has none)"
	} else if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(lines[max(len(lines)-8, 0):], "\n")
}
