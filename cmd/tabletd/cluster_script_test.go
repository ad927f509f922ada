//go:build cluster

package main

import (
	"testing"

	"tabletd/internal/services"
)

// TestClusterScripts is TestScripts with an etcd, whose address is in ETCD.
// The commands that act on a server take the one that was started last.
func TestClusterScripts(t *testing.T) {
	t.Parallel()
	etcd, err := services.StartEtcd(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(etcd.Stop)
	runScripts(t, "cluster", "ETCD="+etcd.Address)
}
