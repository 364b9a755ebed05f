package source

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// A logFile is a followed file, with a writer and a rotator. It lives in a synctest
// bubble, and stamps what it writes with the bubble's time.
type logFile struct {
	*testing.T
	FileConfig
	source Source
	log    bytes.Buffer
	ids    map[string]string // the line of each ID that was read
}

// withLogFile runs a test on a source that has committed the line 1.
func withLogFile(t *testing.T, name string, test func(*logFile)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) {
			l := &logFile{T: t, FileConfig: newFile(t, "", true), ids: map[string]string{}}
			l.write("", "\"old\"\n")
			l.rename()
			l.write("", "\"one\"\n")
			l.start()
			defer l.stop()
			l.expect(`"one"`)
			test(l)
		})
	})
}

func (l *logFile) start() {
	var err error
	l.source, err = File(l.FileConfig, Options{BatchSize: 2, MaxValue: 100, JSON: true, Logger: slog.New(slog.NewTextHandler(&l.log, nil))})
	must(l.T, err)
}

func (l *logFile) stop() { must(l.T, l.source.Close(l.Context())) }

// stamp sets a file's time, and lets a moment pass.
func (l *logFile) stamp(path string) {
	must(l.T, os.Chtimes(path, time.Now(), time.Now()))
	time.Sleep(time.Microsecond)
	synctest.Wait()
}

func (l *logFile) write(suffix, text string) {
	appendTo(l.T, l.Path+suffix, text)
	l.stamp(l.Path + suffix)
}

// pause lets the source poll without being read.
func (l *logFile) pause() {
	time.Sleep(2 * filePollInterval)
	synctest.Wait()
}

func (l *logFile) shift() {
	for n := 10; n > 0; n-- {
		for _, extension := range []string{"", ".gz"} {
			_ = os.Rename(fmt.Sprint(l.Path, ".", n, extension), fmt.Sprint(l.Path, ".", n+1, extension)) // Most do not exist.
		}
	}
}

func (l *logFile) rename() {
	l.shift()
	must(l.T, os.Rename(l.Path, l.Path+".1"))
	l.write("", "")
}

func (l *logFile) content(suffix string) string {
	text, err := os.ReadFile(l.Path + suffix)
	must(l.T, err)
	return string(text)
}

func (l *logFile) truncate() {
	must(l.T, os.Truncate(l.Path, 0))
	l.stamp(l.Path)
}

func (l *logFile) copyTruncate() {
	l.shift()
	l.write(".1", l.content(""))
	l.truncate()
}

func (l *logFile) compress() { l.gzip(".1", time.Time{}) }

// compressLate compresses the file of the rotation before the last, as "gzip <in >in.gz"
// does. The result has the present time, and the original's is only in its header.
func (l *logFile) compressLate() {
	info, err := os.Stat(l.Path + ".2")
	must(l.T, err)
	l.gzip(".2", info.ModTime())
}

func (l *logFile) gzip(suffix string, headerTime time.Time) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	w.ModTime = headerTime
	_, err := w.Write([]byte(l.content(suffix)))
	must(l.T, errors.Join(err, w.Close(), os.Remove(l.Path+suffix)))
	l.write(suffix+".gz", packed.String())
}

func (l *logFile) recreate() {
	must(l.T, os.Remove(l.Path))
	l.write("", "")
}

// link points the path at a new file.
func (l *logFile) link(name string) {
	target := filepath.Join(l.StateDir, "days", name)
	must(l.T, errors.Join(os.MkdirAll(filepath.Dir(target), 0o700), os.Remove(l.Path), os.Symlink(target, l.Path)))
	l.write("", "")
}

// expect reads and commits all the lines that there are, and checks that no ID is reused.
func (l *logFile) expect(want string) {
	l.Helper()
	var got []string
	for empty := 0; empty < 2; {
		batch, err := l.source.Read(l.Context(), time.Second)
		if !errors.Is(err, ErrEnd) {
			must(l.T, err)
		}
		if len(batch.Records) == 0 {
			empty++
			continue
		}
		got = append(got, l.commit(batch)...)
	}
	synctest.Wait()
	if strings.Join(got, " ") != want {
		l.Fatalf("read %q, want %s\n%s", got, want, &l.log)
	}
}

func (l *logFile) commit(batch Batch) (values []string) {
	done := make([]bool, len(batch.Records))
	for i, r := range batch.Records {
		if earlier, used := l.ids[r.ID]; used {
			l.Errorf("%s and %s share the ID %s", earlier, r.Value, r.ID)
		}
		l.ids[r.ID], values, done[i] = string(r.Value), append(values, string(r.Value)), true
	}
	must(l.T, l.source.Commit(l.Context(), done))
	return values
}

// hold reads a batch, and returns the function that commits it.
func (l *logFile) hold() func() {
	batch, err := l.source.Read(l.Context(), time.Second)
	must(l.T, err)
	return func() { l.commit(batch) }
}

// warned checks that the log has a warning with this text, or none if it is empty.
func (l *logFile) warned(text string) {
	l.Helper()
	if log := l.log.String(); strings.Contains(log, "level=WARN") != (text != "") || !strings.Contains(log, text) {
		l.Errorf("want the warning %q in:\n%s", text, log)
	}
}

func TestNoLineIsLostOrRepeatedByRotation(t *testing.T) {
	dated := func(format string) func(*logFile, int) {
		return func(l *logFile, n int) {
			must(l.T, os.Rename(l.Path, filepath.Join(l.StateDir, fmt.Sprintf(format, n))))
			l.write("", "")
		}
	}
	for name, rotate := range map[string]func(*logFile, int){
		"rename":                    func(l *logFile, _ int) { l.rename() },
		"rename and compress":       func(l *logFile, _ int) { l.rename(); l.compress() },
		"copytruncate":              func(l *logFile, _ int) { l.copyTruncate() },
		"copytruncate and compress": func(l *logFile, _ int) { l.copyTruncate(); l.compress() },
		"date at the end":           dated("in.jsonl-202612%02d"),
		"date before the extension": dated("in-2026-12-%02dT00-00-00.000.jsonl"),
	} {
		for _, when := range []string{"paused", "between polls", "stopped", "paused and then stopped"} {
			withLogFile(t, name+"/"+when, func(l *logFile) {
				for round := range 2 {
					l.write("", fmt.Sprintf("%d1\n%d2\n%d3\n", round+1, round+1, round+1))
					commit := l.hold()
					if when == "stopped" {
						commit()
						l.stop()
					}
					for n := 4; n <= 7; n++ {
						l.write("", fmt.Sprintf("%d%d\n", round+1, n))
						rotate(l, 10*round+n)
						if strings.HasPrefix(when, "paused") {
							l.pause()
						}
					}
					l.write("", fmt.Sprintf("%d8\n", round+1))
					if when != "stopped" {
						commit()
					}
					if when == "paused and then stopped" {
						l.stop()
					}
					if strings.HasSuffix(when, "stopped") {
						l.start()
					}
					l.expect(strings.ReplaceAll("r3 r4 r5 r6 r7 r8", "r", fmt.Sprint(round+1)))
				}
				l.warned("")
			})
		}
	}
}

func TestRotationsOfOtherKinds(t *testing.T) {
	withLogFile(t, "deleted during a pause", func(l *logFile) {
		for n := 2; n < 5; n++ {
			l.write("", fmt.Sprintln(n*11))
			l.pause()
			l.recreate()
		}
		l.expect("22 33 44")
		l.warned("")
	})
	withLogFile(t, "a link moves during a pause and a stop", func(l *logFile) {
		for n := 6; n < 12; n++ {
			if n == 9 {
				l.expect("60 70 80")
				l.stop()
				l.write("", "81\n")
			}
			l.link(fmt.Sprintf("day-%d.log", n))
			l.write("", fmt.Sprintln(n*10))
			l.pause()
		}
		l.start()
		l.expect("81 90 100 110")
		l.link("day-10.log")
		l.write("", "101\n")
		l.expect("101")
	})
	withLogFile(t, "a writer stays with the renamed file", func(l *logFile) {
		l.write("", `{"half":`)
		l.rename()
		l.write("", "22\n")
		l.expect("22")
		l.write(".1", "1}\n")
		l.expect(`{"half":1}`)
		l.stop()
		l.write(".1", "33\n{")
		l.start()
		l.expect("33")
		time.Sleep(rotatedIdleTimeout)
		l.expect("{")
		l.write(".1", "\n44\n")
		l.rename()
		l.expect("44")
		l.warned("")
	})
	withLogFile(t, "a file that was seen empty is rotated twice", func(l *logFile) {
		l.rename()
		l.pause()
		for n := 2; n < 5; n++ {
			l.write("", fmt.Sprintln(n*11))
			l.rename()
		}
		l.expect("22 33 44")
	})
	withLogFile(t, "each file starts alike", func(l *logFile) {
		l.rename()
		l.write("", "\"one\"\n")
		l.expect(`"one"`)
		l.stop()
		l.write("", "22\n")
		l.rename()
		l.write("", "\"one\"\n33\n")
		l.start()
		l.expect(`22 "one" 33`)
	})
	withLogFile(t, "lines are read between the copy and the truncation", func(l *logFile) {
		l.shift()
		l.write(".1", l.content(""))
		l.write("", "22\n")
		commit := l.hold()
		l.truncate()
		l.write("", "33\n")
		l.pause()
		commit()
		l.expect("33")
		l.warned("")
	})
	withLogFile(t, "each copy overwrites the last", func(l *logFile) {
		for n := 2; n < 5; n++ {
			l.write("", fmt.Sprintln(n*11))
			l.expect(fmt.Sprint(n * 11))
			l.write("", fmt.Sprintln(n*111))
			must(l.T, os.WriteFile(l.Path+".1", []byte(l.content("")), 0o600))
			l.stamp(l.Path + ".1")
			l.truncate()
			l.expect(fmt.Sprint(n * 111))
		}
		l.warned("")
	})
	withLogFile(t, "the writer does not append", func(l *logFile) {
		writer, err := os.OpenFile(l.Path, os.O_WRONLY, 0)
		must(l.T, err)
		defer writer.Close()
		_, err = writer.Seek(3*readSize, 0)
		must(l.T, err)
		for n := 2; n < 5; n++ {
			l.copyTruncate()
			_, err = fmt.Fprintln(writer, n)
			must(l.T, err)
			l.stamp(l.Path)
			l.expect(fmt.Sprint(n))
		}
		l.warned("")
	})
	withLogFile(t, "copies and the files of others are not read", func(l *logFile) {
		l.stop()
		l.write("", "22\n")
		l.write(".20261226", l.content(""))
		l.write(".bak", "666\n")
		l.start()
		l.expect("22")
		other := filepath.Join(l.StateDir, "in-2.jsonl")
		appendTo(l.T, other, "666\n")
		l.stamp(other)
		l.rename()
		l.write("", "33\n")
		l.expect("33")
		l.warned("in-2.jsonl")
	})
}

func TestAFileThatIsCompressedLateKeepsItsAge(t *testing.T) {
	withLogFile(t, "one from before the first run is not read", func(l *logFile) {
		time.Sleep(time.Minute)
		l.write("", "22\n")
		l.expect("22")
		l.rename()
		l.compressLate()
		l.write("", "33\n")
		l.expect("33")
	})
	withLogFile(t, "missed ones are read in order", func(l *logFile) {
		l.stop()
		l.rename()
		// The first is written in the same second as the last line that was read.
		for n := 2; n < 5; n++ {
			l.write("", fmt.Sprintln(n*11))
			time.Sleep(time.Minute)
			l.rename()
			l.compressLate()
		}
		l.start()
		l.expect("22 33 44")
	})
}

func TestLinesThatRotationLosesAreLogged(t *testing.T) {
	withLogFile(t, "truncated without a copy", func(l *logFile) {
		l.write("", "22\n33\n44\n")
		commit := l.hold()
		l.truncate()
		l.pause()
		commit()
		l.write("", "55\n")
		l.expect("55")
		l.warned("are lost\" file=" + l.Path + " after_line=3")
	})
	for name, finish := range map[string]func(*logFile){
		"written between the copy and the truncation": func(*logFile) {},
		"the same, with the copy compressed":          (*logFile).compress,
	} {
		withLogFile(t, name, func(l *logFile) {
			l.write("", "22\n")
			l.shift()
			l.write(".1", l.content(""))
			l.write("", "33\n44\n")
			l.pause()
			l.truncate()
			finish(l)
			l.write("", "55\n")
			l.expect("22 55")
			l.warned("are lost\" file=" + l.Path + " bytes_not_copied=6")
		})
	}
	withLogFile(t, "copied and truncated with no loss in sight", func(l *logFile) {
		l.copyTruncate()
		l.expect("")
		l.warned("")
		if log := l.log.String(); strings.Count(log, "copied and truncated") != 1 {
			l.Errorf("the log has:\n%s", log)
		}
	})
	withLogFile(t, "truncated while a batch is held that is then given back", func(l *logFile) {
		l.shift()
		l.write(".1", l.content(""))
		l.write("", "22\n33\n")
		_ = l.hold()
		l.truncate()
		l.pause()
		l.warned("")
		must(l.T, l.source.Commit(l.Context(), []bool{true, false}))
		l.source.Release(l.Context())
		l.warned("first_line=3 last_line=3")
	})
	withLogFile(t, "a rotated file is overwritten with lines in the read buffer", func(l *logFile) {
		l.source.(*fileSource).BatchSize = layoutLines
		l.write("", "22\n33\n44\n55\n66\n")
		l.rename()
		l.hold()()
		must(l.T, os.Truncate(l.Path+".1", 0))
		l.expect("")
		l.warned("overwritten")
	})
	withLogFile(t, "deleted during a stop", func(l *logFile) {
		l.stop()
		l.recreate()
		l.write("", "22\n")
		l.rename()
		l.start()
		l.expect("22")
		l.warned("are lost")
	})
	withLogFile(t, "compressed by another program", func(l *logFile) {
		l.stop()
		l.rename()
		l.write(".0.xz", "?")
		l.start()
		l.expect("")
		l.warned("only gzip")
	})
}

func TestAReleasedBookmarkFindsItsRotatedFile(t *testing.T) {
	withLogFile(t, "", func(l *logFile) {
		l.stop()
		store, _, err := openBookmark(l.StateDir, l.Path, l.Group)
		must(l.T, err)
		var old bookmarks
		must(l.T, json.Unmarshal(fmt.Appendf(nil, `{"run":"OLDRUN","at":{"offset":6,"line":1,"sum":%d,"encoding":"utf-8"}}`, crc32.ChecksumIEEE([]byte(l.content("")))), &old))
		must(l.T, errors.Join(store.save(old), store.close()))
		for n := 2; n < 4; n++ {
			l.write("", fmt.Sprintln(n*11))
			l.rename()
			l.compress()
		}
		l.start()
		l.expect("22 33")
		if l.ids["in.jsonl/OLDRUN/2"] != "22" {
			l.Errorf("the IDs are %v", l.ids)
		}
	})
}

func TestAHalfWrittenLastLineIsLeftForTheNextRun(t *testing.T) {
	withLogFile(t, "", func(l *logFile) {
		l.Follow = false
		for _, run := range [][2]string{{"22\n{\"a\":", "22"}, {"1", ""}, {"}", `{"a":1}`}, {"\nbad\n", "bad"}} {
			l.stop()
			l.write("", run[0])
			l.start()
			l.expect(run[1])
		}
		l.warned("left for the next run")
	})
}
