package cli

import (
	"errors"
	"log/slog"
	"regexp"
	"strings"

	"github.com/soe-router/soe/server"
)

// flagOfField maps the fields that a node's errors can name to the flags that set them.
var flagOfField = map[string]string{
	"Config.Name":               "--name",
	"Config.DataDir":            "--data-dir",
	"Config.Listen":             "--listen",
	"Config.Advertise":          "--advertise",
	"Config.HTTPListen":         "--http-listen",
	"Config.GatewayListen":      "--gateway-listen",
	"Config.GatewayOrigins":     "--gateway-origins",
	"Config.Peers":              "--peers",
	"Config.NonVoter":           "--voter=false",
	"Config.PeerListen":         "--peer-listen",
	"Config.PeerAdvertise":      "--peer-advertise",
	"Config.GossipListen":       "--gossip-listen",
	"Config.AdminKey":           "--admin-key",
	"Config.AdminKeyPrevious":   "--admin-key-previous",
	"Config.ViewerKey":          "--viewer-key",
	"Config.ClusterKey":         "--cluster-key",
	"Config.ClusterKeyPrevious": "--cluster-key-previous",
	"Config.TLSCert":            "--tls-cert",
	"Config.TLSKey":             "--tls-key",
	"Config.TLSClientCA":        "--tls-client-ca",
	"Config.TrustedProxies":     "--trusted-proxies",
	"Config.ProxyPorts":         "--proxy-ports",

	"Config.Limits.MaxPayload":             "--max-payload",
	"Config.Limits.SessionsPerApp":         "--max-app-sessions",
	"Config.Limits.EndpointSessionsPerApp": "--max-app-endpoint-sessions",
	"Config.Limits.LoginsPerSecond":        "--max-app-login-rate",
	"Config.Limits.CallsPerSecond":         "--max-app-call-rate",
	"Config.Limits.QueuedBytesPerApp":      "--max-app-queued-bytes",
	"Config.Limits.MailboxBytes":           "--max-mailbox-bytes",
	"Config.Limits.Memory":                 "--max-memory",
}

// fieldOrQuoted also matches quoted text, so that a user's own value is never
// taken for the name of a field.
var fieldOrQuoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\bConfig\.(?:Limits\.)?\w+`)

// withFlagNames puts flags in place of the Config fields that a message names.
func withFlagNames(message string) string {
	return fieldOrQuoted.ReplaceAllStringFunc(message, func(match string) string {
		if flag, ok := flagOfField[match]; ok {
			return flag
		}
		return match
	})
}

// logWithFlagNames does the same in the parts of a node's log line that give advice.
func logWithFlagNames(_ []string, attr slog.Attr) slog.Attr {
	switch attr.Key {
	case slog.MessageKey, "reason", "error":
		if text := attr.Value.String(); strings.Contains(text, "Config.") {
			return slog.String(attr.Key, withFlagNames(text))
		}
	}
	return attr
}

// A flagNamesError is a node's error in the words of the command line.
type flagNamesError struct{ error }

func (e flagNamesError) Error() string { return withFlagNames(e.error.Error()) }
func (e flagNamesError) Unwrap() error { return e.error }

// startError turns an error of server.Start into what the user of a command is told.
func startError(err error) error {
	if _, mistake := errors.AsType[*server.ConfigError](err); mistake {
		return usageError{flagNamesError{err}}
	}
	return flagNamesError{err}
}
