package cli

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/soe-router/soe/internal/textfile"
)

const (
	maxPEMFile = 8 << 20
	// tlsRereadInterval keeps a burst of connections from each parsing the files.
	tlsRereadInterval = time.Second
)

// tlsFiles are the flags with which a command reaches a server over TLS.
type tlsFiles struct {
	// prefix starts the flags' names, if the server is not the cluster.
	prefix        string
	ca, cert, key string
}

func (f *tlsFiles) flags(flags *pflag.FlagSet) {
	flags.StringVar(&f.ca, f.prefix+"tls-ca", "", "use TLS, and trust the certificates in this PEM `file`")
	flags.StringVar(&f.cert, f.prefix+"tls-client-cert", "", "use TLS, and show the certificate in this PEM `file`")
	flags.StringVar(&f.key, f.prefix+"tls-client-key", "", "PEM `file` of that certificate's private key")
}

// follow reads the files, and returns a function that gives each new connection
// what they hold by then. While they are invalid, as in the middle of a renewal, it
// gives what they held before. The function is nil if none of the flags is set.
func (f *tlsFiles) follow() (func() *tls.Config, error) {
	if *f == (tlsFiles{prefix: f.prefix}) {
		return nil, nil
	}
	config, err := f.read()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex // guards config and readAt
	readAt := time.Now()
	return func() *tls.Config {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(readAt) < tlsRereadInterval || !f.areRegular() {
			return config
		}
		readAt = time.Now()
		if fresh, err := f.read(); err == nil {
			config = fresh
		}
		return config
	}, nil
}

// areRegular reports whether the files can be read again. Reading a pipe or a
// terminal a second time could block.
func (f *tlsFiles) areRegular() bool {
	for _, path := range []string{f.ca, f.cert, f.key} {
		if path == "" {
			continue
		}
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			return false
		}
	}
	return true
}

// read returns the configuration that the files make.
func (f *tlsFiles) read() (*tls.Config, error) {
	config := &tls.Config{}
	if f.ca != "" {
		pem, err := textfile.ReadFile(f.ca, maxPEMFile)
		if err != nil {
			return nil, usagef("reading --%stls-ca: %w", f.prefix, err)
		}
		config.RootCAs = x509.NewCertPool()
		if found := config.RootCAs.AppendCertsFromPEM(pem); !found {
			return nil, usagef("--%stls-ca: %s holds no certificate in PEM form", f.prefix, f.ca)
		}
	}
	if f.cert == "" && f.key == "" {
		return config, nil
	} else if f.cert == "" || f.key == "" {
		return nil, usagef("--%[1]stls-client-cert and --%[1]stls-client-key go together", f.prefix)
	}
	cert, err := textfile.ReadFile(f.cert, maxPEMFile)
	if err != nil {
		return nil, usagef("reading --%stls-client-cert: %w", f.prefix, err)
	}
	key, err := textfile.ReadFile(f.key, maxPEMFile)
	if err != nil {
		return nil, usagef("reading --%stls-client-key: %w", f.prefix, err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, usagef("%s and %s are not a certificate and its key: %w", f.cert, f.key, err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}
