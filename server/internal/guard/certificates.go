package guard

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/textfile"
	"github.com/soe-router/soe/internal/wait"
)

const (
	reloadInterval = 2 * time.Second
	// maxPEM keeps a wrong path, such as that of a device, from taking all memory.
	maxPEM = 4 << 20
	// maxExpiryNotice is how long before a certificate expires the warnings begin.
	maxExpiryNotice       = 14 * 24 * time.Hour
	expiryWarningInterval = 24 * time.Hour
)

// Certificates are a node's TLS files, which may change while it runs.
type Certificates struct {
	certPath, keyPath string
	clientCAPath      string // empty if clients need no certificate

	mu      sync.Mutex // guards loaded, and lets one reload run at a time
	loaded  pemFiles   // what current was made from
	current atomic.Pointer[tls.Config]
}

// pemFiles holds the contents of the files.
type pemFiles struct{ cert, key, clientCA string }

// LoadCertificates reads the PEM files at the given paths. clientCA may be empty.
func LoadCertificates(cert, key, clientCA string) (*Certificates, error) {
	c := &Certificates{certPath: cert, keyPath: key, clientCAPath: clientCA}
	_, err := c.Reload()
	return c, err
}

// Reload replaces the configuration if the files have changed and are valid. It
// compares their contents and not their times, since Kubernetes updates a mounted
// Secret by swapping a symbolic link. If the new certificate cannot be used, it
// returns why, but still loads the client CAs, so that a removed one is not trusted.
func (c *Certificates) Reload() (changed bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	files, err := c.readFiles()
	if err != nil {
		return false, err
	}
	if c.current.Load() != nil && files == c.loaded {
		return false, nil
	}
	pair, pairErr := c.parsePair(files)
	if pairErr != nil {
		if c.current.Load() == nil || files.clientCA == c.loaded.clientCA {
			return false, pairErr
		}
		pair, files.cert, files.key = c.current.Load().Certificates[0], c.loaded.cert, c.loaded.key
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if c.clientCAPath != "" {
		config.ClientCAs = x509.NewCertPool()
		ok := config.ClientCAs.AppendCertsFromPEM([]byte(files.clientCA))
		if !ok {
			return false, fmt.Errorf("%s has no PEM certificate", c.clientCAPath)
		}
	}
	c.loaded = files
	c.current.Store(config)
	return true, pairErr
}

// parsePair returns the files' certificate and key, or why they cannot be used.
func (c *Certificates) parsePair(files pemFiles) (tls.Certificate, error) {
	pair, err := tls.X509KeyPair([]byte(files.cert), []byte(files.key))
	if err != nil {
		return pair, fmt.Errorf("%s and %s are not a certificate and its key: %w", c.certPath, c.keyPath, err)
	}
	// A certificate that is not valid yet is taken by a later reload, once it is.
	if err := checkValidity(pair.Leaf); err != nil && c.current.Load() != nil && checkValidity(c.leaf()) == nil {
		return pair, fmt.Errorf("%s: %w", c.certPath, err)
	}
	return pair, nil
}

// checkValidity returns an error if clients would now refuse cert for its dates.
func checkValidity(cert *x509.Certificate) error {
	switch now := time.Now(); {
	case now.After(cert.NotAfter):
		return fmt.Errorf("the certificate expired at %s", cert.NotAfter.Format(time.RFC3339))
	case now.Before(cert.NotBefore):
		return fmt.Errorf("the certificate is not valid before %s", cert.NotBefore.Format(time.RFC3339))
	}
	return nil
}

func (c *Certificates) readFiles() (files pemFiles, err error) {
	files.cert, err = readPEM(c.certPath)
	if err == nil {
		files.key, err = readPEM(c.keyPath)
	}
	if err == nil && c.clientCAPath != "" {
		files.clientCA, err = readPEM(c.clientCAPath)
	}
	return files, err
}

// readPEM also reads a file as Windows tools save it, with a byte order mark or as UTF-16.
func readPEM(path string) (string, error) {
	text, err := textfile.ReadFile(path, maxPEM)
	return string(text), err
}

// Watch reloads the files until ctx ends. While they are invalid, as they are
// between the writes of a new certificate and its key, the old ones stay in use.
// It also warns when the certificate in use is about to expire, or has.
func (c *Certificates) Watch(ctx context.Context, log *slog.Logger) {
	lastError := "" // an error that persists is logged only once
	expiry := expiryWarner{log: log}
	expiry.check(c.leaf())
	for wait.Sleep(ctx, reloadInterval) {
		changed, err := c.Reload()
		if err == nil {
			lastError = ""
		} else if err.Error() != lastError {
			lastError = err.Error()
			log.Warn("keeping the old TLS certificate", "error", err)
		}
		if changed && err != nil {
			log.Info("reloaded the client CAs")
		} else if changed {
			log.Info("reloaded the TLS certificate", "expires", c.Expires())
		}
		expiry.check(c.leaf())
	}
}

// An expiryWarner logs that a certificate is about to expire or is not valid. It
// does so at once, and then every expiryWarningInterval.
type expiryWarner struct {
	log *slog.Logger
	// These describe the last warning.
	cert    *x509.Certificate
	invalid bool
	at      time.Time
}

func (w *expiryWarner) check(cert *x509.Certificate) {
	// Issuers renew when a third of the lifetime is left, so a short-lived
	// certificate causes no warning while that works.
	notice := min(cert.NotAfter.Sub(cert.NotBefore)/4, maxExpiryNotice)
	err := checkValidity(cert)
	invalid := err != nil
	repeated := cert == w.cert && invalid == w.invalid && time.Since(w.at) < expiryWarningInterval
	if repeated || !invalid && time.Until(cert.NotAfter) > notice {
		return
	}
	w.cert, w.invalid, w.at = cert, invalid, time.Now()
	if invalid {
		w.log.Error("clients will refuse the TLS certificate", "error", err)
	} else {
		w.log.Warn("the TLS certificate expires soon", "expires", cert.NotAfter)
	}
}

func (c *Certificates) leaf() *x509.Certificate { return c.current.Load().Certificates[0].Leaf }

// Expires returns when the certificate in use expires.
func (c *Certificates) Expires() time.Time { return c.leaf().NotAfter }

// TLSConfig returns a configuration that always uses the latest files. If there
// is a file of client CAs, it treats clients' certificates as auth says.
func (c *Certificates) TLSConfig(auth tls.ClientAuthType) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config := c.current.Load()
		if config.ClientCAs != nil {
			config = config.Clone()
			config.ClientAuth = auth
		}
		return config, nil
	}}
}
