// Package tempapp registers apps for the length of one command, and removes them again,
// even if the leader has changed meanwhile.
package tempapp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// A Set is a group of temporary apps whose names share a random prefix. It is not safe
// for concurrent use.
type Set struct {
	cluster *admin.Client
	base    client.Config // what the apps' configurations share
	prefix  string
	names   []string // the apps that may exist
}

// New returns an empty set in the cluster that cluster is connected to, and
// that cfg describes. Its names start with purpose.
func New(cluster *admin.Client, cfg admin.Config, purpose string) *Set {
	return &Set{
		cluster: cluster, prefix: purpose + "-" + strings.ToLower(rand.Text()[:8]) + "-",
		base: client.Config{Seeds: cfg.Seeds, TLS: cfg.TLS, GetTLS: cfg.GetTLS, Dialer: cfg.Dialer, Name: cfg.Name, Timeout: cfg.Timeout},
	}
}

// Add registers an app whose name ends in role, and returns a configuration that logs in
// as it.
func (s *Set) Add(ctx context.Context, role string, mayCall ...string) (client.Config, error) {
	cfg := s.base
	cfg.App = s.prefix + role
	var err error
	// A cancelled request could still be carried out after Remove, and leave the app
	// behind. So only the admin client's own timeout ends it.
	_, cfg.Key, err = s.cluster.AddApp(context.WithoutCancel(ctx), cfg.App, mayCall...)
	// AddApp returns a key whenever the app may exist, even with an error.
	if cfg.Key != "" {
		s.names = append(s.names, cfg.App)
	}
	return cfg, err
}

// Remove removes the apps, which ends their sessions. It retries when a failover leaves
// the outcome unknown. Its error names the apps that are left.
func (s *Set) Remove(ctx context.Context) error {
	for len(s.names) > 0 {
		switch err := s.cluster.RemoveApp(ctx, s.names[0]); {
		case err == nil || errors.Is(err, client.ErrNotFound):
			s.names = s.names[1:]
		case !errors.Is(err, client.ErrOutcomeUnknown) || ctx.Err() != nil:
			return fmt.Errorf(`the temporary apps %q are left for "soe app remove": %w`, s.names, err)
		}
	}
	return nil
}
