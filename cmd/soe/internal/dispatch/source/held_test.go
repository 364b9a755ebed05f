package source

import (
	"os"
	"strings"
	"testing"
	"time"
)

// readAhead reads until the file has no more, and commits nothing.
func (l *logFile) readAhead(want string) {
	l.Helper()
	var got []string
	for empty := 0; empty < 2; {
		batch, err := l.source.Read(l.Context(), time.Second)
		must(l.T, err)
		if len(batch.Records) == 0 {
			empty++
		}
		for _, r := range batch.Records {
			got = append(got, string(r.Value))
		}
	}
	if strings.Join(got, " ") != want {
		l.Fatalf("read %q, want %s\n%s", got, want, &l.log)
	}
}

func TestHeldLinesAreReadAgainAcrossRotations(t *testing.T) {
	rotations := map[string]func(*logFile){"renamed": (*logFile).rename, "copied and truncated": (*logFile).copyTruncate}
	endings := map[string]func(*logFile){
		"a crash":   func(l *logFile) { l.stop(); l.start() },
		"a release": func(l *logFile) { l.source.Release(l.Context()) },
	}
	for rotation, rotate := range rotations {
		for ending, end := range endings {
			withLogFile(t, rotation+" before "+ending, func(l *logFile) {
				l.write("", "22\n33\n")
				l.readAhead("22 33")
				rotate(l)
				l.write("", "44\n55\n")
				l.readAhead("44 55")
				rotate(l)
				l.write("", "66\n")
				// An idle rotated file is closed after this time, unless it has held lines.
				time.Sleep(2 * rotatedIdleTimeout)
				l.readAhead("66")
				must(l.T, l.source.Commit(l.Context(), []bool{true, false, true, true, true}))
				end(l)
				l.expect("33 44 55 66")
				l.warned("")
			})
		}
	}
	withLogFile(t, "a commit that ends in the second file", func(l *logFile) {
		l.write("", "22\n")
		l.rename()
		l.write("", "33\n44\n")
		l.readAhead("22 33 44")
		must(l.T, l.source.Commit(l.Context(), []bool{true, true, false}))
		l.stop()
		l.start()
		l.expect("44")
	})
	withLogFile(t, "the held lines' file is overwritten", func(l *logFile) {
		l.write("", "22\n")
		l.readAhead("22")
		must(l.T, os.WriteFile(l.Path, []byte("333\n444\n"), 0o600))
		l.readAhead("333 444")
		must(l.T, l.source.Commit(l.Context(), []bool{true, true, false}))
		l.stop()
		l.start()
		l.expect("444")
	})
}
