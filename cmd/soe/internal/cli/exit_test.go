package cli

import (
	"strings"
	"testing"

	"github.com/soe-router/soe/soetest"
)

func TestNoErrorRepeatsALongArgument(t *testing.T) {
	t.Parallel()
	sh, long := adminShell(t, soetest.NewNode(t)), strings.Repeat("x", 20_000)
	for _, line := range []string{
		"app show LONG", "app add LONG", "app list --LONG", "ban add --cidr LONG", "ban remove --app LONG",
		"session kick LONG", "mailbox peek console LONG", "app LONG", "LONG",
	} {
		j := sh.start(strings.Fields(strings.ReplaceAll(line, "LONG", long))...)
		<-j.done
		if said := j.stderr.String(); j.code == exitDone || len(said) > 1000 {
			t.Errorf("soe %s exited with %d, and said %d bytes: %.100s", line, j.code, len(said), said)
		}
	}
}
