// Package formats holds a data folder and a backup of each released format, and
// shows that this version opens them whole. Never change or remove a fixture.
// For a new format, add one with:
//
//	go test ./test/formats -run TestWrite -write NAME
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

// A testNode is a running node with an admin client. Its methods end the test on an
// error.
type testNode struct {
	*testing.T
	ctx   context.Context
	node  *server.Node
	admin *admin.Client
}

// startNode runs a cluster of one on the data folder until the test ends.
func startNode(t *testing.T, dir string) testNode {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	node, err := server.Start(server.Config{
		Name: "n1", DataDir: dir, Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", AdminKey: adminKey,
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	must(t, err)
	t.Cleanup(func() { _ = node.Close() })
	a, err := admin.Dial(ctx, admin.Config{Seeds: []string{node.ClientAddress()}, Key: adminKey})
	must(t, err)
	t.Cleanup(func() { _ = a.Close() })
	return testNode{t, ctx, node, a}
}

func (n testNode) dial(cfg client.Config) *client.Client {
	n.Helper()
	cfg.Seeds, cfg.Key = []string{n.node.ClientAddress()}, appKey
	c, err := client.Dial(n.ctx, cfg)
	must(n.T, err)
	n.Cleanup(func() { _ = c.Close() })
	return c
}

func (n testNode) post(shop *client.Client, payload string) {
	n.Helper()
	must(n.T, shop.Post(n.ctx, "mail", "send", []byte(payload), client.OrderKey("ada"), client.Header("lang", "en")))
}

func (n testNode) parked() []admin.Message {
	n.Helper()
	page, err := n.admin.Peek(n.ctx, admin.MessageQuery{Selection: admin.Selection{App: "mail", Parked: true}})
	must(n.T, err)
	return page.Messages
}

// check looks for everything that TestWrite stored, and requires the waiting messages to
// be delivered in order.
func (n testNode) check(waiting ...string) {
	n.Helper()
	shop, err := n.admin.App(n.ctx, "shop")
	if err != nil || shop.ID != 3 || !slices.Equal(shop.MayCall, []string{"mail/send"}) {
		n.Errorf("the app shop is %+v, %v", shop.App, err)
	}
	bans, err := n.admin.Bans(n.ctx)
	if err != nil || len(bans) != 1 || bans[0].CIDR != "203.0.113.0/24" || bans[0].Reason != "scanner" {
		n.Errorf("the bans are %+v, %v", bans, err)
	}
	audit, err := n.admin.Audit(n.ctx)
	if err != nil || !slices.ContainsFunc(audit, func(e admin.AuditEntry) bool { return e.Target == "203.0.113.0/24" }) {
		n.Errorf("the record of changes is %+v, %v", audit, err)
	}
	if parked := n.parked(); len(parked) != 1 || string(parked[0].Payload) != "poison" || parked[0].Failures != 3 {
		n.Errorf("the parked messages are %+v", parked)
	}

	delivered, mux := make(chan string, len(waiting)), client.NewMux()
	mux.Handle("send", func(_ context.Context, req *client.Request) ([]byte, error) {
		delivered <- req.App + " " + req.OrderKey() + " " + req.Header("lang") + " " + string(req.Payload)
		return nil, nil
	})
	n.dial(client.Config{App: "mail", Services: mux})
	for _, payload := range waiting {
		select {
		case got := <-delivered:
			if want := "shop ada en " + payload; got != want {
				n.Errorf("got the message %q, want %q", got, want)
			}
		case <-n.ctx.Done():
			n.Fatalf("the message %q was not delivered", payload)
		}
	}
}

// eachFixture runs test on the file with the given name in each folder of testdata.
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
		n := startNode(t, dir)
		if found, err := n.admin.Sessions(n.ctx, admin.SessionQuery{Search: "till 7"}); len(found) != 1 {
			t.Errorf("the session is not there: %+v, %v", found, err)
		}
		n.check("first", "second", "third")
	})
}

func TestEveryReleasedBackupRestoresWhole(t *testing.T) {
	eachFixture(t, "soe.backup", func(t *testing.T, path string) {
		backup, err := os.ReadFile(path)
		must(t, err)
		dir := t.TempDir()
		_, err = cluster.Restore(dir, bytes.NewReader(backup))
		must(t, err)
		startNode(t, dir).check("first", "second")
	})
}

// The folder is restored from the backup and then added to, so that it has a
// snapshot, stored messages and log entries that follow them.
func TestWrite(t *testing.T) {
	if *write == "" {
		t.Skip("this writes new fixtures, and runs only with -write")
	}
	out, dir := filepath.Join("testdata", *write), t.TempDir()
	must(t, os.MkdirAll("testdata", 0o755))
	must(t, os.Mkdir(out, 0o755))
	backup := makeBackup(startNode(t, t.TempDir()))
	must(t, os.WriteFile(filepath.Join(out, "soe.backup"), backup, 0o644))

	_, err := cluster.Restore(dir, bytes.NewReader(backup))
	must(t, err)
	n := startNode(t, dir)
	n.post(n.dial(client.Config{App: "shop", Name: "till 7", Grace: time.Minute}), "third")
	must(t, n.node.Close())
	var folder bytes.Buffer
	archive := zip.NewWriter(&folder)
	must(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close()))
	must(t, os.WriteFile(filepath.Join(out, "folder.zip"), folder.Bytes(), 0o644))
}

// makeBackup stores apps, a ban, one parked message and two waiting ones, and returns a
// backup of that.
func makeBackup(n testNode) []byte {
	const century = 100 * 365 * 24 * time.Hour
	_, err := n.admin.PutApps(n.ctx,
		admin.App{Name: "mail", PublicKey: admin.PublicKey(appKey)},
		admin.App{Name: "shop", PublicKey: admin.PublicKey(appKey), MayCall: []string{"mail/send"}})
	must(n.T, err)
	_, err = n.admin.AddBans(n.ctx, admin.Ban{CIDR: "203.0.113.0/24", Reason: "scanner"})
	must(n.T, err)
	_, err = n.admin.SetMailboxLimits(n.ctx, "mail", admin.MailboxLimits{MaxAgeMS: century.Milliseconds(), BackoffMS: 10})
	must(n.T, err)

	refusing := client.NewMux()
	refusing.Handle("send", func(context.Context, *client.Request) ([]byte, error) { return nil, errors.New("no such user") })
	mail, shop := n.dial(client.Config{App: "mail", Services: refusing}), n.dial(client.Config{App: "shop"})
	n.post(shop, "poison")
	for len(n.parked()) == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	must(n.T, mail.Shutdown(n.ctx))
	n.post(shop, "first")
	n.post(shop, "second")
	var backup bytes.Buffer
	_, err = n.admin.Backup(n.ctx, &backup)
	must(n.T, err)
	return backup.Bytes()
}
