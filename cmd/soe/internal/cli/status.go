package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/plural"
)

// A statusReport is the JSON output of "soe status".
type statusReport struct {
	admin.Status
	// MayFail is how many more voters the cluster can lose.
	MayFail  int      `json:"may_fail"`
	Warnings []string `json:"warnings"`
	// Clusters is set only if the seeds lead to more than one. Status is one of them.
	Clusters []seedCluster `json:"clusters,omitempty"`
}

func (c *cli) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the leader, the nodes and how many more may fail",
		Long: `Show the leader, the nodes and how many more may fail. With no leader, it shows
what the nodes that it reaches can see, and exits with 3. If the seeds lead to
several clusters, each with a leader, it lists them and exits with 1.`,
		Args: argCount(0, 0),
	}
	f := adminFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := f.adminConfig(cmd)
		if err != nil {
			return err
		}
		found := make(chan []seedCluster, 1)
		go func() { found <- findClusters(cmd.Context(), cfg) }()
		status, err := loginWithTimeout(cmd.Context(), c, f, admin.GetStatus, cfg)
		if clusters := <-found; len(clusters) > 1 {
			return c.printClusters(status, clusters)
		}
		if len(status.Nodes) == 0 && err != nil {
			return err
		}
		printErr := c.printStatus(status)
		if err == nil {
			return printErr
		}
		return noLeader(status)
	}
	return cmd
}

func (c *cli) printStatus(s admin.Status) error {
	report := statusReport{Status: s, Warnings: statusWarnings(s)}
	if s.Leader != "" {
		report.MayFail = max(admin.Spare(s), 0)
	}
	err := c.print(report, func(t *table) {
		if s.Leader == "" {
			t.row("NAME", "ROLE", "VOTER", "ALIVE", "ADDRESS")
			for _, n := range s.Nodes {
				t.row(n.Name, n.Role, n.Voter, n.Alive, n.Address)
			}
			return
		}
		t.row(fmt.Sprintf("%s leads in term %d. %s", s.Leader, s.Term, describeSpare(report.MayFail)))
		t.row()
		t.row("NAME", "ROLE", "VOTER", "ALIVE", "ADDRESS", "CONNECTIONS", "LAG", "VERSION", "ENDPOINTS", "CAPACITY")
		for _, n := range s.Nodes {
			if n.Alive {
				t.row(n.Name, n.Role, n.Voter, n.Alive, n.Address, n.Connections, n.Lag, n.Version, n.Endpoints, describeCapacity(n))
			} else {
				t.row(n.Name, n.Role, n.Voter, n.Alive, n.Address, "", "", n.Version, "", "")
			}
		}
	})
	for _, warning := range report.Warnings {
		c.notef("Warning: %s", warning)
	}
	return err
}

// printClusters reports that the seeds lead to several clusters, and returns that as an
// error. It leaves out the usual warnings, which would advise removing the other's nodes.
func (c *cli) printClusters(s admin.Status, clusters []seedCluster) error {
	problem := severalClusters(clusters)
	report := statusReport{Status: s, Warnings: []string{problem.Error() + ". " + problem.hint}, Clusters: clusters}
	if s.Nodes == nil {
		report.Nodes = []admin.NodeStatus{}
	}
	err := c.print(report, func(t *table) {
		t.row("CLUSTER", "LEADER", "TERM", "SEEDS")
		for _, cluster := range clusters {
			t.row(cluster.Cluster, cluster.Leader, cluster.Term, strings.Join(cluster.Seeds, ","))
		}
	})
	if err != nil {
		return err
	}
	return problem
}

func describeCapacity(n admin.NodeStatus) string {
	if n.Busy {
		return fmt.Sprint(n.Capacity, " (busy)")
	}
	return fmt.Sprint(n.Capacity)
}

func describeSpare(n int) string {
	if n == 0 {
		return "The cluster cannot afford to lose a node."
	}
	return plural.Count(n, "more node") + " may fail."
}

// statusWarnings lists dead voters, failing disks, and nodes whose states differ at the
// same index.
func statusWarnings(s admin.Status) []string {
	warnings := []string{}
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	for i, n := range s.Nodes {
		if n.Voter && !n.Alive && s.Leader != "" {
			warn(`voter %s is down and still counts toward the quorum. Start it, or if it is gone for good: soe node remove %[1]s`, n.Name)
		}
		if n.StoreError != "" {
			warn("%s cannot write to its disk: %s", n.Name, n.StoreError)
		}
		diverges := func(other admin.NodeStatus) bool {
			return other.Hash != "" && n.Hash != "" && other.HashIndex == n.HashIndex && other.Hash != n.Hash
		}
		if j := slices.IndexFunc(s.Nodes[:i], diverges); j >= 0 {
			warn("%s and %s hold different states at index %d. Make a backup, and replace the data folder of the one that differs from the leader.", s.Nodes[j].Name, n.Name, n.HashIndex)
		}
	}
	return warnings
}

// noLeader returns the error for a cluster without a leader, with a hint at the
// likeliest cause.
func noLeader(s admin.Status) error {
	hint := "An election may be under way, or the nodes cannot reach each other's peer ports. Their logs say which."
	switch spare := admin.Spare(s); {
	case !slices.ContainsFunc(s.Nodes, func(n admin.NodeStatus) bool { return n.Voter }):
		hint = "A new cluster is founded once every node in --peers is up."
	case spare < 0:
		hint = fmt.Sprintf(`Start %s. If too many are gone for good, see "soe recover --help".`, plural.Count(-spare, "more voter"))
	}
	return hintError{client.Errorf(client.ErrUnavailable, "the cluster has no leader"), hint}
}
