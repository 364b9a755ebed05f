// Package tempapp registers apps for the length of one command, and removes
// them again whatever has happened to the leader meanwhile.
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

// A Set is apps whose names share a random prefix.
type Set struct {
	cluster *admin.Client
	base    client.Config
	prefix  string
	names   []string
}

// New returns an empty set in the cluster that cluster is connected to, and
// that cfg describes. Its names start with purpose.
func New(cluster *admin.Client, cfg admin.Config, purpose string) *Set {
	return &Set{
		cluster: cluster, prefix: purpose + "-" + strings.ToLower(rand.Text()[:8]) + "-",
		base: client.Config{Seeds: cfg.Seeds, TLS: cfg.TLS, Dialer: cfg.Dialer, Name: cfg.Name, Timeout: cfg.Timeout},
	}
}

// Add registers an app whose name ends in role, and returns what logs in as it.
func (s *Set) Add(ctx context.Context, role string, mayCall ...string) (client.Config, error) {
	cfg := s.base
	cfg.App = s.prefix + role
	var err error
	// A request that was given up could be carried out after the app's removal, so
	// only the admin client's timeout ends it. A key comes back whenever the app may exist.
	if _, cfg.Key, err = s.cluster.AddApp(context.WithoutCancel(ctx), cfg.App, mayCall...); cfg.Key != "" {
		s.names = append(s.names, cfg.App)
	}
	return cfg, err
}

// Remove removes the apps, which ends their sessions. Its error names those that are left.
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
