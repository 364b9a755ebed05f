// Package names holds the rules for the names of apps, endpoints, services and nodes.
// The replicated state enforces them, and tools check their input against them early.
package names

import (
	"fmt"
	"strings"

	"github.com/soe-router/soe/internal/excerpt"
)

// The longest names, in bytes. A node's name follows the rules for an app's.
const (
	MaxApp     = 64
	MaxService = 128
)

// The most apps in the registry, the built-in one included, and the most entries in
// one app's may_call.
const (
	MaxApps    = 32767
	MaxMayCall = 8192
)

// MaxAppPatterns is how many of those entries may have a pattern for apps. A call that no
// other entry allows is compared with each of them.
const MaxAppPatterns = 256

// The built-in app, as which admins log in.
const (
	ConsoleApp   = "console"
	ConsoleAppID = 1
)

// CheckApp says why name cannot be an app's.
func CheckApp(name string) error { return check("app name", name, MaxApp, "") }

// CheckService says why name cannot be a service's.
func CheckService(name string) error { return check("service name", name, MaxService, "") }

// CheckMayCall says why a permission is not "app" or "app/service". In both names,
// * stands for any text.
func CheckMayCall(entry string) error {
	app, pattern, hasPattern := strings.Cut(entry, "/")
	if endpoint, owner := SplitAddress(app); endpoint != "" {
		return fmt.Errorf("may_call entry %s names an endpoint; name its app, %s, which covers all its endpoints", excerpt.Quote(entry), excerpt.Quote(owner))
	}
	err := check("app name", app, MaxApp, "*")
	if err == nil && hasPattern {
		err = check("service pattern", pattern, MaxService, "*")
	}
	if err != nil {
		return fmt.Errorf(`may_call entry %s is not "*", "app" or "app/pattern", where the app may be a pattern too: %w`, excerpt.Quote(entry), err)
	}
	return nil
}

// CountAppPatterns counts the permissions that have a * in the app's name, other than "*" itself.
func CountAppPatterns(mayCall []string) (n int) {
	for _, entry := range mayCall {
		if app, _, _ := strings.Cut(entry, "/"); entry != "*" && strings.Contains(app, "*") {
			n++
		}
	}
	return n
}

// check allows ASCII letters, digits, ".", "_", "-" and the characters in extra.
func check(kind, name string, limit int, extra string) error {
	if name == "" {
		return fmt.Errorf("the %s is empty", kind)
	}
	for _, r := range name {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		if !alphanumeric && !strings.ContainsRune("._-", r) && !strings.ContainsRune(extra, r) {
			return fmt.Errorf(`%s %s has the character %q; use ASCII letters, digits, ".", "_" and "-"`, kind, excerpt.Quote(name), r)
		}
	}
	if len(name) > limit {
		return fmt.Errorf("%s %s is %d bytes long; the limit is %d", kind, excerpt.Quote(name), len(name), limit)
	}
	return nil
}
