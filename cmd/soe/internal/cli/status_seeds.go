package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wire"
)

// seedTimeout is how long "soe status" waits for a seed to name its leader.
const seedTimeout = 2 * time.Second

// A seedCluster is a cluster with a leader, and the seeds that lead to it.
type seedCluster struct {
	Cluster string   `json:"cluster"`
	Leader  string   `json:"leader"`
	Term    uint64   `json:"term"`
	Seeds   []string `json:"seeds"`
}

// findClusters asks all seeds at once which cluster they are in. The leader's hello
// says that, so it needs no login. Seeds that are down or have no leader are left out.
func findClusters(ctx context.Context, cfg admin.Config) (clusters []seedCluster) {
	dialer, err := transport.NewDialer(cfg.Seeds, cfg.Dialer, cfg.GetTLS)
	if err != nil {
		return nil // The login reports a bad seed.
	}
	defer dialer.Close()
	if len(dialer.Seeds()) == 1 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, min(seedTimeout, cfg.Timeout))
	defer cancel()
	hellos := make([]*wire.Hello, len(dialer.Seeds()))
	var dials sync.WaitGroup
	for i, seed := range dialer.Seeds() {
		dials.Go(func() {
			conn, err := dialer.Dial(ctx, seed, func(away wire.GoAway) (leave bool) { return away.Leader == "" })
			if err == nil {
				conn.Close()
				hellos[i] = &conn.Hello
			}
		})
	}
	dials.Wait()

	for i, hello := range hellos {
		if hello == nil {
			continue
		}
		j := slices.IndexFunc(clusters, func(c seedCluster) bool { return c.Cluster == hello.Cluster })
		if j < 0 {
			j = len(clusters)
			clusters = append(clusters, seedCluster{Cluster: hello.Cluster, Leader: hello.Node, Term: hello.Term})
		}
		clusters[j].Seeds = append(clusters[j].Seeds, dialer.Seeds()[i])
	}
	return clusters
}

// severalClusters returns the error for seeds that lead to more than one cluster.
func severalClusters(clusters []seedCluster) hintError {
	var leaders []string
	for _, c := range clusters {
		leaders = append(leaders, c.Leader)
	}
	return hintError{
		fmt.Errorf("there are %d leaders (%s): the seeds lead to separate clusters, and clients may be split between them", len(leaders), strings.Join(leaders, ", ")),
		"After a restore or recovery, stop the nodes of the former cluster, empty their data folders and start them again. If the clusters are meant to be separate, correct --seeds.",
	}
}
