package itest

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"tabletd/internal/faultfs"
)

// twoVolumes puts files on /good, but those of a table with onBadVolume on /bad.
var twoVolumes = []string{
	"instance.volumes=file:/good,file:/bad",
	"general.volume.chooser=org.apache.accumulo.core.spi.fs.PreferredVolumeChooser",
	"general.custom.volume.preferred.default=file:/good",
}

const onBadVolume = "table.custom.volume.preferred=file:/bad"

func underBadVolume(op faultfs.Op) bool { return strings.HasPrefix(op.Path, "/bad") }

func TestBrokenTableCostsOnlyItself(t *testing.T) {
	t.Parallel()
	const (
		budget, segment = 128 << 10, 32 << 10 // a segment has room for the writes in flight
		tablets         = 9
		rowBytes        = 270 // at least
		rounds, batch   = 8 * budget / rowBytes / tablets / 5, 5 * tablets
	)
	var cases sync.WaitGroup // they mostly wait, so they share this test's turn
	defer cases.Wait()
	for name, breakIt := range map[string]func(*rig) (repair func()){
		"an iterator fails": func(r *rig) func() {
			r.breakMincs("broken")
			return func() { r.repairMincs("broken") }
		},
		"an iterator stalls": func(r *rig) func() {
			r.breakMincs("broken", "mode=stall")
			return func() { r.repairMincs("broken") }
		},
		"a volume hangs": func(r *rig) func() { return r.hang(underBadVolume) },
	} {
		test := func(t *testing.T) {
			r := newRig(t, append([]string{
				fmt.Sprint("tserver.memory.maps.max=", budget), fmt.Sprint("tserver.wal.max.size=", segment),
				"tserver.compaction.minor.concurrent.max=2",
			}, twoVolumes...)...)
			r.table("healthy")
			r.table("broken", onBadVolume)
			r.split("broken", rowNames(1000, 1000*tablets, 1000)...)
			repair := breakIt(r)

			written, writer := make(chan error, 1), r.connect()
			go func() {
				var err error
				for round := 0; round < rounds && err == nil; round++ {
					err = r.ledgers["broken"].change(r.ctx, writer, "broken", rowNames(1+round, 1000*tablets, 1000*tablets/batch))
				}
				written <- err
			}()
			// The healthy table writes until the broken one is done, and as much itself.
			for round := 0; round < rounds || len(written) == 0; round++ {
				if r.change("healthy", round%200*batch, (round%200+1)*batch); round%10 == 0 {
					must(t, r.flushOnce("healthy"))
				}
				// Each of the two writers may be let in with one batch just below the budget.
				status := r.status()
				if status.LogBytes >= 3*segment+2*budget || status.MemoryUsedBytes > budget+2*batch*rowBytes*3/2 {
					t.Fatalf("the log has %d bytes, and memory %d", status.LogBytes, status.MemoryUsedBytes)
				}
			}
			must(t, <-written)
			if failed := r.metric("tabletd_minc_failed_total", "table=healthy") + r.metric("tabletd_spill_completed_total", "table=healthy"); failed != 0 {
				t.Errorf("the healthy table has %v failed mincs and spills", failed)
			}
			if r.metric("tabletd_minc_failed_total", "table=broken") == 0 || r.metric("tabletd_minc_completed_total", "table=broken") != 0 {
				t.Error("the broken table's mincs did not all fail")
			}
			r.wantData()
			repair()
			r.audit()
		}
		cases.Go(func() { t.Run(name, test) })
	}
}
