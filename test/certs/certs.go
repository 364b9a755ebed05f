// Package certs makes the certificates that tests and benchmarks use for TLS.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// A Pair is a certificate with its key.
type Pair struct {
	// CertPEM and KeyPEM are the certificate and its private key, as files hold them.
	CertPEM, KeyPEM []byte

	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewAuthority returns a pair that can issue others.
func NewAuthority() *Pair {
	return issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "SOE test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}, nil)
}

// Issue returns a pair for a server at these hosts, or for a client.
func (p *Pair) Issue(hosts ...string) *Pair { return p.IssueValid(-time.Hour, 24*time.Hour, hosts...) }

// IssueValid is Issue for a certificate whose validity begins and ends that long from now.
func (p *Pair) IssueValid(from, until time.Duration, hosts ...string) *Pair {
	template := &x509.Certificate{
		NotBefore: time.Now().Add(from), NotAfter: time.Now().Add(until),
		Subject: pkix.Name{CommonName: "SOE test"}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return issue(template, p)
}

// issue makes a key and a certificate for it that parent signs, or that signs itself if
// parent is nil.
func issue(template *x509.Certificate, parent *Pair) *Pair {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	if parent == nil {
		parent = &Pair{cert: template, key: key}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, parent.cert, key.Public(), parent.key))
	return &Pair{
		CertPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
		cert:    must(x509.ParseCertificate(der)), key: key,
	}
}

// must is for steps that no input can make fail.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Write saves the pair as NAME.crt and NAME.key in dir, and returns their paths.
func (p *Pair) Write(dir, name string) (cert, key string, err error) {
	cert, key = filepath.Join(dir, name+".crt"), filepath.Join(dir, name+".key")
	return cert, key, errors.Join(os.WriteFile(cert, p.CertPEM, 0o600), os.WriteFile(key, p.KeyPEM, 0o600))
}

// Trust returns the configuration of a client that trusts the authority p, and
// shows the given certificates.
func (p *Pair) Trust(own ...*Pair) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(p.cert)
	for _, pair := range own {
		config.Certificates = append(config.Certificates, must(tls.X509KeyPair(pair.CertPEM, pair.KeyPEM)))
	}
	return config
}
