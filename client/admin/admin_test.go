package admin_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cluster"
	"github.com/soe-router/soe/soetest"
)

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A cutter breaks a client's connection when a request that holds some text passes.
type cutter struct {
	// mu guards text, deliver and then, which arm sets.
	mu      sync.Mutex
	text    string
	deliver bool
	then    func()

	cuts atomic.Int32
	down atomic.Bool // new connections fail
}

// arm makes the next such request get no answer, after it has arrived or not.
// The connection breaks once then has returned.
func (c *cutter) arm(text string, deliver bool, then func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text, c.deliver, c.then = text, deliver, then
}

// A cutConn is a connection that its cutter can break.
type cutConn struct {
	net.Conn
	*cutter
	discardReads atomic.Bool
}

func (c *cutConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.text == "" || !bytes.Contains(p, []byte(c.text)) {
		return c.Conn.Write(p)
	}
	c.text = ""
	c.cuts.Add(1)
	c.discardReads.Store(true)
	defer c.Close()
	defer c.then()
	if !c.deliver {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *cutConn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil {
			return 0, err
		} else if !c.discardReads.Load() {
			return n, nil
		}
	}
}

// dialCut returns an admin client whose connections a cutter can break.
func dialCut(t *testing.T, c *soetest.Cluster) (*admin.Client, *cutter) {
	cut := &cutter{}
	conn, err := admin.Dial(testContext(t), admin.Config{Seeds: c.Seeds(), Key: c.AdminKey(),
		Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
			if cut.down.Load() {
				return nil, errors.New("the link is down")
			}
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &cutConn{Conn: conn, cutter: cut}, nil
		}})
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn, cut
}

// onceRecorded returns a function that waits for one more admin change than there is now.
func onceRecorded(t *testing.T, observer *admin.Client) func() {
	ctx := testContext(t)
	before, err := observer.Audit(ctx)
	must(t, err)
	return func() {
		for {
			if now, err := observer.Audit(ctx); err != nil || len(now) > len(before) {
				return
			}
		}
	}
}

// wantLogin fails the test unless the key works.
func wantLogin(t *testing.T, c *soetest.Cluster, app, key string) {
	t.Helper()
	conn, err := client.Dial(testContext(t), client.Config{Seeds: c.Seeds(), App: app, Key: key})
	must(t, err)
	conn.Close()
}

func TestANewKeyWorksWhetherTheRequestOrItsAnswerWasLost(t *testing.T) {
	c := soetest.NewNode(t)
	conn, cut := dialCut(t, c)
	for _, arrives := range []bool{true, false} {
		arm := func() {
			if arrives {
				cut.arm("public_key", true, onceRecorded(t, c.Admin()))
			} else {
				cut.arm("public_key", false, func() {})
			}
		}
		name := fmt.Sprint("arrives-", arrives)
		arm()
		app, first, err := conn.AddApp(testContext(t), name)
		must(t, err)
		if app.ID == 0 {
			t.Errorf("%s has no id", name)
		}
		arm()
		_, second, err := conn.RotateKey(testContext(t), name, time.Hour)
		must(t, err)
		wantLogin(t, c, name, first)
		wantLogin(t, c, name, second)
	}
	if n := cut.cuts.Load(); n != 4 {
		t.Errorf("the connection was cut %d times", n)
	}
}

func TestALostAddDoesNotClaimSomeoneElsesApp(t *testing.T) {
	c := soetest.NewNode(t)
	theirs := c.AddApp("taken")
	conn, cut := dialCut(t, c)
	cut.arm("public_key", false, func() {})
	if _, key, err := conn.AddApp(testContext(t), "taken"); !errors.Is(err, client.ErrConflict) || key != "" {
		t.Errorf("got key %q and %v", key, err)
	}
	wantLogin(t, c, "taken", theirs.Key)
}

func TestAKeyIsReturnedEvenIfTheOutcomeStaysUnknown(t *testing.T) {
	c := soetest.NewNode(t)
	conn, cut := dialCut(t, c)
	ctx, cancel := context.WithCancel(testContext(t))
	recorded := onceRecorded(t, c.Admin())
	cut.arm("public_key", true, func() {
		cut.down.Store(true)
		recorded()
		cancel()
	})
	_, key, err := conn.AddApp(ctx, "billing")
	if !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Fatalf("got %v", err)
	}
	wantLogin(t, c, "billing", key)
}

func TestALostReadIsRepeatedAndALostChangeIsNot(t *testing.T) {
	c := soetest.NewNode(t)
	c.AddApp("billing")
	conn, cut := dialCut(t, c)
	cut.arm("billing", false, func() {})
	if err := conn.RemoveApp(testContext(t), "billing"); !errors.Is(err, client.ErrOutcomeUnknown) || !client.MaybeRan(err) {
		t.Errorf("the change: %v", err)
	}
	cut.arm("billing", true, func() {})
	if app, err := conn.App(testContext(t), "billing"); err != nil || app.Name != "billing" || cut.cuts.Load() != 2 {
		t.Errorf("the read: %+v, %v, after %d cuts", app, err, cut.cuts.Load())
	}
}

func TestListsAndBackupsSpanManyPages(t *testing.T) {
	conn, ctx := soetest.NewNode(t).Admin(), testContext(t)
	apps := make([]admin.App, 1234)
	for i := range apps {
		apps[i] = admin.App{Name: fmt.Sprintf("z%04d", i), PublicKey: make([]byte, 32)}
		for range 40 {
			apps[i].MayCall = append(apps[i].MayCall, admin.NewKey()) // any text that does not compress
		}
	}
	_, err := conn.PutApps(ctx, apps...)
	must(t, err)
	listed, err := conn.Apps(ctx)
	must(t, err)
	if len(listed) != len(apps)+1 || listed[0].Name != "console" || listed[len(apps)].Name != "z1233" {
		t.Errorf("listed %d apps", len(listed))
	}

	var backup bytes.Buffer
	size, err := conn.Backup(ctx, &backup)
	must(t, err)
	if size != int64(backup.Len()) || size <= 1<<20 {
		t.Errorf("it wrote %d bytes and said %d; the test needs more than one piece", backup.Len(), size)
	}
	if summary, err := cluster.CheckBackup(&backup); err != nil || summary.Apps != len(apps) {
		t.Errorf("the backup: %+v, %v", summary, err)
	}
}

func TestReadsOutlastTheLeaderAndStatusOutlastsTheQuorum(t *testing.T) {
	c := soetest.NewCluster(t, 3)
	c.AddApp("billing")
	conn := c.Admin()
	c.Stop(c.Leader())
	_, err := conn.App(testContext(t), "billing")
	must(t, err)

	c.Stop(c.Leader())
	for name, get := range map[string]func(context.Context) (admin.Status, error){
		"connected": conn.Status,
		"dialing": func(ctx context.Context) (admin.Status, error) {
			return admin.GetStatus(ctx, admin.Config{Seeds: c.Seeds(), Key: c.AdminKey()})
		},
	} {
		ctx := testContext(t)
		status, err := get(ctx)
		if !errors.Is(err, client.ErrUnavailable) || status.Leader != "" || len(status.Nodes) != 3 || ctx.Err() != nil {
			t.Errorf("%s: %+v, %v (context: %v)", name, status, err, ctx.Err())
		}
	}
}

func TestConnIsAnOrdinaryClientOfTheSameSession(t *testing.T) {
	c, ctx := soetest.NewNode(t), testContext(t)
	mux := client.NewMux()
	mux.Handle("double", client.Func(func(_ context.Context, n int) (int, error) { return 2 * n, nil }))
	c.Dial("billing", mux)
	states := make(chan client.Status, 10)
	operator, err := admin.Dial(ctx, admin.Config{Seeds: c.Seeds(), Key: c.AdminKey(), OnState: func(s client.Status) { states <- s }})
	must(t, err)
	conn := operator.Conn()
	if got, want := <-states, conn.Status(); got != want || got.State != client.Connected {
		t.Errorf("OnState got %+v, and the status is %+v", got, want)
	}
	if n, err := client.Invoke[int](ctx, conn, "billing", "double", 21); n != 42 {
		t.Errorf("got %d, %v", n, err)
	}

	cause := errors.New("no longer needed")
	cancelled, cancel := context.WithCancelCause(ctx)
	cancel(cause)
	if _, err := conn.Call(cancelled, "billing", "double", nil); !errors.Is(err, client.ErrCanceled) || !errors.Is(err, cause) {
		t.Errorf("a cancelled call: %v", err)
	}
	must(t, operator.Close())
	_, err = conn.Call(ctx, "billing", "double", nil)
	if !errors.Is(err, client.ErrClosed) || err.Error() != "closed: the client is closed" || errors.Unwrap(err) != nil {
		t.Errorf("a call after Close: %v", err)
	}
}
