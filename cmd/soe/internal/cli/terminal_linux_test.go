package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soe-router/soe/soetest"
)

// openTerminal returns the two ends of a pseudo-terminal: the one at which a person types,
// and the one that a command reads.
func openTerminal(t *testing.T) (keyboard, stdin *os.File) {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip("no pseudo-terminal:", err)
	}
	t.Cleanup(func() { keyboard.Close() })
	must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	must(err)
	stdin, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	t.Cleanup(func() { stdin.Close() })
	return keyboard, stdin
}

func TestAnAnswerHoldsOnlyForTheAppThatWasAskedAbout(t *testing.T) {
	s := adminShell(t, soetest.NewNode(t))
	s.ok("app", "add", "shop")
	s.ok("app", "rotate-key", "shop")
	for _, verb := range []string{"rotate-key", "remove"} {
		keyboard, stdin := openTerminal(t)
		person := s
		person.stdin = stdin
		j := person.start("app", verb, "shop")
		for deadline := time.Now().Add(testTimeout); !strings.Contains(j.stderr.String(), "[y/N]"); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s asks nothing:\n%s", verb, &j.stderr)
			}
		}
		s.ok("app", "rotate-key", "shop", "--keep-previous")
		fmt.Fprintln(keyboard, "y")
		j.exits(exitFailed, "nothing was changed")
	}
}
