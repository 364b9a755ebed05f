package provide

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestTheErrorOfACommandOrAnHTTPServiceKeepsItsEndAndMarksACut(t *testing.T) {
	tail := &stderrTail{log: io.Discard}
	fmt.Fprintln(tail, "Traceback")
	if got := errorDetail(tail.String()); got != ": Traceback" {
		t.Errorf("a short error became %q", got)
	}
	long := strings.Repeat("a line\n", 500) + "KeyError"
	fmt.Fprintln(tail, long)
	for _, got := range []string{errorDetail(tail.String()), codeAndMessage(500, []byte(long)).Message} {
		if !strings.Contains(got, "[...]") || !strings.HasSuffix(got, "KeyError") || len(got) > maxErrorDetail+100 {
			t.Errorf("a long error became %q", got)
		}
	}
}
