//go:build linux

package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/rig"
)

// withoutStreams runs test for the first release, which has no streams.
func withoutStreams(t *testing.T, test func(t *testing.T, release, tree version)) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		if !strings.HasSuffix(release.dir, releases[0]) {
			t.Skip("this is about the first release")
		}
		test(t, release, tree)
	})
}

// withEchoStreams makes a client provide "echo" for streams.
func withEchoStreams(cfg client.Config) client.Config {
	cfg.Services = client.NewMux()
	cfg.Services.HandleStream("echo", func(_ context.Context, s *client.Stream) error {
		_, err := io.Copy(s, s)
		return err
	})
	return cfg
}

func mustEcho(t *testing.T, s *client.Stream) {
	t.Helper()
	rig.Must(t, s.SetDeadline(time.Now().Add(rig.Timeout)))
	got := make([]byte, 2)
	_, writeErr := s.Write([]byte("hi"))
	if _, err := io.ReadFull(s, got); err != nil || string(got) != "hi" {
		t.Fatalf("got %q, %v", got, errors.Join(writeErr, err))
	}
}

func mustBeUnsupported(t *testing.T, err error, why string) {
	t.Helper()
	if !errors.Is(err, client.ErrUnsupported) || !strings.Contains(err.Error(), why) {
		t.Errorf("got %v, want unsupported with %q", err, why)
	}
}

func TestStreamsNeedAnUpgradedLeaderAndPassAReleasedFollower(t *testing.T) {
	withoutStreams(t, func(t *testing.T, release, tree version) {
		c := startCluster(t, release, 3)
		upgraded, released := c.Nodes[0], c.Nodes[1]
		upgraded.Stop()
		upgraded.Binary = tree.binary
		c.StartAll()
		makeLeader(t, c, released)
		c.Login(withEchoStreams(c.AddApp("db")))
		cfg, dialer := c.AddApp("shop", "db"), c.NewDialer()
		dialer.AllowOnly(c.Nodes[2].Address())
		cfg.Dialer = dialer.Dial
		shop := c.Login(cfg)
		_, err := shop.OpenStream(rig.Context(t), "db", "echo")
		mustBeUnsupported(t, err, "upgrade the cluster")

		makeLeader(t, c, upgraded)
		var s *client.Stream
		rig.Eventually(t, func() error {
			s, err = shop.OpenStream(rig.Context(t), "db", "echo")
			return err
		})
		mustEcho(t, s)
		makeLeader(t, c, released)
		_, err = s.Read(make([]byte, 1))
		mustBeUnsupported(t, err, "upgrade the cluster")
	})
}

func TestStreamsAvoidAReleasedProviderWhichGoesOnTakingCalls(t *testing.T) {
	withoutStreams(t, func(t *testing.T, release, tree version) {
		c := startCluster(t, tree, 1)
		db := c.AddApp("db")
		c.CommandOf(release.binary, "provide", "echo", "--echo", "--app", "db", "--key", db.Key)
		shop := c.Login(c.AddApp("shop", "db"))
		_, err := shop.Call(rig.Context(t), "db", "echo", nil, client.Wait())
		rig.Must(t, err)
		_, err = shop.OpenStream(rig.Context(t), "db", "echo")
		mustBeUnsupported(t, err, "a client that has no streams")

		c.Login(withEchoStreams(db))
		for range 4 {
			s, err := shop.OpenStream(rig.Context(t), "db", "echo")
			rig.Must(t, err)
			mustEcho(t, s)
		}
		_, err = shop.Call(rig.Context(t), "db", "echo", nil, client.Instance(1))
		rig.Must(t, err)
	})
}

func TestVerifySaysThatAReleasedLeaderHasNoStreamsAndChecksThemOnceOneHas(t *testing.T) {
	withoutStreams(t, func(t *testing.T, release, tree version) {
		c := startCluster(t, release, 1)
		load := startVerify(t, c, []version{tree})
		load.processes[0].WaitFor("not checked while a release without streams leads")
		c.Nodes[0].Stop()
		c.Nodes[0].Binary = tree.binary
		c.StartAll()
		load.waitForStreams()
		rig.Must(t, load.stop())
		var counts verify.Counts
		rig.Must(t, json.Unmarshal([]byte(load.processes[0].Stdout.String()), &counts))
		if counts.UnsupportedStreams == 0 || counts.Streams == 0 {
			t.Errorf("got %+v", counts)
		}
	})
}

func TestALargeCallIsTooLargeForAReleaseAtAnyPointOfItsPath(t *testing.T) {
	withoutStreams(t, func(t *testing.T, release, tree version) {
		const size = 5 << 20 // over the default limit of a payload
		body := filepath.Join(t.TempDir(), "body")
		rig.Must(t, os.WriteFile(body, make([]byte, size), 0o600))
		for _, path := range []struct {
			name                     string
			caller, leader, provider version
		}{{"caller", release, tree, tree}, {"leader", tree, release, tree}, {"provider", tree, tree, release}} {
			t.Run("a released "+path.name, func(t *testing.T) {
				c := startCluster(t, path.leader, 1)
				login := []string{"--app", "files", "--key", c.AddApp("files", "files").Key}
				c.CommandOf(path.provider.binary, slices.Concat([]string{"provide", "zeros"}, login, []string{"--", "xargs", "-I", "N", "head", "-c", "N", "/dev/zero"})...)
				call := func(payload string) *rig.Process {
					return c.CommandOf(path.caller.binary, slices.Concat([]string{"call", "files", "zeros", payload, "--wait"}, login)...)
				}
				if answer, _ := call("3").MustExit(0); !strings.HasPrefix(answer, "\x00\x00\x00") {
					t.Errorf("a small call got %q", answer)
				}
				for _, payload := range []string{"@" + body, strconv.Itoa(size)} {
					p := call(payload)
					if code := p.Wait(); code == 0 || p.Stdout.String() != "" || !strings.Contains(p.Stderr.String(), "too_large") {
						t.Errorf("%s: exit code %d, %d bytes of an answer, and %q", payload, code, len(p.Stdout.String()), &p.Stderr)
					}
				}
			})
		}
	})
}
