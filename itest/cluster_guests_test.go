//go:build cluster

package itest

import (
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

func TestClusterRunsGuestsForForwardedCalls(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, onSharedFiles)
	owner, entry := c.nodes[0], c.nodes[1]
	entry.set("", classpathOf+"unruly="+result(buildUnruly()).of(t))
	entry.create("t", loaderContext+"=unruly", "table.constraint.9=test.Check", "table.iterator.minc.g=30,test.Rows")
	entry.move("t", "a", owner)
	wantError(t, entry.Write(t.Context(), "t", []cell.Mutation{put("a", "first"), put("b", "second"), put("c", "errs")}), "code 7: not from root")
	entry.flush("t")

	// The owner knows who is reading: root's instance is used again, and is root's alone.
	remembers := scanThrough("test.Rows", "how=remembers")
	entry.wantScan("t", remembers, "a f:q [first]", "b f:q [first second]")
	entry.wantScan("t", remembers, "a f:q [first second]", "b f:q [first second]")
	ann := entry.newUser("ann")
	entry.allow("ann", "t", proxy.TablePermission_READ)
	ann.wantScan("t", remembers, "a f:q [first]", "b f:q [first second]")

	// What a guest printed in a minc is for operators, whichever server is asked.
	entry.set("t", "table.iterator.minc.g=30,example.HasTag", "table.iterator.minc.g.opt.how=traps")
	entry.write("t", put("d", secretTags))
	wantRaised[*admin.Refused](t, entry.Admin.Unload(t.Context(), entry.Credential, "t", &admin.TabletOptions{}), secretTags)
	if message := ann.tablets("t")[0].Failure.GetMessage(); strings.Contains(message, secretTags) || !strings.Contains(message, "trapped") {
		t.Errorf("a reader is told: %s", message)
	}
	entry.unset("t", "table.iterator.minc.g.opt.how")
	for _, n := range c.nodes {
		n.wantMetricAt(1, "tabletd_wasm_compilations_total")
	}
}
