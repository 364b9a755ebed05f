// Package formats holds a data folder and a backup of each released format, and
// shows that this version opens them whole. Never change or remove a fixture.
// For a new format, add one with: go test ./test/formats -write NAME
package formats

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/server"
)

var write = flag.String("write", "", "write the fixtures of the present format to testdata/NAME")

// These keys open nothing but the fixtures.
const adminKey, appKey = "the admin key of the fixtures", "the app key of the fixtures"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A stage is a running node with an admin.
type stage struct {
	*testing.T
	ctx   context.Context
	node  *server.Node
	admin *admin.Client
}

func open(t *testing.T, dir string) stage {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	n, err := server.Start(server.Config{
		Name: "n1", DataDir: dir, Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", AdminKey: adminKey,
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	must(t, err)
	t.Cleanup(func() { _ = n.Close() })
	a, err := admin.Dial(ctx, admin.Config{Seeds: []string{n.ClientAddress()}, Key: adminKey})
	must(t, err)
	t.Cleanup(func() { _ = a.Close() })
	return stage{t, ctx, n, a}
}

func (s stage) dial(cfg client.Config) *client.Client {
	s.Helper()
	cfg.Seeds, cfg.Key = []string{s.node.ClientAddress()}, appKey
	c, err := client.Dial(s.ctx, cfg)
	must(s.T, err)
	s.Cleanup(func() { _ = c.Close() })
	return c
}

func (s stage) post(shop *client.Client, payload string) {
	s.Helper()
	must(s.T, shop.Post(s.ctx, "mail", "send", []byte(payload), client.OrderKey("ada"), client.Header("lang", "en")))
}

func (s stage) parked() []admin.Message {
	s.Helper()
	page, err := s.admin.Peek(s.ctx, admin.MessageQuery{Selection: admin.Selection{App: "mail", Parked: true}})
	must(s.T, err)
	return page.Messages
}

// check looks for all that TestWrite put there. The waiting messages are delivered.
func (s stage) check(waiting ...string) {
	s.Helper()
	shop, err := s.admin.App(s.ctx, "shop")
	if err != nil || shop.ID != 3 || !slices.Equal(shop.MayCall, []string{"mail/send"}) {
		s.Errorf("the app shop is %+v, %v", shop.App, err)
	}
	bans, err := s.admin.Bans(s.ctx)
	if err != nil || len(bans) != 1 || bans[0].CIDR != "203.0.113.0/24" || bans[0].Reason != "scanner" {
		s.Errorf("the bans are %+v, %v", bans, err)
	}
	audit, err := s.admin.Audit(s.ctx)
	if err != nil || !slices.ContainsFunc(audit, func(e admin.AuditEntry) bool { return e.Target == "203.0.113.0/24" }) {
		s.Errorf("the record of changes is %+v, %v", audit, err)
	}
	if parked := s.parked(); len(parked) != 1 || string(parked[0].Payload) != "poison" || parked[0].Failures != 3 {
		s.Errorf("the parked messages are %+v", parked)
	}

	delivered, mux := make(chan string, len(waiting)), client.NewMux()
	mux.Handle("send", func(_ context.Context, req *client.Request) ([]byte, error) {
		delivered <- req.App + " " + req.OrderKey() + " " + req.Header("lang") + " " + string(req.Payload)
		return nil, nil
	})
	s.dial(client.Config{App: "mail", Services: mux})
	for _, payload := range waiting {
		select {
		case got := <-delivered:
			if want := "shop ada en " + payload; got != want {
				s.Errorf("got the message %q, want %q", got, want)
			}
		case <-s.ctx.Done():
			s.Fatalf("the message %q was not delivered", payload)
		}
	}
}

func eachFixture(t *testing.T, name string, test func(t *testing.T, path string)) {
	paths, _ := filepath.Glob(filepath.Join("testdata", "*", name))
	if len(paths) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) { test(t, path) })
	}
}

func TestEveryReleasedDataFolderOpensWhole(t *testing.T) {
	eachFixture(t, "folder.zip", func(t *testing.T, path string) {
		archive, err := zip.OpenReader(path)
		must(t, err)
		defer archive.Close()
		dir := t.TempDir()
		must(t, os.CopyFS(dir, archive))
		s := open(t, dir)
		if found, err := s.admin.Sessions(s.ctx, admin.SessionQuery{Search: "till 7"}); len(found) != 1 {
			t.Errorf("the session is not there: %+v, %v", found, err)
		}
		s.check("first", "second", "third")
	})
}

func TestEveryReleasedBackupRestoresWhole(t *testing.T) {
	eachFixture(t, "soe.backup", func(t *testing.T, path string) {
		backup, err := os.ReadFile(path)
		must(t, err)
		dir := t.TempDir()
		_, err = cluster.Restore(dir, bytes.NewReader(backup))
		must(t, err)
		open(t, dir).check("first", "second")
	})
}

// The folder is restored from the backup and then added to, so that it has a
// snapshot, stored messages and log entries that follow them.
func TestWrite(t *testing.T) {
	if *write == "" {
		t.Skip("only with -write")
	}
	out, dir := filepath.Join("testdata", *write), t.TempDir()
	must(t, os.MkdirAll("testdata", 0o755))
	must(t, os.Mkdir(out, 0o755))
	backup := makeBackup(open(t, t.TempDir()))
	must(t, os.WriteFile(filepath.Join(out, "soe.backup"), backup, 0o644))

	_, err := cluster.Restore(dir, bytes.NewReader(backup))
	must(t, err)
	s := open(t, dir)
	s.post(s.dial(client.Config{App: "shop", Name: "till 7", Grace: time.Minute}), "third")
	must(t, s.node.Close())
	var folder bytes.Buffer
	archive := zip.NewWriter(&folder)
	must(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close()))
	must(t, os.WriteFile(filepath.Join(out, "folder.zip"), folder.Bytes(), 0o644))
}

func makeBackup(s stage) []byte {
	const century = 100 * 365 * 24 * time.Hour
	_, err := s.admin.PutApps(s.ctx,
		admin.App{Name: "mail", PublicKey: admin.PublicKey(appKey)},
		admin.App{Name: "shop", PublicKey: admin.PublicKey(appKey), MayCall: []string{"mail/send"}})
	must(s.T, err)
	_, err = s.admin.AddBans(s.ctx, admin.Ban{CIDR: "203.0.113.0/24", Reason: "scanner"})
	must(s.T, err)
	_, err = s.admin.SetMailboxLimits(s.ctx, "mail", admin.MailboxLimits{MaxAgeMS: century.Milliseconds(), BackoffMS: 10})
	must(s.T, err)

	refusing := client.NewMux()
	refusing.Handle("send", func(context.Context, *client.Request) ([]byte, error) { return nil, errors.New("no such user") })
	mail, shop := s.dial(client.Config{App: "mail", Services: refusing}), s.dial(client.Config{App: "shop"})
	for s.post(shop, "poison"); len(s.parked()) == 0; {
		time.Sleep(10 * time.Millisecond)
	}
	must(s.T, mail.Shutdown(s.ctx))
	s.post(shop, "first")
	s.post(shop, "second")
	var backup bytes.Buffer
	_, err = s.admin.Backup(s.ctx, &backup)
	must(s.T, err)
	return backup.Bytes()
}
