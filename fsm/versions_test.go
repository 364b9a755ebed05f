package fsm

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
)

func (l *testLog) version(app string) uint64 { return l.Snapshot().Version(l.Snapshot().App(app)) }

func TestAChangeAgainstAnOldVersionIsAConflict(t *testing.T) {
	l := newLog(t, "billing")
	l.must(raise(Level1))
	setLimits := func(endpoint string) func(uint64) Command {
		return func(v uint64) Command {
			return Command{PutMailbox: &PutMailbox{App: "billing", Endpoint: endpoint, Limits: mailbox.Limits{Age: int64(v)}, IfVersion: v}}
		}
	}
	remove := func(v uint64) Command { return Command{DeleteApp: &DeleteApp{Name: "billing", IfVersion: v}} }
	changes := []func(version uint64) Command{
		func(v uint64) Command { return put(AppSpec{Name: "billing", PublicKey: key(2), IfVersion: v}) },
		func(v uint64) Command { return put(AppSpec{Name: "billing", MayCall: []string{"*"}, IfVersion: v}) },
		func(v uint64) Command { return put(AppSpec{Name: "billing", Split: &Split{"a", "b", 1}, IfVersion: v}) },
		setLimits(""), setLimits("*"), setLimits("ann"),
	}
	var seen []uint64
	refusesAllSeen := func() {
		t.Helper()
		for _, old := range seen {
			for _, change := range append(changes, remove) {
				l.refuses(change(old), CodeConflict, "made against version")
			}
		}
	}
	for _, change := range changes {
		seen = append(seen, l.version("billing"))
		l.must(change(l.version("billing")))
		refusesAllSeen()
	}
	id := l.Snapshot().App("billing").ID
	equal(t, "the limits", []int64{l.Mail().Limits(id).Age, l.Mail().EndpointLimits(id, "bob").Age, l.Mail().EndpointLimits(id, "ann").Age},
		[]int64{int64(seen[3]), int64(seen[4]), int64(seen[5])})

	seen = append(seen, l.version("billing"))
	l.must(remove(l.version("billing")))
	l.refuses(changes[0](seen[0]), CodeNotFound, "no app")
	l.must(put(AppSpec{Name: "billing", PublicKey: key(1)}))
	refusesAllSeen()
}

func TestOnlyAnAdminsChangeOfTheAppGivesItANewVersion(t *testing.T) {
	l := newLog(t)
	l.must(raise(Level1))
	l.must(put(AppSpec{Name: "billing", PublicKey: key(1)}))
	before := l.version("billing")
	l.must(login(1, 1, Offer{Name: "charge"}))
	l.must(end(ReasonExpired, 1))
	l.must(put(AppSpec{Name: "billing", PublicKey: key(1)}, AppSpec{Name: "other", PublicKey: key(1)}))
	l.must(Command{Begin: &Begin{}})
	restored := l.restored().Snapshot()
	equal(t, "the version", restored.Version(restored.App("billing")), before)
}

func TestTheFirstReleasesStateHasNoVersions(t *testing.T) {
	l := newLog(t, "billing")
	l.refuses(Command{PutMailbox: &PutMailbox{App: "billing"}}, CodeBadRequest, "is empty")
	var written bytes.Buffer
	if err := l.Snapshot().Write(&written); err != nil || l.version("billing") != 0 || bytes.Contains(written.Bytes(), []byte(`version":2`)) {
		t.Errorf("the snapshot is %q, %v", written.Bytes(), err)
	}
}

func TestAChangeOfBansThatExpectsOthersIsAConflict(t *testing.T) {
	l := newLog(t)
	l.must(raise(Level1))
	permanent := Ban{CIDR: netip.MustParsePrefix("192.0.2.9/24"), Reason: "scanner"}
	brief := Ban{CIDR: permanent.CIDR.Masked(), Expires: noon.Add(time.Hour)}
	swap := func(next Ban, old ...Ban) Command {
		return Command{PutBans: &PutBans{Add: []Ban{next}, Expect: append([]Ban{}, old...)}}
	}
	l.refuses(swap(brief, permanent), CodeConflict, "192.0.2.0/24")
	l.must(swap(permanent))
	l.refuses(swap(brief), CodeConflict, "192.0.2.0/24")
	l.must(swap(brief, permanent))
	l.refuses(Command{PutBans: &PutBans{Remove: []Ban{permanent}, Expect: []Ban{permanent}}}, CodeConflict, "192.0.2.0/24")

	afterExpiry := swap(permanent)
	afterExpiry.At = brief.Expires
	l.must(afterExpiry)
}
