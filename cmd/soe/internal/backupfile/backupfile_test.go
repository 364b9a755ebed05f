package backupfile

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestAFailedBackupLeavesTheFormerOne(t *testing.T) {
	for name, failure := range map[string]error{"cut off": errors.New("the leader died"), "damaged": nil} {
		source := func(_ context.Context, w io.Writer) (int64, error) {
			n, err := io.WriteString(w, "SOEBACKUP\x01 and no more")
			return int64(n), errors.Join(err, failure)
		}
		path := filepath.Join(t.TempDir(), "backup")
		if err := os.WriteFile(path, []byte("former"), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Save(t.Context(), source, path)
		kept, _ := os.ReadFile(path)
		if entries, _ := os.ReadDir(filepath.Dir(path)); err == nil || string(kept) != "former" || len(entries) != 1 {
			t.Errorf("%s: %v; the file holds %q, among %v", name, err, kept, entries)
		}
		var out bytes.Buffer
		if _, err := Stream(t.Context(), source, &out); err == nil || out.Len() > 0 {
			t.Errorf("%s: streamed %q, %v", name, &out, err)
		}
	}
}
