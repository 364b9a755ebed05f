package admin_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/soetest"
)

func wantConflict(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, client.ErrConflict) {
		t.Errorf("%s gave %v, and not a conflict", what, err)
	}
}

func TestOfChangesAgainstOneVersionOnlyOneIsMadeUnderAnyLeader(t *testing.T) {
	c, ctx := soetest.NewCluster(t, 3), testContext(t)
	conn := c.Admin()
	app, _, err := conn.AddApp(ctx, "shop")
	must(t, err)
	stale := conn.IfVersion(app.Version)
	var made atomic.Int32
	var admins sync.WaitGroup
	for i := range 8 {
		admins.Go(func() {
			if _, err := stale.UpdateApp(ctx, admin.App{Name: "shop", MayCall: []string{fmt.Sprint("app", i)}}); err == nil {
				made.Add(1)
			} else {
				wantConflict(t, "a concurrent update", err)
			}
		})
	}
	admins.Wait()
	if made.Load() != 1 {
		t.Errorf("%d changes were made", made.Load())
	}
	before, err := conn.App(ctx, "shop")
	must(t, err)

	c.Stop(c.Leader())
	_, err = conn.App(ctx, "shop") // a read waits for the next leader
	must(t, err)
	_, _, err = stale.RotateKey(ctx, "shop", 0)
	wantConflict(t, "RotateKey", err)
	wantConflict(t, "RemoveApp", stale.RemoveApp(ctx, "shop"))
	_, err = conn.IfVersion(before.Version).UpdateApp(ctx, admin.App{Name: "shop", MayCall: []string{}})
	must(t, err)
	// A program that writes back what it has read sets no condition by that.
	_, err = conn.UpdateApp(ctx, before.App)
	must(t, err)
}

func TestALostKeyIsReplacedWithoutEndingTheOneInUse(t *testing.T) {
	c, ctx := soetest.NewNode(t), testContext(t)
	conn, cut := dialCut(t, c)
	app, inUse, err := conn.AddApp(ctx, "shop")
	must(t, err)
	_, _, err = conn.IfVersion(0).ReplaceKey(ctx, "shop", time.Hour)
	wantConflict(t, "replacing the only key", err)

	cut.arm("public_key", true, onceRecorded(t, c.Admin()))
	rotated, lost, err := conn.IfVersion(app.Version).RotateKey(ctx, "shop", time.Hour)
	must(t, err)
	_, _, err = conn.IfVersion(app.Version).RotateKey(ctx, "shop", time.Hour)
	wantConflict(t, "the repeat", err)
	_, next, err := conn.IfVersion(rotated.Version).ReplaceKey(ctx, "shop", time.Hour)
	must(t, err)
	wantLogin(t, c, "shop", inUse)
	wantLogin(t, c, "shop", next)
	if _, err := client.Dial(ctx, client.Config{Seeds: c.Seeds(), App: "shop", Key: lost}); !errors.Is(err, client.ErrBadCredentials) {
		t.Errorf("the lost key gave %v", err)
	}
}

func TestSwapBanChangesOnlyTheBanThatWasRead(t *testing.T) {
	conn, ctx := soetest.NewNode(t).Admin(), testContext(t)
	first := admin.Ban{CIDR: "192.0.2.1", Reason: "scanner", Expires: time.Now().Add(time.Hour)}
	must(t, conn.SwapBan(ctx, nil, &first))
	second := admin.Ban{CIDR: "::ffff:192.0.2.1/128"}
	wantConflict(t, "a second ban", conn.SwapBan(ctx, nil, &second))
	must(t, conn.SwapBan(ctx, &first, &second))
	wantConflict(t, "lifting the first", conn.SwapBan(ctx, &first, nil))
	must(t, conn.SwapBan(ctx, &second, nil))
	if bans, err := conn.Bans(ctx); err != nil || len(bans) != 0 {
		t.Errorf("the bans are %+v, %v", bans, err)
	}
}
