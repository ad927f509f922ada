package itest

import (
	"strings"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/thrift/proxy"
)

// Each write claims a column if the other's is free, so at most one may ever show.
func TestAConditionalWriteThatTimedOutCannotComeBackBeneathALaterOne(t *testing.T) {
	t.Parallel()
	r := newRig(t, "tserver.hold.time.max=2s")
	r.createBare("t", proxy.TimeType_LOGICAL)
	claim := func(mine, other string) proxy.ConditionalStatus {
		updates := swapValue("", "1")
		updates.Conditions[0].Column.ColQualifier, updates.Updates[0].ColQualifier = []byte(other), []byte(mine)
		return result(r.Proxy.UpdateRowConditionally(r.ctx, r.Credential, "t", []byte("r"), updates)).of(t)
	}
	release := r.hang(func(op faultfs.Op) bool { return op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, ".seg") })
	wantPrinted(t, claim("a", "b"), "UNKNOWN")
	release()
	wantPrinted(t, claim("b", "a"), "ACCEPTED")
	r.crash().wantCells("t", []string{"r f:b 1"})
}
