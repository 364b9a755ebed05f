package gateway

import (
	"cmp"
	"strings"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/wire"
)

// parseCredentials splits "APP:KEY", where APP may be "NAME@APP". It returns an empty app
// or key if the text lacks one.
//
// An app's key may have colons, so the first one ends APP. An endpoint's key has none, and
// names its endpoint. So before such a key APP may have colons, or be left out.
func parseCredentials(text string) (app, key string, err error) {
	colon := strings.LastIndexByte(text, ':')
	key = wire.TrimKey(text[colon+1:])
	if !endpointkey.Is(key) {
		app, key, _ = strings.Cut(text, ":")
		return app, wire.TrimKey(key), nil
	}
	certificate, err := endpointkey.ParseCertificate(key[:max(strings.LastIndexByte(key, '.'), 0)])
	if err != nil {
		return "", "", client.Errorf(client.ErrBadCredentials, "%w", err)
	}
	return cmp.Or(text[:max(colon, 0)], certificate.Address), key, nil
}
