package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"

	"github.com/soe-router/soe/test/certs"
)

// tlsFiles is the folder of a trial's certificates, or empty without TLS.
type tlsFiles string

func writeTLSFiles(dir string) (tlsFiles, error) {
	ca := certs.NewAuthority()
	_, _, caErr := ca.Write(dir, "ca")
	_, _, serverErr := ca.Issue("127.0.0.1").Write(dir, "server")
	return tlsFiles(dir), errors.Join(caErr, serverErr)
}

func (f tlsFiles) path(name string) string { return filepath.Join(string(f), name) }

func (f tlsFiles) server() (*tls.Config, error) {
	if f == "" {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(f.path("server.crt"), f.path("server.key"))
	return &tls.Config{Certificates: []tls.Certificate{pair}}, err
}

func (f tlsFiles) client() (*tls.Config, error) {
	if f == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(f.path("ca.crt"))
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(pem)
	return config, err
}
