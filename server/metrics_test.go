package server_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
)

// waitForMetrics waits until a node's metrics have each of the lines, and returns them.
func waitForMetrics(t *testing.T, url string, lines ...string) (body string) {
	t.Helper()
	for _, line := range lines {
		eventually(t, "the metrics have "+line, func() bool {
			_, body = get(t, &http.Transport{}, url+"/metrics")
			return strings.Contains(body, "\n"+line+"\n")
		})
	}
	return body
}

func TestMetricsCountCallsAcrossTermsAndNoSecretShows(t *testing.T) {
	t.Parallel()
	log, clusterKey := new(logBuffer), ""
	c := soetest.NewCluster(t, 3, soetest.Logger(log.logger()), func(cfg *server.Config) { clusterKey = cfg.ClusterKey })
	billing, mux := c.AddApp("billing"), client.NewMux()
	mux.Handle("charge", func(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil })
	c.Dial("billing", mux)
	caller, leader := c.Dial("shop", nil), c.Leader()
	if _, err := caller.Call(t.Context(), "billing", "charge", []byte("12")); err != nil {
		t.Fatal(err)
	}
	if _, err := caller.Call(t.Context(), "billing", "charge", nil, client.Instance(9)); !errors.Is(err, client.ErrNotFound) {
		t.Fatal(err)
	}
	wrong := billing
	wrong.Key = "soe_a-key-that-is-almost-right"
	_, refusal := dial(t, wrong)
	if !errors.Is(refusal, client.ErrBadCredentials) {
		t.Fatal(refusal)
	}

	body := waitForMetrics(t, c.URL(leader), "soe_raft_leader 1", "soe_raft_voters 3", `soe_gossip_members{state="alive"} 3`, "soe_apps 2",
		"soe_call_duration_seconds_count 1", `soe_app_sessions_online{app="billing"} 1`, `soe_logins_total{result="bad_credentials"} 1`)
	if problems, err := promlint.New(strings.NewReader(body)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
	if strings.Contains(body, `soe_call_errors_total{code="not_found"} 0`) {
		t.Error("the failed call is not counted")
	}
	if _, err := c.Admin().Transfer(t.Context(), ""); err != nil {
		t.Fatal(err)
	}
	body = waitForMetrics(t, c.URL(leader), "soe_raft_leader 0", "soe_call_duration_seconds_count 1")

	for _, secret := range []string{c.AdminKey(), clusterKey, billing.Key, wrong.Key} {
		if strings.Contains(log.String()+body+refusal.Error(), secret) {
			t.Errorf("the key %s is in the log, the metrics or the error", secret)
		}
	}
	if !strings.Contains(log.String(), "raft") {
		t.Error("Raft's log does not reach the node's logger")
	}
}

func TestAnOpenStreamMovesToTheNewLeadersMetrics(t *testing.T) {
	t.Parallel()
	c, mux := soetest.NewCluster(t, 3), client.NewMux()
	mux.HandleStream("upload", func(_ context.Context, s *client.Stream) error {
		_, err := io.Copy(io.Discard, s)
		return err
	})
	c.Dial("files", mux)
	s, err := c.Dial("shop", nil).OpenStream(t.Context(), "files", "upload")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := s.Write([]byte("12345")); err != nil {
		t.Fatal(err)
	}
	first := c.URL(c.Leader())
	waitForMetrics(t, first, "soe_streams_open 1", "soe_stream_bytes_total 5",
		`soe_app_streams_open{app="files"} 1`, `soe_app_streams_open{app="shop"} 0`,
		`soe_app_stream_received_bytes_total{app="files"} 5`, `soe_app_stream_sent_bytes_total{app="shop"} 5`)

	if _, err := c.Admin().Transfer(t.Context(), ""); err != nil {
		t.Fatal(err)
	}
	waitForMetrics(t, first, "soe_streams_open 0", "soe_stream_bytes_total 5")
	second := c.URL(c.Leader())
	waitForMetrics(t, second, "soe_streams_open 1")
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	waitForMetrics(t, second, "soe_streams_open 0")
}
