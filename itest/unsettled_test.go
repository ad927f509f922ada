package itest

import (
	"strings"
	"syscall"
	"testing"

	"tabletd/internal/faultfs"
)

// K2. The call tries again while its first commit is in doubt. Were it to report
// only the last try, it would call refused what then takes effect.
func TestCallThatGivesUpSaysThatItsCommitIsInDoubt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "general.operation.wait.max=1500ms", "tserver.hold.time.max=2s")
	r.table("t")
	r.change("t", 0, 10)
	r.flush("t")
	r.disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind == faultfs.Sync && strings.HasPrefix(op.Path, rigCatalog) {
			return faultfs.Fault{Err: syscall.EIO, After: true}
		}
		return faultfs.Fault{}
	})
	wantError(t, r.Proxy.DeleteRows(r.ctx, r.Credential, "t", nil, nil), "gave up waiting", "not yet known", syscall.EIO.Error())
	wantError(t, r.unload("t"), "refused", "not yet settled", syscall.EIO.Error())

	r.repairDisk()
	eventually(t, "the rows are deleted after all", func() bool {
		cells, err := r.tryScan("t", nil)
		return err == nil && len(cells) == 0
	})
}
