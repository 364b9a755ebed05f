package cli

import (
	"crypto/tls"
	"crypto/x509"

	"github.com/spf13/pflag"

	"github.com/soe-router/soe/internal/textfile"
)

const maxPEMFile = 8 << 20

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

// config returns nil if none of the flags is set.
func (f *tlsFiles) config() (*tls.Config, error) {
	if *f == (tlsFiles{prefix: f.prefix}) {
		return nil, nil
	}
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
