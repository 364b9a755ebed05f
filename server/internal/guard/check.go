package guard

import (
	"fmt"
	"log/slog"
)

// Check fails if clients would now refuse the certificate for its dates. It logs a warning if
// that will soon be so, or if the certificate does not cover the host that the node advertises.
func (c *Certificates) Check(host string, log *slog.Logger) error {
	leaf := c.leaf()
	if err := checkValidity(leaf); err != nil {
		return fmt.Errorf("%s: %w", c.certPath, err)
	}
	(&expiryWarner{log: log}).check(leaf)
	if err := leaf.VerifyHostname(host); err != nil {
		log.Warn("the TLS certificate does not cover the node's address (Config.Advertise), so clients can reach it only through their seeds", "error", err)
	}
	return nil
}
