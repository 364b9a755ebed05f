//go:build linux

package tunnels

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/soe-router/soe/test/rig"
)

// converse starts cmd, and writes to its input without a break while leaders are killed:
// first opening, then line(1), line(2) and so on, and at last closing. The program must
// answer each line with a line, and exit with 0 when its input ends. converse returns the
// number of lines, and what the program printed.
func (s *site) converse(cmd *exec.Cmd, opening string, line func(int) string, closing string) (lines int, stdout, stderr string) {
	s.t.Helper()
	input, keyboard, err := os.Pipe()
	rig.Must(s.t, err)
	defer keyboard.Close()
	cmd.Stdin = input
	p := s.Spawn(cmd)
	rig.Must(s.t, input.Close())

	stop, typed := make(chan struct{}), make(chan int, 1)
	go func() {
		_, err := io.WriteString(keyboard, opening)
		n := 0
		defer func() { typed <- n }()
		for err == nil {
			select {
			case <-stop:
				_, _ = io.WriteString(keyboard, closing) // If it fails, so has the program.
				_ = keyboard.Close()
				return
			case <-time.After(time.Millisecond):
				n++
				_, err = io.WriteString(keyboard, line(n))
			}
		}
	}()
	answers := func() int { return strings.Count(p.Stdout.String(), "\n") }
	s.killLeaders(func(kill func()) bool {
		before := answers()
		waitUntil(s.t, p, "it answers", func() bool { return answers() > before+10 })
		kill()
		return p.Running()
	})
	close(stop)
	stdout, stderr = p.MustExit(0)
	return <-typed, stdout, stderr
}

// numbered returns line(1) to line(n) as one text.
func numbered(n int, line func(int) string) string {
	var text strings.Builder
	for i := 1; i <= n; i++ {
		text.WriteString(line(i))
	}
	return text.String()
}
