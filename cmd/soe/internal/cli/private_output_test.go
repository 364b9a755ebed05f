//go:build unix

package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/soe-router/soe/soetest"
)

func TestASecretIsNotLeftInAFileThatAllCanRead(t *testing.T) {
	t.Parallel()
	s := adminShell(t, soetest.NewNode(t))
	for _, tc := range []struct {
		command, content string
		before, after    os.FileMode
		warns            bool
	}{
		{command: "keygen", before: 0o644, after: 0o600},
		{command: "app add shop", before: 0o644, after: 0o600},
		{command: "app rotate-key shop", before: 0o666, after: 0o600},
		{command: "app apply -f -", before: 0o644, after: 0o600},
		{command: "backup -", before: 0o644, after: 0o600},
		{command: "app apply -f -", before: 0o644, after: 0o644}, // The app exists now, so no key is printed.
		{command: "keygen", before: 0o640, after: 0o640},
		{command: "keygen", content: "a log\n", before: 0o644, after: 0o644, warns: true},
	} {
		file, err := os.OpenFile(tempFile(t, tc.content), os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = file.Close() })
		if err := file.Chmod(tc.before); err != nil {
			t.Fatal(err)
		}
		var stderr syncBuffer
		code := Run(t.Context(), strings.Fields(tc.command), Env{
			Stdin: strings.NewReader("- name: mail"), Stdout: file, Stderr: &stderr,
			Getenv: func(name string) string { return s.env[name] },
		})
		info, err := file.Stat()
		if err != nil || code != exitDone {
			t.Fatalf("%s: %v, exit code %d: %s", tc.command, err, code, &stderr)
		}
		if info.Mode() != tc.after || strings.Contains(stderr.String(), "chmod 600") != tc.warns {
			t.Errorf("%+v: the mode is %v, and it said %q", tc, info.Mode(), &stderr)
		}
	}
}
