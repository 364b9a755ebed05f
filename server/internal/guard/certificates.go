package guard

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/textfile"
)

const (
	reloadInterval = 2 * time.Second
	maxPEM         = 4 << 20
)

// Certificates are a node's TLS files, which may change while it runs.
type Certificates struct {
	paths   [3]string // of the certificate, its key, and the clients' CAs if any
	seen    [3][]byte
	current atomic.Pointer[tls.Config]
}

// LoadCertificates reads the PEM files. clientCA may be empty.
func LoadCertificates(cert, key, clientCA string) (*Certificates, error) {
	c := &Certificates{paths: [3]string{cert, key, clientCA}}
	_, err := c.reload()
	return c, err
}

// reload compares contents rather than times, since Kubernetes swaps links.
func (c *Certificates) reload() (changed bool, err error) {
	var files [3][]byte
	for i, path := range c.paths {
		if path == "" {
			continue
		}
		if files[i], err = textfile.ReadFile(path, maxPEM); err != nil {
			return false, err
		}
	}
	if c.current.Load() != nil && slices.EqualFunc(files[:], c.seen[:], bytes.Equal) {
		return false, nil
	}
	pair, err := tls.X509KeyPair(files[0], files[1])
	if err != nil {
		return false, fmt.Errorf("%s and %s are not a certificate and its key: %w", c.paths[0], c.paths[1], err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if c.paths[2] != "" {
		config.ClientCAs = x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(files[2]) {
			return false, fmt.Errorf("%s has no PEM certificate", c.paths[2])
		}
	}
	c.seen = files
	c.current.Store(config)
	return true, nil
}

// Watch takes up changes of the files until ctx ends. While they are broken, as
// they are between the writes of a certificate and its key, the old ones stay.
func (c *Certificates) Watch(ctx context.Context, log *slog.Logger) {
	ticker := time.NewTicker(reloadInterval)
	defer ticker.Stop()
	complaint := ""
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		changed, err := c.reload()
		if err == nil {
			complaint = ""
		} else if err.Error() != complaint {
			complaint = err.Error()
			log.Warn("keeping the old TLS certificate", "error", err)
		}
		if changed {
			log.Info("reloaded the TLS certificate", "expires", c.Expires())
		}
	}
}

// Expires returns when the certificate in use does.
func (c *Certificates) Expires() time.Time { return c.current.Load().Certificates[0].Leaf.NotAfter }

// Config returns a configuration that follows the files. With client CAs, it
// treats clients' certificates as auth says.
func (c *Certificates) Config(auth tls.ClientAuthType) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config := c.current.Load()
		if config.ClientCAs != nil {
			config = config.Clone()
			config.ClientAuth = auth
		}
		return config, nil
	}}
}
