package wire

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"strings"
)

// NonceSize is the length of the nonce in a Hello.
const NonceSize = 32

// NewKey returns a random key of 130 bits.
func NewKey() string { return "soe_" + rand.Text() }

// TrimKey removes the white space and the byte order mark that an editor or a
// shell may have left around a key.
func TrimKey(key string) string { return strings.Trim(key, "\ufeff \t\r\n\v\f") }

// PrivateKey derives the signing key from a key's text.
func PrivateKey(key string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(key))
	return ed25519.NewKeyFromSeed(seed[:])
}

// PublicKey derives what the registry holds from a key's text.
func PublicKey(key string) []byte { return PrivateKey(key).Public().(ed25519.PublicKey) }

// Sign returns the signature of a Login.
func Sign(key ed25519.PrivateKey, app string, nonce []byte) []byte {
	return ed25519.Sign(key, loginText(app, nonce))
}

// Verify reports whether signature was made with the key behind publicKey.
func Verify(publicKey []byte, app string, nonce, signature []byte) bool {
	return len(publicKey) == ed25519.PublicKeySize && ed25519.Verify(publicKey, loginText(app, nonce), signature)
}

// loginText is what a login signs. The nonce keeps it from being replayed.
func loginText(app string, nonce []byte) []byte {
	return append([]byte("soe-login-1\n"+app+"\n"), nonce...)
}
