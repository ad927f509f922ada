package itest

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift"
)

func (r *rig) wantStates(table string, want ...string) {
	r.t.Helper()
	var states []string
	for _, tablet := range r.tablets(table) {
		states = append(states, tablet.State)
	}
	wantSame(r.t, states, want)
}

// wantKept requires that files outlive a clean-up and a restart.
func (r *rig) wantKept(files []string) {
	r.t.Helper()
	_ = r.halt() // it cleans up last; whether a tablet in error fails it does not matter here
	must(r.t, r.boot())
	present := r.stored("/")
	for _, file := range files {
		if !slices.Contains(present, file) {
			r.t.Fatalf("%s was deleted", file)
		}
	}
}

func TestMissingFileFailsOnlyItsTablet(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("t")
	r.split("t", rowName(9))
	r.change("t", 0, 10)
	r.flush("t")
	missing := r.stored(rigFiles)[0]
	contents := r.readFile(missing)
	r.change("t", 0, 20)
	r.flush("t")
	r.change("t", 0, 20)

	r = r.killed().stopped(t)
	must(t, r.mem.Remove(missing))
	needed := append(r.stored(rigFiles), r.stored(rigLogs)...)
	must(t, r.boot())
	r.wantStates("t", "error", "open")
	if failure := r.tablets("t")[0].Failure; strings.Count(failure.GetMessage(), missing) != 1 {
		t.Fatalf("the status does not name %s once: %v", missing, failure)
	}
	_, err := r.scanRow("t", rowName(0))
	wantError(t, err, missing, "tabletd load")
	wantError(t, r.tryChange("t", 0, 1), missing)
	wantError(t, r.load("t"), missing)
	r.change("t", 10, 20)
	must(t, r.flushOnce("t", rowName(10)))
	r.wantKept(needed)

	r.writeFile(missing, contents)
	r.wantStates("t", "error", "open")
	must(t, r.load("t"))
	r.audit()
}

// A clone that went through would lack acknowledged writes, and say nothing.
func TestTabletThatWentOfflineInErrorDoesNotPassForFlushed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("t")
	r.split("t", rowName(9))
	r.change("t", 0, 10)
	r.flush("t")
	file := r.stored(rigFiles)[0]
	r.change("t", 0, 20)

	r = r.killed().stopped(t)
	must(t, r.mem.Rename(file, "/aside"))
	must(t, r.boot())
	r.wantStates("t", "error", "open")
	must(t, r.Proxy.OfflineTable(r.ctx, r.Credential, "t", true))
	must(t, r.mem.Rename("/aside", file))
	wantError(t, r.flushOnce("t"), "unflushed", "onlineTable")
	wantError(t, r.Proxy.CloneTable(r.ctx, r.Credential, "t", "clone", true, nil, nil), "unflushed", "onlineTable")
	must(t, r.flushOnce("t", rowName(10))) // this one was closed

	r.serve()
	must(t, r.Proxy.OfflineTable(r.ctx, r.Credential, "t", true))
	r.cloneFlushed("t", "clone")
	r.ledgers["clone"] = r.ledgers["t"].copy()
	r.serve()
	r.audit()
}

func TestDamagedLogFailsOnlyTheTabletsThatNeedIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "tserver.wal.max.size=64K")
	r.table("t")
	r.table("closed")
	r.change("closed", 0, 10)
	must(t, r.unload("closed"))
	for range 5 {
		r.change("t", 0, 10)
	}

	r = r.killed().stopped(t)
	needed := r.stored(rigLogs)
	segment := needed[0]
	intact := r.readFile(segment)
	damaged := slices.Clone(intact)
	damaged[5000] ^= 1
	r.writeFile(segment, damaged)
	must(t, r.boot())
	r.wantStates("t", "error")
	_, err := r.tryScan("t", nil)
	wantError(t, err, segment, "offset", "tabletd salvage")
	wantError(t, r.load("t"), segment)

	must(t, r.load("closed"))
	r.table("new")
	r.change("new", 0, 10)
	r.change("closed", 0, 10)
	r.wantData("new", "closed")
	r.wantKept(needed)
	if !slices.Equal(r.readFile(segment), damaged) {
		t.Fatal("the damaged segment was altered")
	}

	r.writeFile(segment, intact)
	must(t, r.load("t"))
	r.audit()
}

func TestBadVolumeDoesNotHoldUpAnotherTablesRecovery(t *testing.T) {
	t.Parallel()
	crashed := func(t *testing.T) *rig {
		t.Parallel()
		r := newRig(t, twoVolumes...)
		r.table("a_sick", onBadVolume)
		r.table("healthy")
		for table := range r.ledgers {
			r.change(table, 0, 10)
			r.flush(table)
			r.change(table, 0, 10)
		}
		return r.killed().stopped(t)
	}

	for name, match := range map[string]func(faultfs.Op) bool{
		"its files hang":  func(op faultfs.Op) bool { return strings.HasPrefix(op.Path, "/bad/files") },
		"all of it hangs": underBadVolume,
	} {
		t.Run(name, func(t *testing.T) {
			r := crashed(t)
			release := r.hang(match)
			// Start returns only when every tablet has been tried, but calls are taken before.
			probe, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
			must(t, err)
			log := newLogBuffer(t)
			options := r.serverOptions(log)
			options.Listen = probe.Addr().String()
			must(t, probe.Close())
			started := sync.OnceValues(func() (*server.Server, error) { return server.Start(context.WithoutCancel(t.Context()), options) })
			go func() { _, _ = started() }() // its result is read below

			var early *thrift.Client
			succeeds(t, "the server listens", func() (err error) {
				early, err = thrift.Dial(t.Context(), options.Listen, thrift.Options{SharedSecret: rigSecret, Timeout: patience})
				return err
			})
			r.node = &node{t: t, ctx: t.Context(), Client: early}
			r.change("healthy", 0, 10)
			r.flush("healthy")
			r.wantData("healthy")
			if state := r.tablets("a_sick")[0].State; state == "open" {
				t.Fatal("a tablet is open although its volume hangs")
			}
			must(t, early.Close())

			release()
			s, err := started()
			must(t, err)
			r.adopt(s, log)
			must(t, r.load("a_sick"))
			r.audit()
		})
	}

	t.Run("it fails", func(t *testing.T) {
		r := crashed(t)
		r.disk.Inject(func(op faultfs.Op) faultfs.Fault { return faultfs.Fault{Short: underBadVolume(op)} })
		must(t, r.boot())
		r.wantStates("a_sick", "error")
		wantError(t, r.load("a_sick"), "/bad", faultfs.ErrInjected.Error())
		r.change("healthy", 0, 10)
		r.flush("healthy")

		// What comes back must prove to be the same volume.
		const marker = "/tabletd-volume.json"
		own := r.readFile("/bad" + marker)
		r.writeFile("/bad"+marker, r.readFile("/good"+marker))
		r.repairDisk()
		wantError(t, r.load("a_sick"), "/bad no longer holds volume")
		r.writeFile("/bad"+marker, own)
		must(t, r.load("a_sick"))
		r.audit()
	})
}
