package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/soetest"
)

func TestIfVersionRefusesAChangeAfterAnother(t *testing.T) {
	s := adminShell(t, soetest.NewNode(t))
	s.ok("app", "add", "shop")
	version := func() string { return fmt.Sprint("--if-version=", asJSON[admin.App](s, "app", "show", "shop").Version) }
	stale := version()
	s.ok("app", "update", "shop", "--may-call", "mail", stale)
	for _, command := range []string{
		"app update shop --may-call stock", "app rotate-key shop", "mailbox set shop --attempts 4",
		"mailbox set ann@shop --reset --attempts 5", "app remove shop",
	} {
		s.start(append(strings.Fields(command), stale)...).exits(exitFailed, "nothing was changed")
		s.ok(append(strings.Fields(command), version())...)
	}
}

func TestAResetWithNewLimitsIsOneChange(t *testing.T) {
	s := adminShell(t, soetest.NewNode(t))
	s.ok("app", "add", "shop")
	s.ok("mailbox", "set", "ann@shop", "--max-messages", "7")
	before := asJSON[admin.App](s, "app", "show", "shop").Version
	limits := asJSON[admin.MailboxLimits](s, "mailbox", "set", "ann@shop", "--reset", "--attempts", "5")
	if after := asJSON[admin.App](s, "app", "show", "shop").Version; after != before+1 || limits.MaxMessages == 7 || limits.Attempts != 5 {
		t.Errorf("the version went from %d to %d, and the limits are %+v", before, after, limits)
	}
}

func TestConcurrentEditsOfPermissionsAreAllKept(t *testing.T) {
	s := adminShell(t, soetest.NewNode(t))
	s.ok("app", "add", "shop")
	var jobs []*job
	for i := range 10 {
		jobs = append(jobs, s.start("app", "update", "shop", "--add-may-call", fmt.Sprint("app", i)))
	}
	for _, j := range jobs {
		j.exits(exitDone)
	}
	if got := asJSON[admin.App](s, "app", "show", "shop").MayCall; len(got) != len(jobs) {
		t.Errorf("the app may call %q", got)
	}
}

func TestASecondRotationCanKeepTheKeyInUseAndWarnsOtherwise(t *testing.T) {
	c := soetest.NewNode(t)
	s, inUse := adminShell(t, c), c.AddApp("shop")
	s.ok("app", "rotate-key", "shop")
	s.ok("app", "rotate-key", "shop", "--keep-previous")
	if app := asJSON[admin.App](s, "app", "show", "shop"); string(app.PreviousKey) != string(admin.PublicKey(inUse.Key)) {
		t.Errorf("the key in use is not the previous one of %+v", app)
	}
	s.start("app", "rotate-key", "shop").exits(exitDone, "stops at once")
}

func TestASecondBanKeepsTheReasonAndWarnsIfItIsShorter(t *testing.T) {
	c := soetest.NewNode(t)
	s := adminShell(t, c)
	c.AddApp("till")
	s.ok("ban", "add", "--app", "till", "--reason", "stolen key")
	s.start("ban", "add", "--app", "till", "--for", "1h").exits(exitDone, `till is banned until the ban is lifted, for the reason "stolen key"`)
	if out := s.start("ban", "add", "--app", "till", "--for", "2h").exits(exitDone).stderr.String(); out != "" {
		t.Errorf("a longer ban said %q", out)
	}
	if bans := asJSON[[]admin.Ban](s, "ban", "list"); len(bans) != 1 || bans[0].Reason != "stolen key" || bans[0].Expires.IsZero() {
		t.Errorf("the bans are %+v", bans)
	}
	s.start("ban", "add", "--app", "till", "--reason", "another").exits(exitDone, "stolen key")
	if bans := asJSON[[]admin.Ban](s, "ban", "add", "--app", "till", "--reason", ""); bans[0].Reason != "" {
		t.Errorf("an empty reason left %+v", bans)
	}

	s.ok("ban", "add", "--app", "ann@till")
	s.start("ban", "remove", "--app", "ann@till").exits(exitDone, "1 other ban: till is banned")
	s.ok("ban", "add", "--cidr", "192.0.2.0/24")
	s.ok("ban", "add", "--cidr", "192.0.2.7")
	s.start("ban", "remove", "--cidr", "192.0.2.7").exits(exitDone, "1 other ban: 192.0.2.0/24 is banned")
	s.start("ban", "add", "--app", "192.0.2.7").exits(exitDone, "use --cidr")
}
