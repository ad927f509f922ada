//go:build cluster

package chaos

import (
	"os"
	"testing"

	"tabletd/internal/stress"
)

func TestEachFaultOnceOnS3(t *testing.T) { shortSoak(t, true) }

func TestEachFaultOnceOnASharedDirectory(t *testing.T) { shortSoak(t, false) }

func shortSoak(t *testing.T, s3 bool) {
	t.Parallel()
	kinds := stress.FaultNames(s3)
	s, err := stress.SoakCluster(t.Context(), stress.ClusterOptions{
		Program: program, Env: os.Environ(), Dir: clusterDir(t), S3: s3, Store: store, Faults: len(kinds), Seed: 1, Progress: t.Output(),
	})
	t.Log("\n", s)
	must(t, err)
	for _, kind := range kinds {
		if s.Faults[kind] != 1 {
			t.Errorf("fault %s came %d times", kind, s.Faults[kind])
		}
	}
	if s.Cells == 0 || s.Additions == 0 || s.SwapsAccepted == 0 || s.Reads == 0 || s.StaleCalls == 0 || s.FailedCalls == 0 {
		t.Error("the soak left something out")
	}
}
