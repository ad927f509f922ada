//go:build cluster

package itest

import (
	"encoding/binary"
	"encoding/json"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/internal/faultfs"
	"tabletd/internal/peer"
	"tabletd/internal/standby"
)

// askToBegin makes the request of a table's first standby, as a peer with that secret.
// It fills in the tablet and the target.
func (r *copyRig) askToBegin(table string, secret []byte, begin standby.Begin) (standby.Listing, error) {
	r.t.Helper()
	record := r.records(table)[0]
	source := r.view.Member(record.Owner)
	caller := peer.New(peer.Options{Secret: secret, Self: "caller", Logger: slog.New(slog.DiscardHandler)})
	defer caller.Shutdown(r.t.Context())
	begin.Tablet, begin.Target = record.ID, record.Standbys[0].Volume
	request := result(json.Marshal(map[string]standby.Begin{"message": begin})).of(r.t)
	reply, err := caller.Call(r.t.Context(), peer.Peer{Run: string(source.Run), Address: source.Address}, "beginCopy",
		binary.AppendUvarint(nil, uint64(len(request))), request)
	if err != nil {
		return standby.Listing{}, err
	}
	var envelope struct{ Message standby.Listing }
	_, prefix := binary.Uvarint(reply)
	if must(r.t, json.Unmarshal(reply[prefix:], &envelope)); envelope.Message.Record == nil {
		r.t.Fatalf("the reply is %q", reply)
	}
	return envelope.Message, nil
}

func TestARepeatedRequestJoinsItsSessionAndOnlyAServerMayMakeOne(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t", noMajcs)
	a.fill("t", 0, 10)
	a.flush("t")
	reached, lift := b.stall(1, writesPiece)
	a.set("t", "table.standby.count=1")
	reached()
	// Only the source can have "refused": the caller too finds that they share no secret.
	wantError(t, errorOf(r.askToBegin("t", []byte("a guess"), standby.Begin{})), "not sent", "refused", "do not share a secret")

	secret := r.view.Meta().Instance.PeerSecret
	first := result(r.askToBegin("t", secret, standby.Begin{})).of(t)
	wantJoined := func(when string, begin standby.Begin, files int) {
		t.Helper()
		if again := result(r.askToBegin("t", secret, begin)).of(t); again.Session != first.Session || len(again.Record.Files) != files {
			t.Fatalf("%s, it gets session %d with %d files, want session %d with %d", when, again.Session, len(again.Record.Files), first.Session, files)
		}
	}
	a.fill("t", 10, 20)
	a.flush("t")
	wantJoined("before the start", standby.Begin{}, 1)
	lift()
	a.awaitCurrent("t")
	wantJoined("after the start", standby.Begin{Epoch: first.Record.Epoch}, 2)
	a.fill("t", 20, 30)
	a.awaitCurrent("t")
	wantJoined("once the log has overtaken the request", standby.Begin{Epoch: first.Record.Epoch, Following: first.Session}, 2)
	a.awaitMetric(1, "tabletd_wal_anchors")
	if anew := result(r.askToBegin("t", secret, standby.Begin{})).of(t); anew.Session == first.Session {
		t.Error("a target that has lost its replica has joined the session that followed with it")
	}
}

func TestACopyThatFailsWhileInitializedTouchesNoDiskAndLeavesNoTombstone(t *testing.T) {
	t.Parallel()
	r, way := startCopyRig(t, 2, "tserver.copy.keep.time=1h"), new(meddler)
	a, b := r.reachThrough(way, 0), r.nodes[1]
	r.createOn(a, "t")
	want := a.fill("t", 0, 10)
	a.flush("t")
	var touched atomic.Pointer[faultfs.Op]
	b.disk().Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind.Mutates() && ofCopies(op.Path) {
			touched.CompareAndSwap(nil, &op)
		}
		return faultfs.Fault{}
	})
	way.spoil("PieceBytes", 1<<30, true) // which only a listing has
	wantError(t, a.tryMove("t", "", b), "the copy to "+b.address+" failed", "no reply")
	r.awaitLines(a.copyLines(""))
	if op, tombstones := touched.Load(), b.metric("tabletd_copy_tombstones_total"); op != nil || tombstones != 0 {
		t.Fatalf("it has made %v tombstones, and its first change on disk is %v", tombstones, op)
	}

	way.meddle.Store(nil)
	a.move("t", "", b)
	b.wantCells("t", want)
	if touched.Load() == nil {
		t.Error("not even a whole copy was seen to change the disk")
	}
}

func TestACopyIsNoFasterThanItsThrottle(t *testing.T) {
	t.Parallel()
	const burstBytes, bytesPerSecond = 1 << 20, 512 << 10
	r := startCopyRig(t, 2, "tserver.copy.rate.max=512K")
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	a.fillBulky("t", 0, 1550)
	a.flush("t")
	size := r.records("t")[0].Files[0].Size
	least := time.Duration(size-burstBytes) * time.Second / bytesPerSecond
	if least < time.Second {
		t.Fatalf("a file of %d bytes is too small to show the throttle", size)
	}
	began := time.Now()
	a.move("t", "", b)
	if took := time.Since(began); took < least {
		t.Errorf("%d bytes were copied in %v, want at least %v", size, took, least)
	}
}
