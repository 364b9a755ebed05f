package console

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/console/internal/stats"
	"github.com/soe-router/soe/internal/adminapi"
)

const (
	// maxLag is the number of log entries from which a node counts as behind.
	maxLag = 1000
	// maxErrorShare is the share of failed calls from which there is an alert.
	maxErrorShare = 0.05
	// These bound how many offline apps and how many of the leader's alerts are listed.
	shownOfflineApps  = 3
	shownLeaderAlerts = 5
)

type alert struct {
	Text string `json:"text"`
	Page string `json:"page" doc:"The page of the console that tells more, such as /cluster."`
}

// A healthCheck returns the alerts for one kind of trouble. It must be cheap,
// since every open page runs it every few seconds, and it must work without a leader.
type healthCheck func(c *Console, status admin.Status) []alert

// healthChecks are run by GET /health, which lists their alerts in this order.
var healthChecks = []healthCheck{checkLeader, checkNodes, checkErrorRate, checkQueues, checkLeaderAlerts}

// checkLeader reports that there is no leader, or that the console does not hear from it.
func checkLeader(c *Console, status admin.Status) []alert {
	if status.Leader == "" {
		return []alert{{c.cfg.Node + " knows of no leader. Logins and changes wait until a majority of the nodes elects one.", "/cluster"}}
	}
	if time.Since(cmp.Or(c.stats.LastNotice(), c.started)) > stats.Window {
		return []alert{{c.cfg.Node + " gets no figures from the leader. Check that all nodes have the same admin key.", "/cluster"}}
	}
	return nil
}

// checkNodes reports the worst trouble of each node.
func checkNodes(_ *Console, status admin.Status) (alerts []alert) {
	// Hashes of the state can be compared only if they were taken at the same entry.
	byHashIndex := map[uint64]admin.NodeStatus{}
	for _, n := range status.Nodes {
		other, sameIndex := byHashIndex[n.HashIndex]
		var trouble string
		switch {
		case !n.Alive && n.Gossip == "left":
			trouble = "has been stopped"
		case !n.Alive:
			trouble = "is down"
		case n.StoreError != "":
			trouble = "cannot write to its disk: " + n.StoreError
		case n.Lag >= maxLag:
			trouble = fmt.Sprintf("is %d entries behind", n.Lag)
		case sameIndex && n.Hash != "" && n.Hash != other.Hash:
			trouble = fmt.Sprintf("and %s have different states at entry %d", other.Name, n.HashIndex)
		}
		if n.Hash != "" {
			byHashIndex[n.HashIndex] = n
		}
		if trouble != "" {
			alerts = append(alerts, alert{n.Name + " " + trouble + ".", "/cluster"})
		}
	}
	return alerts
}

// checkErrorRate reports that calls fail. It needs one failure a second, so that a stray
// one raises no alert. Routine errors count only if they are a large share of all calls.
func checkErrorRate(c *Console, _ admin.Status) []alert {
	const page = "/calls?failed=true"
	now := time.Now()
	total := c.stats.TotalRates(now).OrZero()
	failures, app := c.stats.Failures(now)
	switch {
	case total.Errors >= 1 && total.Errors >= maxErrorShare*total.Calls:
		return []alert{{fmt.Sprintf("%.0f%% of calls are failing.", 100*total.Errors/total.Calls), page}}
	case failures >= 1 && app != "":
		return []alert{{fmt.Sprintf("Calls are failing, %.0f a second, and %s has the most.", failures, app), page + "&app=" + app}}
	case failures >= 1:
		return []alert{{fmt.Sprintf("Calls are failing, %.0f a second.", failures), page}}
	}
	return nil
}

// checkQueues reports calls that wait for an app which is offline.
func checkQueues(c *Console, _ admin.Status) []alert {
	apps := c.stats.OfflineWithQueue(time.Now())
	if len(apps) == 0 {
		return nil
	}
	if len(apps) > shownOfflineApps {
		apps = append(apps[:shownOfflineApps], fmt.Sprintf("and %d more", len(apps)-shownOfflineApps))
	}
	return []alert{{"Calls are waiting for apps that are offline: " + strings.Join(apps, ", ") + ".", "/apps?sort=queued"}}
}

// checkLeaderAlerts passes on the alerts that the leader has raised about backlogs, full
// mailboxes and dispatchers.
func checkLeaderAlerts(c *Console, status admin.Status) (alerts []alert) {
	raised := c.leaderAlerts.Load()
	if raised == nil || status.Leader == "" {
		return nil
	}
	for i, a := range *raised {
		if i == shownLeaderAlerts {
			return append(alerts, alert{fmt.Sprintf("%d more alerts are raised.", len(*raised)-i), "/mailboxes"})
		}
		alerts = append(alerts, describeLeaderAlert(a))
	}
	return alerts
}

func describeLeaderAlert(a admin.Alert) alert {
	// The "~" lets any name be a segment of a path.
	mailboxPage := "/mailboxes/~" + url.PathEscape(a.App)
	switch a.Kind {
	case adminapi.AlertBacklog:
		return alert{a.App + " does not keep up: " + a.Message + ".", mailboxPage}
	case adminapi.AlertFull:
		// The alert lasts until the mailbox is well below its limits, so posts may succeed meanwhile.
		return alert{a.App + " is short of room for posts: " + a.Message + ".", mailboxPage}
	case adminapi.AlertDispatcher:
		return alert{"App " + a.App + ", " + a.Message + ".", "/dispatchers"}
	}
	return alert{a.App + " does not keep up: " + a.Message + ".", "/apps?sort=queued"}
}
