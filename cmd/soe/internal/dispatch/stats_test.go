package dispatch

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
)

func TestRatesAndRiskFollowTheApp(t *testing.T) {
	now := time.Unix(1e9, 0)
	f := newStats(now)
	var got adminapi.Feed
	run := func(seconds int, latency time.Duration, online bool, backlog func(second int) int64) {
		for second := range seconds {
			now = now.Add(time.Second)
			for range 100 {
				f.recordPosted("a", latency, now)
			}
			got = f.report(map[string]client.Backlog{"a": {Waiting: backlog(second), Online: online}}, now).Feeds[0]
		}
	}
	check := func(risk string, online, offline adminapi.Flow) {
		t.Helper()
		if got.Risk != risk || got.Online != online || got.Offline != offline {
			t.Errorf("got %+v, want %s %v %v", got, risk, online, offline)
		}
	}
	run(20, time.Millisecond, true, func(s int) int64 { return int64(s) }) // a few are always on their way
	check(adminapi.RiskNormal, adminapi.Flow{PerSecond: 100, LatencyMS: 1}, adminapi.Flow{})
	run(4, 3*time.Millisecond, false, func(s int) int64 { return int64(100 * (s + 1)) })
	check(adminapi.RiskGrowing, adminapi.Flow{PerSecond: 60, LatencyMS: 1}, adminapi.Flow{PerSecond: 40, LatencyMS: 3})
	f.recordBackpressure("a", client.ErrMailboxFull, now)
	run(1, time.Millisecond, true, func(int) int64 { return 400 })
	if got.Risk != adminapi.RiskPaused {
		t.Errorf("after backpressure: %+v", got)
	}
	run(10, time.Millisecond, true, func(s int) int64 { return int64(400 - s) })
	check(adminapi.RiskNormal, adminapi.Flow{PerSecond: 100, LatencyMS: 1}, adminapi.Flow{})
	got = f.report(nil, now.Add(time.Second)).Feeds[0]
	if got.Backlog != nil {
		t.Errorf("a backlog that is unknown is %d", *got.Backlog)
	}
	f.setPostingSince(now)
	if r := f.report(nil, now.Add(2*pauseVisibility)); r.Paused == "" || r.Feeds[0].Risk != adminapi.RiskPaused {
		t.Errorf("while posts go unanswered: %+v", r)
	}
}

func TestTheLargestReportFits(t *testing.T) {
	now, text := time.Now(), strings.Repeat("<", 1e4)
	f, backlogs := newStats(now), map[string]client.Backlog{}
	for i := range 3 * adminapi.MaxReportApps {
		app := fmt.Sprintf("%064d", i)
		f.recordPosted(app, time.Hour/7, now.Add(time.Duration(i)))
		f.recordBackpressure(app, errors.New(text), now.Add(time.Duration(i)))
		f.recordInvalid("", text, now)
		backlogs[app] = client.Backlog{Waiting: math.MaxInt64}
	}
	f.setSourceError(errors.New(text))
	f.setBuffer(bufferStats{paused: true}, now)
	r := f.report(backlogs, now.Add(time.Second))
	body, _ := json.Marshal(r)
	if len(r.Feeds) != adminapi.MaxReportApps || len(body) > adminapi.MaxReportSize/2 || !strings.HasSuffix(r.Feeds[0].App, "200") {
		t.Errorf("%d feeds from %s on, in %d bytes", len(r.Feeds), r.Feeds[0].App, len(body))
	}
}
