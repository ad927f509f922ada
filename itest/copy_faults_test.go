//go:build cluster

package itest

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/thrift/admin"
)

// Each round has one more operation pass before all fail, the clean-up's among them.
func TestAnIOErrorAtEveryStepOfACopyAndOfItsCleanUp(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(b, "own")
	own := b.fill("own", 0, 10)
	b.flush("own")
	refused := 0
	for nth, hit := int64(1), true; hit; nth++ {
		table := fmt.Sprint("t", nth)
		r.createOn(a, table, summingEverywhere()...)
		want := a.fill(table, 0, 10)
		a.flush(table)
		want = append(want, a.fill(table, 10, 20)...)
		id := r.records(table)[0]
		mine := func(op faultfs.Op) bool {
			return strings.Contains(op.Path, "/replicas/"+id.ID.String()) || strings.Contains(op.Path, "/copies/"+string(id.Table)+"_") ||
				strings.HasSuffix(op.Path, "/copies") && op.Kind.Mutates()
		}
		var ops atomic.Int64
		var failed atomic.Bool
		b.refuse(func(op faultfs.Op) bool {
			if owner := r.view.Tablet(id.ID); !mine(op) || owner.Owner != id.Owner || ops.Add(1) < nth {
				return false
			}
			failed.Store(true)
			return true
		})
		err := a.tryMove(table, "", b)
		b.disk().Inject(nil)
		if hit = failed.Load(); err != nil && r.records(table)[0].Owner == id.Owner {
			refused++
			wantError(t, err, "no space left")
			want = append(want, a.fill(table, 20, 30)...)
		}
		a.move(table, "", b)
		r.wantOwners(table, b)
		a.wantCells(table, want)
	}
	if unwritten := b.metric("tabletd_copy_tombstones_unwritten_total"); refused < 30 || unwritten < 10 {
		t.Errorf("only %d moves were refused, with %v tombstones in memory", refused, unwritten)
	}
	t.Logf("%d steps failed their moves", refused)
	r.awaitNoLeaks(a, b)
	b.wantCells("own", own)
}

// In that time the standby gets no newer file, so all that it gains comes from the log.
func TestTheAnchorLastsThroughAStalledBootstrap(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2, "tserver.wal.max.size=16K")
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want := a.fillBulky("t", 0, 100)
	a.flush("t")
	want = append(want, a.fillBulky("t", 100, 110)...)
	first := r.records("t")[0].Files[0]

	bootstrap := make(chan struct{})
	var stalled atomic.Bool
	b.disk().Inject(func(op faultfs.Op) faultfs.Fault {
		switch {
		case op.Kind == faultfs.SyncDir && strings.HasSuffix(op.Path, "/copies"):
			stalled.Store(true)
			return faultfs.Fault{Stall: bootstrap}
		case writesPiece(op) && !strings.Contains(op.Path, first.Base()):
			return faultfs.Fault{Err: faultfs.ErrInjected}
		}
		return faultfs.Fault{}
	})
	a.set("t", "table.standby.count=1")
	eventually(t, "the last byte is there", stalled.Load)
	for round := range 3 {
		want = append(want, a.fillBulky("t", 110+100*round, 210+100*round)...)
		a.flush("t")
		a.compactFully("t")
	}
	want = append(want, a.fillBulky("t", 410, 420)...)
	eventually(t, "only the anchor keeps the log", func() bool { return a.metric("tabletd_wal_bytes") < 50<<10 })
	// The first 100 rows were in the file, and in segments of their own.
	if held := a.metric("tabletd_copy_anchored_bytes"); a.metric("tabletd_wal_anchors") != 1 || held < 280<<10 || held > 360<<10 {
		t.Errorf("the anchor holds %v bytes", held)
	}
	if _, err := os.Stat(filepath.Join(a.options.DataDir, first.Name)); err != nil {
		t.Errorf("the listed file is not pinned: %v", err)
	}

	close(bootstrap)
	a.awaitCurrent("t")
	a.awaitMetric(0, "tabletd_copy_anchored_bytes")
	if fetched := b.metric("tabletd_copy_fetched_bytes_total"); fetched != float64(first.Size) || b.metric("tabletd_copy_tombstones_total") != 0 {
		t.Errorf("it has fetched %v bytes for a file of %d, or has started over", fetched, first.Size)
	}
	r.kill(a)
	b.promote("t")
	b.wantCells("t", want)
}

func TestAStandbyThatFallsTooFarBehindCatchesUpFromFiles(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2, "tserver.wal.max.size=16K", "tserver.copy.log.max=64K")
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t", "table.standby.count=1")
	r.awaitStandbys("t", 1)
	reached, lift := b.stall(1, func(op faultfs.Op) bool { return strings.HasSuffix(op.Path, ".log") })
	want := a.fillBulky("t", 0, 1)
	reached()
	want = append(want, a.fillBulky("t", 1, 200)...)
	a.flush("t")
	a.awaitMetric(1, "tabletd_copy_sessions_overrun_total")
	a.awaitMetric(0, "tabletd_copy_anchored_bytes")
	if a.metric("tabletd_standby_lag_seconds", "table=t") == 0 {
		t.Error("no lag is shown")
	}
	lift()
	want = append(want, a.fillBulky("t", 200, 210)...)
	a.awaitCurrent("t")
	r.kill(a)
	b.promote("t")
	b.wantCells("t", want)
}

func TestAnIdleStandbyPinsNoLog(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2, "tserver.wal.max.size=16K")
	a := r.nodes[0]
	r.createOn(a, "idle", "table.standby.count=1")
	r.createOn(a, "busy")
	a.fill("idle", 0, 1)
	a.flush("idle")
	a.awaitCurrent("idle")
	a.fillBulky("busy", 0, 200)
	a.flush("busy")
	eventually(t, "the log is short", func() bool {
		return a.metric("tabletd_wal_bytes") < 50<<10 && a.metric("tabletd_copy_anchored_bytes") == 0
	})
}

// meddler forwards connections, and lets a test change or drop what comes back.
type meddler struct {
	// meddle returns false to drop the connection.
	meddle atomic.Pointer[func(chunk []byte) bool]
}

// reachThrough restarts a server so that others reach it only through the meddler.
func (r *copyRig) reachThrough(m *meddler, i int) *node {
	listener := result(net.Listen("tcp", "127.0.0.1:0")).of(r.t)
	r.t.Cleanup(func() { _ = listener.Close() })
	target := r.nodes[i].address
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go m.forward(client, target)
		}
	}()
	r.nodes[i].options.Advertise = listener.Addr().String()
	n := r.restart(i)
	n.address = listener.Addr().String()
	return n
}

func (m *meddler) forward(client net.Conn, target string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	for chunk := make([]byte, 64<<10); ; {
		n, err := server.Read(chunk)
		if meddle := m.meddle.Load(); err != nil || meddle != nil && !(*meddle)(chunk[:n]) {
			return
		} else if _, err := client.Write(chunk[:n]); err != nil {
			return
		}
	}
}

// spoil acts on the next few replies that hold a mark.
func (m *meddler) spoil(mark string, times int64, drop bool) {
	var seen atomic.Int64
	m.meddle.Store(new(func(chunk []byte) bool {
		at := bytes.Index(chunk, []byte(mark))
		if at < 0 || seen.Add(1) > times {
			return true
		}
		chunk[at]++
		return !drop
	}))
}

func TestACopyOutlastsADroppedConnectionAndACorruptedPiece(t *testing.T) {
	t.Parallel()
	r, way := startCopyRig(t, 2), new(meddler)
	a, b := r.reachThrough(way, 0), r.nodes[1]
	const mark = "a value that the network spoils"
	for i, drop := range []bool{true, false} {
		table := fmt.Sprint("t", i)
		r.createOn(a, table, "table.file.compress.type=none")
		a.write(table, put("row", mark))
		a.flush(table)
		way.spoil(mark, 1<<30, drop)
		wantError(t, a.tryMove(table, "", b), "the copy to "+b.address+" failed", map[bool]string{true: "no reply", false: "corrupted"}[drop])
		r.wantOwners(table, a)
		way.spoil(mark, 2, drop)
		a.move(table, "", b)
		b.wantCells(table, []string{"row f:q " + mark})
	}
	r.awaitNoLeaks(a, b)

	r.createOn(a, "logged", "table.standby.count=1")
	r.awaitStandbys("logged", 1)
	corrupted := b.metric("tabletd_copy_corrupted_total")
	var want []string
	for i, drop := range []bool{true, false} {
		way.spoil(mark, 2, drop)
		a.write("logged", put(rowName(i), mark))
		want = append(want, rowName(i)+" f:q "+mark)
		a.awaitCurrent("logged")
	}
	b.awaitMetric(corrupted+2, "tabletd_copy_corrupted_total")
	r.kill(a)
	b.promote("logged")
	b.wantCells("logged", want)
}

// startStalledMove leaves a copy of table t from the first server to the second with nine
// tenths of its one file fetched. The throttle's rate makes the pieces small.
func startStalledMove(t *testing.T, site ...string) (r *copyRig, want []string, move asideCall, lift func()) {
	r = startCopyRig(t, 2, append(site, "tserver.copy.rate.max=128K")...)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want = a.fillBulky("t", 0, 300)
	a.flush("t")
	reached, lift := b.stall(r.records("t")[0].Files[0].Size*9/10/(16<<10)+2, writesPiece)
	move = a.moveAside("t", b)
	reached()
	return r, want, move, lift
}

func TestASplitDuringACopyCostsNoSecondCopy(t *testing.T) {
	t.Parallel()
	r, want, move, lift := startStalledMove(t, "tserver.copy.keep.time=1h")
	a, b, size := r.nodes[0], r.nodes[1], float64(r.records("t")[0].Files[0].Size)
	a.split("t", rowName(150))
	lift()
	must(t, move.result())
	r.wantOwners("t", b, a)
	a.move("t", rowName(151), b)
	a.wantCells("t", want)
	if fetched := b.metric("tabletd_copy_fetched_bytes_total"); fetched > 1.15*size {
		t.Errorf("%v bytes were fetched of %v", fetched, size)
	}
	a.set("", "tserver.copy.keep.time=0")
	r.awaitNoLeaks(a, b)
}

func TestATableThatIsDeletedDuringACopyLeavesNothing(t *testing.T) {
	t.Parallel()
	r, _, move, lift := startStalledMove(t, "tserver.copy.keep.time=1h")
	a := r.nodes[0]
	must(t, a.Proxy.DeleteTable(a.ctx, a.Credential, "t"))
	a.awaitMetric(0, "tabletd_wal_anchors")
	lift()
	wantRaised[*admin.NotFound](t, move.result())
	r.awaitNoLeaks(r.nodes...)
}

func TestATargetThatNeverReturnsPinsNothingForLong(t *testing.T) {
	t.Parallel()
	r, want, move, _ := startStalledMove(t, "tserver.copy.idle.timeout=1s")
	a := r.nodes[0]
	want = append(want, a.fill("t", 300, 310)...)
	a.compactFully("t")
	a.awaitMetric(1, "tabletd_copy_sessions_expired_total")
	wantError(t, move.result(), "no progress")
	r.wantOwners("t", a)
	r.awaitNoLeaks(a)
	a.wantCells("t", want)
}

func TestAnotherTryKeepsAndVerifiesWhatWasFetchedUntilThatExpires(t *testing.T) {
	t.Parallel()
	r, want, move, lift := startStalledMove(t, "tserver.copy.keep.time=1h")
	a, b, file := r.nodes[0], r.nodes[1], r.records("t")[0].Files[0]
	r.kill(b, lift)
	wantError(t, move.result())
	part := result(os.OpenFile(filepath.Join(b.options.DataDir, "copies", file.Base()+".part"), os.O_WRONLY, 0)).of(t)
	result(part.WriteAt([]byte("rot"), 20_000)).of(t)
	must(t, part.Close())

	b = r.revive(b)
	b.awaitMetric(1, "tabletd_replicas", "state=tombstoned")
	a.move("t", "", b)
	a.wantCells("t", want)
	if fetched := b.metric("tabletd_copy_fetched_bytes_total"); fetched < 16<<10 || fetched > 0.15*float64(file.Size) {
		t.Errorf("%v bytes were fetched of %d", fetched, file.Size)
	}

	r.awaitNoLeaks(a, b)
	a.refuse(func(op faultfs.Op) bool { return op.Kind == faultfs.Rename && strings.Contains(op.Path, "/copies/") })
	a.set("", "tserver.copy.rate.max=0")
	wantError(t, a.tryMove("t", "", a), "no space left")
	a.awaitMetric(1, "tabletd_replicas", "state=tombstoned")
	if kept := a.onDisk("copies"); len(kept) != 1 {
		t.Errorf("it keeps %q", kept)
	}
	a.set("", "tserver.copy.keep.time=1ms")
	r.awaitNoLeaks(a, b)
}

func TestAStandbyGetsPastDamageInItsSourcesLog(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	a.write("t", put("row", "a value that rots"))
	segment := filepath.Join(a.options.DataDir, a.onDisk(a.onDisk("wal")[0])[0])
	contents := result(os.ReadFile(segment)).of(t)
	must(t, os.WriteFile(segment, bytes.Replace(contents, []byte("rots"), []byte("stor"), 1), 0o600))
	a.set("t", "table.standby.count=1")
	a.awaitCurrent("t")
	r.kill(a)
	b.promote("t")
	b.wantCells("t", []string{"row f:q a value that rots"})
}
