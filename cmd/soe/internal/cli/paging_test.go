package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/soetest"
)

func TestBanCommandsWorkBeyondOneFrame(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	bans := make([]admin.Ban, 5000)
	for i := range bans {
		bans[i] = admin.Ban{App: fmt.Sprintf("app%04d", i), Reason: strings.Repeat("r", 1024)}
	}
	if err := c.Admin().ChangeBans(t.Context(), bans, nil); err != nil {
		t.Fatal(err)
	}
	sh := adminShell(t, c)
	if got := asJSON[[]admin.Ban](sh, "ban", "add", "--cidr", "192.0.2.0/24"); len(got) != 5001 {
		t.Errorf("ban add printed %d bans", len(got))
	}
	sh.ok("ban", "remove", "--app", "app4999")
	if got := asJSON[[]admin.Ban](sh, "ban", "list"); len(got) != 5000 || got[4999] != bans[4998] {
		t.Errorf("ban list printed %d bans, or the wrong last one", len(got))
	}
}

func TestALongListOfServicesIsCounted(t *testing.T) {
	long := strings.Repeat("s", 128)
	for want, services := range map[string][]string{"a,b": {"a", "b"}, "a,+2": {"a", long, "b"}, long + ",+1": {long, "a"}} {
		if got := servicesText(services); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
