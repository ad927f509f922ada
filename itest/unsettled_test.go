package itest

import (
	"strings"
	"syscall"
	"testing"

	"tabletd/internal/faultfs"
)

func (r *rig) putCatalogWritesInDoubt() {
	r.disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind == faultfs.Sync && strings.HasPrefix(op.Path, rigCatalog) {
			return faultfs.Fault{Err: syscall.EIO, After: true}
		}
		return faultfs.Fault{}
	})
}

// K2. The call tries again while its first commit is in doubt. Were it to report
// only the last try, it would call refused what then takes effect.
func TestCallThatGivesUpSaysThatItsCommitIsInDoubt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "general.operation.wait.max=1500ms", "tserver.hold.time.max=2s")
	r.table("t")
	r.change("t", 0, 10)
	r.flush("t")
	r.putCatalogWritesInDoubt()
	wantError(t, r.Proxy.DeleteRows(r.ctx, r.Credential, "t", nil, nil), "gave up waiting", "not yet known", syscall.EIO.Error())
	wantError(t, r.unload("t"), "refused", "not yet settled", syscall.EIO.Error())

	r.repairDisk()
	eventually(t, "the rows are deleted after all", func() bool {
		cells, err := r.tryScan("t", nil)
		return err == nil && len(cells) == 0
	})
}

// K2. A call that finds its work done must not say so while a commit that would
// undo it is in doubt: that commit would take effect after the answer.
func TestCallIsNotUndoneByAnEarlierOneInDoubt(t *testing.T) {
	t.Parallel()
	load := func(r *rig) error { return r.load("t") }
	unload := func(r *rig) error { return r.unload("t") }
	split := func(r *rig) error { return r.Admin.Split(r.ctx, r.Credential, "t", byteRows(rowName(5)), 0) }
	merge := func(r *rig) error { return r.Proxy.MergeTablets(r.ctx, r.Credential, "t", nil, nil) }
	online := func(r *rig) error { return r.Proxy.OnlineTable(r.ctx, r.Credential, "t", true) }
	offline := func(r *rig) error { return r.Proxy.OfflineTable(r.ctx, r.Credential, "t", true) }
	for name, c := range map[string]struct {
		inDoubt, call func(*rig) error
		states        []string
	}{
		"load after unload":    {unload, load, []string{"open"}},
		"online after unload":  {unload, online, []string{"open"}},
		"unload after load":    {load, unload, []string{"unloaded"}},
		"merge after split":    {split, merge, []string{"open"}},
		"split after merge":    {merge, split, []string{"open", "open"}},
		"online after offline": {offline, online, []string{"open"}},
		"offline after online": {online, offline, []string{"offline"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "general.operation.wait.max=1s")
			r.table("t")
			r.change("t", 0, 10)
			r.flush("t")
			must(t, c.call(r))

			r.putCatalogWritesInDoubt()
			wantError(t, c.inDoubt(r), "not yet known")
			wantError(t, c.call(r), "not yet settled", syscall.EIO.Error())

			r.repairDisk()
			succeeds(t, "the call completes", func() error { return c.call(r) })
			r.wantStates("t", c.states...)
			r.serve()
			r.wantData()
		})
	}
}
