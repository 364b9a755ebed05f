package cluster

import (
	"archive/zip"
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/fsm"
)

func (b *testbed) startSession() {
	must(b.t, b.onLeader(func(n *Node) error {
		_, err := n.Apply(b.t.Context(), login(7))
		return err
	}))
}

func (b *testbed) backup() []byte {
	var backup bytes.Buffer
	must(b.t, b.node(b.leader()).Backup(b.t.Context(), &backup))
	return backup.Bytes()
}

// rebuildAround starts the restored n2 beside two empty nodes, with the same peers.
func (b *testbed) rebuildAround(oldCluster string, summary Summary, apps []string) {
	must(b.t, errors.Join(os.RemoveAll(b.folder("n1")), os.RemoveAll(b.folder("n3"))))
	b.start("n1", "n3", "n2")
	b.healthy()
	b.converged(apps...)
	id, counts := b.view("n3").ClusterID, b.node("n3").State().Snapshot().Counts()
	if id == oldCluster || id != summary.ClusterID || counts.Sessions != 0 || summary.EndedSessions != 1 || summary.Apps < len(apps) {
		b.t.Errorf("cluster %s became %s with %+v; the summary is %+v", oldCluster, id, counts, summary)
	}
	b.kill("n1", "n2", "n3")
	b.start("n1", "n2", "n3")
	b.converged(apps...)
}

func TestARestoredNodeFoundsANewClusterWithTheBackupsState(t *testing.T) {
	b := threeNodes(t)
	apps := b.writeMany(3)
	b.startSession()
	backup, cluster := b.backup(), b.view("n1").ClusterID
	later := b.write()
	if _, err := Restore(b.folder("n2"), bytes.NewReader(backup)); !errors.Is(err, ErrLocked) {
		t.Errorf("restoring into a running node gave %v", err)
	}
	b.kill("n1", "n2", "n3")

	summary, err := Restore(b.folder("n2"), bytes.NewReader(backup))
	must(t, err)
	onlyFile(t, summary.Replaced, datadir.LogFile)
	b.rebuildAround(cluster, summary, apps)
	if appsOf(b.node("n1"))[later] {
		t.Error("a write from after the backup survived the restore")
	}
}

func TestRecoverGoesOnFromTheLastNode(t *testing.T) {
	b := threeNodes(t, shortLog)
	apps := b.writeMany(50)
	b.startSession()
	b.converged()
	cluster := b.view("n1").ClusterID
	b.kill("n1", "n2", "n3")
	summary, err := Recover(b.folder("n2"))
	must(t, err)

	// A node of the old cluster that comes back is kept out.
	b.start("n2", "n1")
	b.logged("another cluster")
	b.kill("n1", "n2")
	b.rebuildAround(cluster, summary, apps)
}

func TestRecoverRefusesAFolderWithNoCluster(t *testing.T) {
	b := newTestbed(t, "n1", "n2")
	_, err := Recover(b.folder("n1"))
	wantError(t, err, "no cluster to recover")
	b.start("n1")
	b.stop("n1")
	_, err = Recover(b.folder("n1"))
	wantError(t, err, "no cluster to recover")
}

func TestADamagedBackupIsRefusedBeforeAnythingChanges(t *testing.T) {
	b := newTestbed(t)
	b.startWith("n1", alone)
	app := b.write()
	backup := b.backup()
	if summary, err := CheckBackup(bytes.NewReader(backup)); err != nil || summary.Apps != 1 {
		t.Fatalf("the whole backup gave %+v, %v", summary, err)
	}
	for i := range backup {
		flipped := slices.Clone(backup)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{backup[:i], flipped} {
			if _, err := Restore(b.folder("new"), bytes.NewReader(damaged)); !errors.Is(err, ErrDamaged) {
				t.Fatalf("damage at byte %d gave %v", i, err)
			}
		}
	}
	newer := slices.Clone(backup)
	newer[len("SOEBACKUP")]++
	if _, err := Restore(b.folder("new"), bytes.NewReader(newer)); !errors.Is(err, fsm.ErrNewerFormat) {
		t.Errorf("a newer backup gave %v", err)
	}
	if _, err := os.Stat(b.folder("new")); err == nil {
		t.Fatal("a refused restore made the folder")
	}

	// Recovering a restored folder that has not yet run loses nothing either.
	_, err := Restore(b.folder("new"), bytes.NewReader(backup))
	must(t, err)
	_, err = Recover(b.folder("new"))
	must(t, err)
	b.stop("n1")
	b.startWith("new", alone)
	b.converged(app)
}

func TestRecoverAndRestoreWorkOnAFolderOfFormat1(t *testing.T) {
	const fixtures = "../test/formats/testdata/v1/"
	b := newTestbed(t)
	archive, err := zip.OpenReader(fixtures + "folder.zip")
	must(t, err)
	defer archive.Close()
	backup, err := os.ReadFile(fixtures + "soe.backup")
	must(t, err)
	for name, c := range map[string]struct {
		rebuild  func(dir string) (Summary, error)
		messages int64
	}{
		// The folder's log has one message more than its snapshot and the backup.
		"recovered": {Recover, 4},
		"restored":  {func(dir string) (Summary, error) { return Restore(dir, bytes.NewReader(backup)) }, 3},
	} {
		must(t, os.CopyFS(b.folder(name), archive))
		summary, err := c.rebuild(b.folder(name))
		if err != nil || summary.Messages != c.messages {
			t.Fatalf("%s: %+v, %v", name, summary, err)
		}
		b.startWith(name, alone)
		b.converged("shop", "mail")
		b.stop(name)
	}
}
