package endpointkey

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/vectors"
)

func TestKeysMatchTheSharedVectors(t *testing.T) {
	vectors.Each(t, "endpoint_keys", func(t *testing.T, v struct {
		AppKey string `json:"app_key"`
		Claims Claims
		Key    string
	}, valid bool) {
		c, _, err := Parse(v.Key)
		if (err == nil) != valid || !Is(v.Key) {
			t.Fatalf("valid is %v, and reading it gave %v", valid, err)
		}
		if !valid {
			return
		}
		v.Claims.PublicKey = c.PublicKey
		if !c.SignedBy(wire.PublicKey(v.AppKey)) || !reflect.DeepEqual(c.Claims, v.Claims) {
			t.Errorf("it is not signed, or has the claims %+v", c.Claims)
		}
	})
}

// This test is here and not in package wire, because some of the keys are those of endpoints.
func TestSignaturesMatchTheSharedVectors(t *testing.T) {
	vectors.Each(t, "signatures", func(t *testing.T, v struct {
		Key, Address     string
		PublicKey        []byte `json:"public_key"`
		Nonce, Signature []byte
	}, valid bool) {
		signer := wire.PrivateKey(v.Key)
		if _, secret, err := Parse(v.Key); err == nil {
			signer = secret
		}
		if got := wire.Sign(signer, v.Address, v.Nonce); bytes.Equal(got, v.Signature) != valid {
			t.Errorf("valid is %v, and the signature is %x", valid, got)
		}
		if wire.Verify(v.PublicKey, v.Address, v.Nonce, v.Signature) != valid || wire.Verify(nil, v.Address, v.Nonce, v.Signature) {
			t.Errorf("valid is %v, but Verify disagrees, or needs no key", valid)
		}
	})
}
