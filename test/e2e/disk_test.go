//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

func TestTheFounderWithoutItsDiskFoundsNoSecondCluster(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3)
	p, stillBanned := newEchoPair(t, c), banMallory(t, c)
	id, founder := c.Status().Cluster, c.Nodes[0]
	c.KillAll()
	rig.Must(t, os.RemoveAll(founder.Dir))

	founder.Start()
	founder.WaitFor("a new cluster needs every node in --peers")
	rig.Must(t, founder.Probe("/readyz", http.StatusServiceUnavailable))
	c.StartAll()
	if status := c.Status(); status.Cluster != id || len(status.Nodes) != 3 {
		t.Fatalf("cluster %s became %+v", id, status)
	}
	c.CompareStates()

	// The quorum now needs the new disk's vote.
	c.Nodes[1].Kill()
	callEcho(t, c.Login(p.consumerConfig))
	stillBanned()
}

func TestADamagedStoreIsRefusedAndItsAdviceWorks(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3)
	stillBanned := banMallory(t, c)
	c.CompareStates()
	n := c.Leader()
	n.Kill()
	files, _ := filepath.Glob(filepath.Join(n.Dir, "raft-*", "raft.db"))
	if len(files) != 1 {
		t.Fatalf("found the logs %q", files)
	}
	intact, err := os.ReadFile(files[0])
	rig.Must(t, err)

	for name, damaged := range map[string][]byte{
		"one letter changed": bytes.ReplaceAll(intact, []byte("mallory"), []byte("mallorz")),
		"cut short":          intact[:3*os.Getpagesize()],
		"emptied":            nil,
	} {
		rig.Must(t, os.WriteFile(files[0], damaged, 0o600))
		n.Start()
		if code := n.Wait(); code != 1 {
			t.Fatalf("with its log %s, the node exited with %d", name, code)
		}
		mustContain(t, n.Stderr.String(), "damaged", "move the folder away")
	}
	rig.Must(t, os.Rename(n.Dir, n.Dir+".damaged"))
	c.StartAll()
	c.CompareStates()
	stillBanned()
}

func TestAFullDiskIsReportedAndStopsNoCall(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{3, 1} {
		t.Run(fmt.Sprint("cluster of ", nodes), func(t *testing.T) {
			c := rig.New(t, rig.Options{Nodes: nodes})
			full := c.Nodes[0]
			full.Dir = t.TempDir()
			if err := syscall.Mount("soe-test", full.Dir, "tmpfs", 0, "size=4m"); err != nil {
				t.Skip("a small disk needs root:", err)
			}
			t.Cleanup(func() { rig.Must(t, syscall.Unmount(full.Dir, syscall.MNT_DETACH)) })
			c.StartAll()
			p := newEchoPair(t, c)
			sessions := p.sessions()
			_, err := c.Admin().Transfer(rig.Context(t), full.Name)
			rig.Must(t, err)

			filler := filepath.Join(full.Dir, "filler")
			if err := os.WriteFile(filler, make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("filling the disk: %v", err)
			}
			// Nothing is being written, and the node must still notice.
			full.WaitFor("less than 1 MiB is free")
			if nodes > 1 {
				rig.Eventually(t, func() error { return full.Probe("/readyz", http.StatusServiceUnavailable) })
			}
			// The log has free pages to use up before a write fails.
			apps := 0
			rig.Eventually(t, func() error {
				ctx, cancel := context.WithTimeout(context.Background(), time.Second)
				defer cancel()
				apps++
				_, _, _ = c.Admin().AddApp(ctx, fmt.Sprint("app-", apps))
				p.call()
				if !strings.Contains(full.Stderr.String(), "no space left") {
					return errors.New("the node has not logged a failed write")
				}
				return nil
			})
			if nodes > 1 {
				c.AddApp("while-full")
				rig.Eventually(t, func() error {
					if !slices.ContainsFunc(c.Status().Nodes, func(s admin.NodeStatus) bool { return s.StoreError != "" }) {
						return errors.New("the status shows no full disk")
					}
					return nil
				})
				_, stderr := c.Run(0, "status")
				mustContain(t, stderr, full.Name+" cannot write to its disk", "no space left")
			}
			// This is long enough for a node that cannot write to lose the leadership.
			for end := time.Now().Add(2500 * time.Millisecond); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
				p.call()
			}
			if nodes == 1 {
				rig.Must(t, full.Probe("/readyz", http.StatusOK))
			}

			rig.Must(t, os.Remove(filler))
			c.AddApp("afterwards")
			c.WaitHealthy()
			c.CompareStates()
			p.call()
			if p.sessions() != sessions {
				t.Errorf("the sessions were %v and are %v", sessions, p.sessions())
			}
		})
	}
}
