package transport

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

// ErrWrongKey means that the other side did not prove a key of this node's.
var ErrWrongKey = errors.New("it has a different Config.ClusterKey, or is not a node's peer port")

// A Key is what is derived from the text of one cluster key. Every node that has
// the text derives the same Ed25519 pair, and proves it in a TLS 1.3 handshake.
type Key struct {
	// Protocol is an ALPN name for the peer protocol's version and this key. So
	// two nodes agree on the first key that they share, which allows rotation.
	Protocol string
	// Certificate is self-signed, and only its public key matters.
	Certificate tls.Certificate

	public       ed25519.PublicKey
	gossipSecret []byte
}

// A Keyring holds the keys that a node accepts, the current one first.
type Keyring []*Key

// NewKeyring derives a key from each text that is not empty.
func NewKeyring(texts ...string) (ring Keyring, err error) {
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
		ring = append(ring, &Key{
			Protocol:     "soe-peer-1/" + hex.EncodeToString(public[:8]),
			public:       public,
			gossipSecret: derived[ed25519.SeedSize:],
			Certificate:  tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private},
		})
	}
	return ring, nil
}

// GossipKey returns the key that encrypts a cluster's gossip. It differs between
// clusters that were given the same text.
func (k *Key) GossipKey(cluster string) []byte {
	key, _ := hkdf.Key(sha256.New, k.gossipSecret, []byte(cluster), "soe-gossip-1", 32) // It fails only for a huge length.
	return key
}

// Protocols returns the Protocol of each key.
func (r Keyring) Protocols() (names []string) {
	for _, key := range r {
		names = append(names, key.Protocol)
	}
	return names
}

// find returns the first key that one of the protocols names, or nil.
func (r Keyring) find(protocols ...string) *Key {
	for _, key := range r {
		if slices.Contains(protocols, key.Protocol) {
			return key
		}
	}
	return nil
}

// baseTLS returns what both sides use. It trusts no authority and checks no name
// or date. Instead, the other side must prove that it holds the agreed key.
func (r Keyring) baseTLS() *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		CurvePreferences:       []tls.CurveID{tls.X25519},
		SessionTicketsDisabled: true,
		NextProtos:             r.Protocols(),
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true,
		VerifyConnection: func(state tls.ConnectionState) error {
			key := r.find(state.NegotiatedProtocol)
			if key == nil || len(state.PeerCertificates) == 0 || !key.public.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrWrongKey
			}
			return nil
		},
	}
}

// serverTLS presents the first key that the client also has.
func (r Keyring) serverTLS() *tls.Config {
	config := r.baseTLS()
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if key := r.find(hello.SupportedProtos...); key != nil {
			return &key.Certificate, nil
		}
		return nil, ErrWrongKey
	}
	return config
}

// clientTLS presents the key that the server chose. It remembers that choice, so
// it serves only one connection.
func (r Keyring) clientTLS() *tls.Config {
	config := r.baseTLS()
	verify := config.VerifyConnection
	var agreed *Key
	config.VerifyConnection = func(state tls.ConnectionState) error {
		agreed = r.find(state.NegotiatedProtocol)
		return verify(state)
	}
	// The server is verified before the client is asked for its certificate.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &agreed.Certificate, nil
	}
	return config
}
