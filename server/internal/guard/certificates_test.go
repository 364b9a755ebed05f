package guard

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/soe-router/soe/test/certs"
)

func writeFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.pem")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPEMFilesLoadHoweverWindowsSavedThem(t *testing.T) {
	ca := certs.NewAuthority()
	pair := ca.Issue("127.0.0.1")
	for name, saved := range map[string]encoding.Encoding{
		"UTF-8":            unicode.UTF8,
		"UTF-8 with a BOM": unicode.UTF8BOM,
		"UTF-16LE":         unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":         unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		save := func(pem []byte) string {
			content, err := saved.NewEncoder().Bytes(bytes.ReplaceAll(pem, []byte("\n"), []byte("\r\n")))
			if err != nil {
				t.Fatal(err)
			}
			return writeFile(t, content)
		}
		if _, err := LoadCertificates(save(pair.CertPEM), save(pair.KeyPEM), save(ca.CertPEM)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAFileThatIsEmptyOrTooLargeIsRefused(t *testing.T) {
	for want, size := range map[string]int{"are not a certificate and its key": 0, "more than the limit": maxPEM + 1} {
		path := writeFile(t, make([]byte, size))
		if _, err := LoadCertificates(path, path, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a file of %d bytes got %v, want %q", size, err, want)
		}
	}
}
