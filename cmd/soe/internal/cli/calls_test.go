package cli

import (
	"regexp"
	"runtime"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/soetest"
)

func TestAFailedCallIsFollowedAndExplainedByTheIDInItsError(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("the provider is a shell command")
	}
	c := soetest.NewNode(t)
	operator := adminShell(t, c).with("SOE_APP", "unread")
	shop := adminShell(t, c).as(c.AddApp("shop", "billing"))
	adminShell(t, c).as(c.AddApp("billing")).start("provide", "charge", "--", "sh", "-c", `printf %s "$SOE_CALL_ID"`)
	follower := operator.start("calls", "--follow", "--failed")
	follower.stderr.waitFor(t, "Following the calls")

	id := shop.ok("call", "billing", "charge", "--wait", "hello")
	contains(t, operator.ok("calls", "--app", "billing"), id, "shop", "billing/charge", "5 B", "ok")
	if slow := asJSON[[]admin.CallRecord](operator, "calls", "--slow", "1h"); len(slow) != 0 {
		t.Errorf("these took an hour: %+v", slow)
	}

	said := shop.start("call", "billing", "ty\x1bpo", "hello").exits(exitNotFound, "soe calls --id").stderr.String()
	id = regexp.MustCompile(`--id (\d+-\d+)`).FindStringSubmatch(said)[1]
	follower.stdout.waitFor(t, `shop -> billing/ty\x1bpo  no_service  id=`+id)
	contains(t, operator.ok("calls", "--id", id), "no_service, from the caller", "no instance of billing provides", "none had it")
	follower.stop()
	follower.exits(exitDone)

	operator.start("calls", "--id", "1-1").exits(exitNotFound, "has no record of the call 1-1")
	operator.start("calls", "--trace", "abc").exits(exitUsage, "32 hexadecimal digits")
	operator.start("calls", "--slow=soon").exits(exitUsage, "--slow", "500ms")
}
