package guard

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/textfile"
	"github.com/soe-router/soe/internal/wait"
)

const (
	reloadInterval = 2 * time.Second
	// maxPEM keeps a wrong path, such as that of a device, from taking all memory.
	maxPEM = 4 << 20
)

// Certificates are a node's TLS files, which may change while it runs.
type Certificates struct {
	certPath, keyPath string
	clientCAPath      string // empty if clients need no certificate

	loaded  pemFiles // what current was made from; only reload uses it
	current atomic.Pointer[tls.Config]
}

// pemFiles holds the contents of the files.
type pemFiles struct{ cert, key, clientCA string }

// LoadCertificates reads the PEM files at the given paths. clientCA may be empty.
func LoadCertificates(cert, key, clientCA string) (*Certificates, error) {
	c := &Certificates{certPath: cert, keyPath: key, clientCAPath: clientCA}
	_, err := c.reload()
	return c, err
}

// reload replaces the configuration if the files have changed and are valid. It
// compares their contents and not their times, since Kubernetes updates a mounted
// Secret by swapping a symbolic link.
func (c *Certificates) reload() (changed bool, err error) {
	files, err := c.readFiles()
	if err != nil {
		return false, err
	}
	if c.current.Load() != nil && files == c.loaded {
		return false, nil
	}
	pair, err := tls.X509KeyPair([]byte(files.cert), []byte(files.key))
	if err != nil {
		return false, fmt.Errorf("%s and %s are not a certificate and its key: %w", c.certPath, c.keyPath, err)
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
	return true, nil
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
func (c *Certificates) Watch(ctx context.Context, log *slog.Logger) {
	lastError := "" // an error that persists is logged only once
	for wait.Sleep(ctx, reloadInterval) {
		changed, err := c.reload()
		if err == nil {
			lastError = ""
		} else if err.Error() != lastError {
			lastError = err.Error()
			log.Warn("keeping the old TLS certificate", "error", err)
		}
		if changed {
			log.Info("reloaded the TLS certificate", "expires", c.Expires())
		}
	}
}

// Expires returns when the certificate in use expires.
func (c *Certificates) Expires() time.Time { return c.current.Load().Certificates[0].Leaf.NotAfter }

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
