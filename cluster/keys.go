package cluster

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"math/big"
	"slices"
)

var errWrongKey = errors.New("it has a different --cluster-key, or is not a node's peer port")

// A clusterKey is what is derived from one key's text. Every node that has the
// text derives the same Ed25519 pair, and shows it in a TLS 1.3 handshake.
type clusterKey struct {
	// protocol names the peer protocol's version and the key, in ALPN. So two
	// nodes use the first key that they share, which is what rotation needs.
	protocol    string
	secret      []byte
	public      ed25519.PublicKey
	certificate tls.Certificate
}

// A keyring has the current key first.
type keyring []*clusterKey

func newKeyring(texts ...string) (ring keyring, err error) {
	for _, text := range slices.Compact(texts) {
		if text == "" {
			continue
		}
		// The public key can be seen on the wire, so guessing a text must be slow.
		derived, err := pbkdf2.Key(sha256.New, text, []byte("soe-cluster-1"), 20_000, 2*ed25519.SeedSize)
		if err != nil {
			return nil, err
		}
		private := ed25519.NewKeyFromSeed(derived[:ed25519.SeedSize])
		public := private.Public().(ed25519.PublicKey)
		template := &x509.Certificate{SerialNumber: big.NewInt(1)}
		der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		if err != nil {
			return nil, err
		}
		ring = append(ring, &clusterKey{
			protocol: "soe-peer-1/" + hex.EncodeToString(public[:8]),
			secret:   derived[ed25519.SeedSize:], public: public,
			certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private},
		})
	}
	return ring, nil
}

// gossipKey differs between clusters that were given the same text.
func (k *clusterKey) gossipKey(cluster string) []byte {
	key, _ := hkdf.Key(sha256.New, k.secret, []byte(cluster), "soe-gossip-1", 32) // fails only for a huge length
	return key
}

func (r keyring) protocols() (names []string) {
	for _, key := range r {
		names = append(names, key.protocol)
	}
	return names
}

func (r keyring) firstOf(protocols ...string) *clusterKey {
	for _, key := range r {
		if slices.Contains(protocols, key.protocol) {
			return key
		}
	}
	return nil
}

// baseTLS trusts no authority and checks no name or date: the other side must
// prove that it holds the agreed key.
func (r keyring) baseTLS() *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		CurvePreferences:       []tls.CurveID{tls.X25519},
		SessionTicketsDisabled: true,
		NextProtos:             r.protocols(),
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true,
		VerifyConnection: func(state tls.ConnectionState) error {
			key := r.firstOf(state.NegotiatedProtocol)
			if key == nil || len(state.PeerCertificates) == 0 || !key.public.Equal(state.PeerCertificates[0].PublicKey) {
				return errWrongKey
			}
			return nil
		},
	}
}

func (r keyring) serverTLS() *tls.Config {
	config := r.baseTLS()
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if key := r.firstOf(hello.SupportedProtos...); key != nil {
			return &key.certificate, nil
		}
		return nil, errWrongKey
	}
	return config
}

// clientTLS is for one connection.
func (r keyring) clientTLS() *tls.Config {
	config := r.baseTLS()
	verify := config.VerifyConnection
	var agreed *clusterKey
	config.VerifyConnection = func(state tls.ConnectionState) error {
		agreed = r.firstOf(state.NegotiatedProtocol)
		return verify(state)
	}
	// The server is verified before the client is asked for its certificate.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &agreed.certificate, nil
	}
	return config
}
