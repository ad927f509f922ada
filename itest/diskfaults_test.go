package itest

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/thrift/proxy"
)

// onEachBadDisk runs a test with the disk under dir full, and with it failing.
// Table t has a file, and more in memory. Reads must go on meanwhile, and writes
// must resume on the repair.
func onEachBadDisk(t *testing.T, dir string, test func(t *testing.T, r *rig, cause error)) {
	t.Parallel()
	for _, cause := range []error{syscall.ENOSPC, syscall.EIO} {
		t.Run(cause.Error(), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, spillBudget)
			r.table("t")
			r.change("t", 0, 10)
			r.flush("t")
			r.change("t", 0, 10)
			r.failUnder(dir, faultfs.Fault{Err: cause})
			test(t, r, cause)
			r.wantData()
			r.crash().wantData()

			r.repairDisk()
			r.unset("", "tserver.hold.time.max")
			succeeds(t, "writing resumes", func() error { return r.tryChange("t", 0, 10) })
			eventually(t, "mincs resume", func() bool { return r.tablets("t")[0].Failure == nil })
			r.crash().wantData()
			r.audit()
		})
	}
}

func TestBadDiskUnderTheLog(t *testing.T) {
	onEachBadDisk(t, rigLogs, func(t *testing.T, r *rig, cause error) {
		wantError(t, r.tryChange("t", 0, 10), "unknown", rigLogs, cause.Error())
		wantError(t, r.tryChange("t", 0, 10), rigLogs, cause.Error())
		if r.metric("tabletd_wal_errors_total") == 0 {
			t.Fatal("no error is counted")
		}
		r.flush("t")
	})
}

func TestBadDiskUnderFiles(t *testing.T) {
	onEachBadDisk(t, rigFiles, func(t *testing.T, r *rig, cause error) {
		wantError(t, r.flushOnce("t"), rigFiles, cause.Error())
		if r.metric("tabletd_minc_failed_total", "table=t", "reason=io") == 0 {
			t.Fatal("no failure is counted")
		}
		r.spillOnce("t", 0) // writes go on, as far as the quota
		r.set("t", "table.spill.max=1")
		r.set("", "tserver.hold.time.max=50ms")
		wantError(t, r.tryChange("t", 0, 10), rigFiles, cause.Error())
	})
}

func TestBadDiskUnderTheCatalog(t *testing.T) {
	onEachBadDisk(t, rigCatalog, func(t *testing.T, r *rig, cause error) {
		r.repairDisk()
		r.set("", "tserver.hold.time.max=200ms")
		r.failUnder(rigCatalog, faultfs.Fault{Err: cause})
		wantError(t, r.Proxy.CreateTable(r.ctx, r.Credential, "u", false, proxy.TimeType_LOGICAL), rigCatalog, cause.Error())
		wantError(t, r.unload("t"), rigCatalog, cause.Error())
		r.change("t", 0, 10) // writes go on while memory lasts
		wantError(t, r.writeUntilRefused("t"), rigCatalog, cause.Error())
		if r.metric("tabletd_catalog_errors_total") == 0 || r.metric("tabletd_minc_failed_total", "table=t", "reason=catalog") == 0 {
			t.Fatal("the failures are not counted")
		}
		r.wantData()
		r.repairDisk()
		succeeds(t, "the catalog takes writes", func() error { return r.Proxy.RemoveProperty(r.ctx, r.Credential, "tserver.hold.time.max") })
	})
}

func TestOneFullDiskUnderEverything(t *testing.T) {
	t.Parallel()
	r := newRig(t, spillBudget, "tserver.wal.max.size=16K")
	r.table("t")
	r.change("t", 0, 10)
	r.flush("t")
	r.set("", "tserver.hold.time.max=200ms")
	r.mem.SetCapacity(0)
	wantError(t, r.writeUntilRefused("t"), syscall.ENOSPC.Error())
	wantError(t, r.flushOnce("t"), syscall.ENOSPC.Error())
	if r.metric("tabletd_catalog_errors_total") == 0 {
		t.Fatal("no error is counted")
	}
	r.wantData()

	r.repairDisk()
	succeeds(t, "writing resumes", func() error { return r.tryChange("t", 0, spillRows) })
	r.crash().wantData()
	r.audit()
}

// damageRig caches nothing. Table t has two tablets with a file of many blocks
// each, and the first tablet's is returned.
func damageRig(t *testing.T) (r *rig, file string) {
	t.Parallel()
	r = newRig(t, "table.file.compress.blocksize=1K", "table.cache.block.enable=false", "tserver.cache.data.size=0")
	r.table("t")
	r.split("t", rowName(49))
	r.change("t", 0, 50)
	r.flush("t")
	file = r.stored(rigFiles)[0]
	r.change("t", 50, 100)
	r.flush("t")
	return r, file
}

func TestDamagedFileNeverYieldsWrongData(t *testing.T) {
	r, file := damageRig(t)
	intact, rng := r.readFile(file), seeded(t)
	want, err := r.tryScan("t", nil)
	must(t, err)
	const trials = 120
	refused := 0
	for trial := range trials {
		damaged := slices.Clone(intact)
		switch at := rng.IntN(len(intact)); trial % 4 {
		case 0:
			damaged = damaged[:at]
		case 1:
			clear(damaged[at:min(at+64, len(damaged))])
		case 2:
			at = len(intact) - 1 - at%400 // the index, the filter and the trailer
			fallthrough
		default:
			damaged[at] ^= 1 << rng.IntN(8)
		}
		r.writeFile(file, damaged)

		got, err := r.tryScan("t", nil)
		if err == nil {
			wantSame(t, got, want) // the damage is in bytes that a scan does not need
		} else {
			refused++
			wantError(t, err, file)
			wantSame(t, got, want[:len(got)])
		}
		row := rng.IntN(100)
		if got, err := r.scanRow("t", rowName(row)); err == nil || row >= 50 {
			must(t, err)
			wantSame(t, got, want[2*row:2*row+2])
		} else {
			wantError(t, err, file)
		}
	}
	if refused < trials/2 {
		t.Fatalf("only %d of the damaged files were noticed", refused)
	}
	r.writeFile(file, intact)
	r.audit()
}

func TestDamagedFileStopsNothingElse(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func([]byte) []byte{
		"truncated": func(b []byte) []byte { return b[:len(b)/2] },
		"corrupt":   func(b []byte) []byte { b[10] ^= 1; return b },
	} {
		t.Run(name, func(t *testing.T) {
			r, file := damageRig(t)
			intact := r.readFile(file)
			must(t, r.halt())
			r.writeFile(file, damage(slices.Clone(intact)))
			must(t, r.boot())
			r.wantStates("t", "open", "open")
			_, err := r.scanRow("t", rowName(0))
			wantError(t, err, file)

			r.change("t", 0, 100)
			r.flush("t")
			r.split("t", rowName(20))
			must(t, r.compact("t", []byte(rowName(49)), nil))
			must(t, r.Proxy.CompactTable(r.ctx, r.Credential, "t", nil, nil, nil, false, false, nil, nil))
			eventually(t, "the majc fails by the file's name", func() bool {
				failure := r.tablets("t")[0].MajcFailure
				return failure != nil && strings.Contains(failure.Message, file)
			})
			must(t, r.unload("t"))
			must(t, r.load("t"))
			_, err = r.scanRow("t", rowName(70))
			must(t, err)

			r.writeFile(file, intact) // no majc has put part of it in its place
			must(t, r.compact("t", nil, nil))
			r.audit()
		})
	}
}
