package guard

import (
	"bytes"
	"crypto/x509"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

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

// watch loads a pair and watches its files. save overwrites them, and logged
// returns what has been logged since it was last called.
func watch(t *testing.T, pair *certs.Pair) (c *Certificates, save func(*certs.Pair), logged func() string) {
	dir := t.TempDir()
	save = func(pair *certs.Pair) {
		if _, _, err := pair.Write(dir, "node"); err != nil {
			t.Fatal(err)
		}
	}
	save(pair)
	c, err := LoadCertificates(filepath.Join(dir, "node.crt"), filepath.Join(dir, "node.key"), "")
	if err != nil {
		t.Fatal(err)
	}
	lines := make(lineWriter, 100)
	go c.Watch(t.Context(), slog.New(slog.NewTextHandler(lines, nil)))
	return c, save, func() (text string) {
		synctest.Wait()
		for len(lines) > 0 {
			text += <-lines
		}
		return text
	}
}

type lineWriter chan string

func (w lineWriter) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

func TestAValidCertificateGivesWayOnlyToAValidOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := certs.NewAuthority()
		c, save, logged := watch(t, ca.Issue())
		first := c.Expires()
		for _, tc := range []struct {
			pair *certs.Pair
			want string
		}{{ca.IssueValid(-time.Hour, -time.Minute), "expired at"}, {ca.IssueValid(time.Minute, time.Hour), "not valid before"}} {
			save(tc.pair)
			time.Sleep(5 * reloadInterval)
			if log := logged(); !c.Expires().Equal(first) || strings.Count(log, tc.want) != 1 {
				t.Errorf("the certificate expires at %v, and the log should say %q once:\n%s", c.Expires(), tc.want, log)
			}
		}
		time.Sleep(time.Minute)
		if log := logged(); c.Expires().Equal(first) {
			t.Errorf("a certificate was not loaded once it was valid:\n%s", log)
		}
	})
}

func TestClientCAsAreReloadedBesideACertificateThatCannotBeUsed(t *testing.T) {
	removed, kept := certs.NewAuthority(), certs.NewAuthority()
	first, mismatched := kept.Issue(), kept.Issue()
	mismatched.KeyPEM = first.KeyPEM
	for want, next := range map[string]*certs.Pair{
		"expired at":                    kept.IssueValid(-time.Hour, -time.Minute),
		"not valid before":              kept.IssueValid(time.Hour, 2*time.Hour),
		"not a certificate and its key": mismatched,
	} {
		cert, key, cas := writeFile(t, first.CertPEM), writeFile(t, first.KeyPEM), writeFile(t, slices.Concat(removed.CertPEM, kept.CertPEM))
		c, err := LoadCertificates(cert, key, cas)
		if err != nil {
			t.Fatal(err)
		}
		leaf := c.leaf()
		if err := errors.Join(os.WriteFile(cert, next.CertPEM, 0o600), os.WriteFile(key, next.KeyPEM, 0o600), os.WriteFile(cas, kept.CertPEM, 0o600)); err != nil {
			t.Fatal(err)
		}
		for _, wantChanged := range []bool{true, false} {
			changed, err := c.Reload()
			if changed != wantChanged || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v and %v, want %v and %q", changed, err, wantChanged, want)
			}
		}
		wantCAs := x509.NewCertPool()
		wantCAs.AppendCertsFromPEM(kept.CertPEM)
		if c.leaf() != leaf || !c.current.Load().ClientCAs.Equal(wantCAs) {
			t.Errorf("%s: want the old certificate and the new CAs", want)
		}
	}
}

func TestExpiryIsLoggedAheadOfTimeAndWhenItComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, logged := watch(t, certs.NewAuthority().IssueValid(0, 8*time.Minute))
		for _, step := range []struct {
			sleep time.Duration
			want  []string
		}{{5 * time.Minute, nil}, {2 * time.Minute, []string{"WARN"}}, {2 * time.Minute, []string{"ERROR"}}} {
			time.Sleep(step.sleep)
			if log := logged(); !slices.Equal(regexp.MustCompile("WARN|ERROR").FindAllString(log, -1), step.want) {
				t.Errorf("want %v, got:\n%s", step.want, log)
			}
		}
	})
}

func TestAnExpiredCertificateStillStartsANodeButIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, logged := watch(t, certs.NewAuthority().IssueValid(-time.Hour, -time.Minute))
		if log := logged(); !strings.Contains(log, "expired at") {
			t.Errorf("it logged %q", log)
		}
	})
}
