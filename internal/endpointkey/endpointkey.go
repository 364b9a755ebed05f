// Package endpointkey makes and reads the keys of endpoints.
//
// Such a key is a certificate and a secret. The app's key signs the certificate, which
// names the endpoint and the public key that belongs to the secret. So a key is made
// without the cluster, and the cluster stores nothing for it.
//
//	Key         = Certificate "." Secret
//	Certificate = "soe_ep_" base64url(Claims as JSON) "." base64url(Signature)
//
// A login sends the certificate, and signs with the secret as it would with an app's key.
package endpointkey

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

const (
	prefix = "soe_ep_"
	// signedPrefix keeps a certificate's signature from passing for a login's, or the reverse.
	signedPrefix = "soe-endpoint-1\n"

	// MaxCertificate bounds a certificate's text, so that a key fits an HTTP header.
	MaxCertificate = 4096
)

var encoding = base64.RawURLEncoding.Strict()

// Claims are what a certificate says.
type Claims struct {
	// Address is "NAME@APP".
	Address   string `json:"address"`
	PublicKey []byte `json:"public_key"`
	// Expires is in Unix seconds.
	Expires int64 `json:"expires"`
	// MayCall, unless it is nil, narrows the app's list: a call must fit both.
	MayCall []string `json:"may_call,omitzero"`
	// Several lets the name have more than one session at a time.
	Several bool `json:"several,omitempty"`
	// List lets the endpoint see the presence of others, and broadcast to all of an app's.
	List bool `json:"list,omitempty"`
}

// Expiry returns the first moment at which the key no longer works.
func (c *Claims) Expiry() time.Time { return time.Unix(c.Expires, 0).UTC() }

func (c *Claims) check() error {
	if err := names.CheckAddress(c.Address); err != nil {
		return err
	}
	if endpoint, _ := names.SplitAddress(c.Address); endpoint == "" {
		return fmt.Errorf("%s is the name of an app; an endpoint's address is NAME@APP", excerpt.Quote(c.Address))
	}
	if c.Expires <= 0 || c.Expires >= time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC).Unix() {
		return errors.New("the expiry must be between the years 1970 and 9999")
	}
	for _, entry := range c.MayCall {
		if err := names.CheckMayCall(entry); err != nil {
			return err
		}
	}
	return nil
}

// Is reports whether a key's text is that of an endpoint's key rather than an app's.
// An app's key is any text, so one that only starts like an endpoint's is not taken for one.
func Is(key string) bool { return strings.HasPrefix(key, prefix+"eyJ") } // the base64 of {"

// New returns a key with the claims, whose PublicKey it fills in. appKey is from wire.PrivateKey.
func New(appKey ed25519.PrivateKey, claims Claims) (string, error) {
	if err := claims.check(); err != nil {
		return "", err
	}
	secret := rand.Text()
	claims.PublicKey = wire.PublicKey(secret)
	body, _ := json.Marshal(claims) // these fields always encode
	signature := ed25519.Sign(appKey, append([]byte(signedPrefix), body...))
	certificate := prefix + encoding.EncodeToString(body) + "." + encoding.EncodeToString(signature)
	if len(certificate) > MaxCertificate {
		return "", fmt.Errorf("the key's certificate would have %d bytes, and the limit is %d; shorten its may_call", len(certificate), MaxCertificate)
	}
	return certificate + "." + secret, nil
}

// A Certificate is the public part of a key. Until SignedBy has said so, its claims prove nothing.
type Certificate struct {
	Claims
	// Text is what a login sends.
	Text string

	signed, signature []byte
}

// Parse splits a key into its certificate and the key that signs its logins.
func Parse(key string) (*Certificate, ed25519.PrivateKey, error) {
	if strings.Count(key, ".") != 2 {
		return nil, nil, errors.New("the endpoint key is cut short or damaged: it must have three parts")
	}
	end := strings.LastIndexByte(key, '.')
	certificate, err := ParseCertificate(key[:end])
	if err != nil {
		return nil, nil, err
	}
	private := wire.PrivateKey(key[end+1:])
	if !ed25519.PublicKey(certificate.PublicKey).Equal(private.Public()) {
		return nil, nil, errors.New("the endpoint key is cut short or damaged: its secret does not fit its certificate")
	}
	return certificate, private, nil
}

// ParseCertificate reads a certificate, and does not check its signature.
func ParseCertificate(text string) (*Certificate, error) {
	if len(text) > MaxCertificate {
		return nil, fmt.Errorf("the endpoint key's certificate has %d bytes; the limit is %d", len(text), MaxCertificate)
	}
	rest, hasPrefix := strings.CutPrefix(text, prefix)
	bodyText, signatureText, _ := strings.Cut(rest, ".")
	body, bodyErr := encoding.DecodeString(bodyText)
	signature, signatureErr := encoding.DecodeString(signatureText)
	if !hasPrefix || bodyErr != nil || signatureErr != nil || len(signature) != ed25519.SignatureSize {
		return nil, errors.New("the endpoint key is cut short or damaged")
	}
	c := &Certificate{Text: text, signed: append([]byte(signedPrefix), body...), signature: signature}
	if err := json.Unmarshal(body, &c.Claims); err != nil {
		return nil, fmt.Errorf("the endpoint key is damaged: %w", err)
	}
	if err := c.check(); err != nil {
		return nil, fmt.Errorf("the endpoint key is not valid: %w", err)
	}
	return c, nil
}

// SignedBy reports whether the app's key with this public half made the certificate.
func (c *Certificate) SignedBy(publicKey []byte) bool {
	return len(publicKey) == ed25519.PublicKeySize && ed25519.Verify(publicKey, c.signed, c.signature)
}
