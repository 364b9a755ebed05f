package names

import (
	"errors"
	"fmt"
	"strings"

	"github.com/soe-router/soe/internal/excerpt"
)

// MaxEndpoint is the longest name of an endpoint, in bytes. Any e-mail address fits.
const MaxEndpoint = 254

// AllEndpoints stands for the name of every endpoint in a broadcast, as in "*@till".
const AllEndpoints = "*"

// SplitAddress splits "NAME@APP" at its last "@". Text without one is the name of an
// app, and gives no endpoint. So does text that starts with its only "@", which no
// check of an app's name lets through.
func SplitAddress(address string) (endpoint, app string) {
	at := strings.LastIndexByte(address, '@')
	if at <= 0 {
		return "", address
	}
	return address[:at], address[at+1:]
}

// JoinAddress undoes SplitAddress.
func JoinAddress(endpoint, app string) string {
	if endpoint == "" {
		return app
	}
	return endpoint + "@" + app
}

// CheckEndpoint says why name cannot be an endpoint's. It allows the visible ASCII
// characters, except "/", which ends an address, and "*".
func CheckEndpoint(name string) error {
	if name == "" {
		return errors.New("the endpoint name is empty")
	}
	for _, r := range name {
		if r <= ' ' || r > '~' || r == '/' || r == '*' {
			return fmt.Errorf(`endpoint name %s has the character %q; use visible ASCII characters other than "/" and "*"`, excerpt.Quote(name), r)
		}
	}
	if len(name) > MaxEndpoint {
		return fmt.Errorf("endpoint name %s is %d bytes long; the limit is %d", excerpt.Quote(name), len(name), MaxEndpoint)
	}
	return nil
}

// CheckAddress says why address is neither the name of an app nor "NAME@APP".
func CheckAddress(address string) error {
	endpoint, app := SplitAddress(address)
	if strings.HasPrefix(app, "@") {
		return fmt.Errorf(`the address %s has no endpoint name before its "@"`, excerpt.Quote(address))
	}
	if err := CheckApp(app); err != nil || endpoint == "" {
		return err
	}
	if app == ConsoleApp {
		return fmt.Errorf("app %q is built in and has no endpoints", ConsoleApp)
	}
	return CheckEndpoint(endpoint)
}
