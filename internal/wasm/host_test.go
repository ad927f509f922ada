package wasm

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/internal/config"
	"tabletd/internal/wasm/abi"
	"tabletd/internal/wasm/meter"
)

const page = 64 << 10

// rig is a host with one file.
type rig struct {
	*Host
	t      *testing.T
	path   string
	limits atomic.Pointer[config.Wasm]
}

func newRig(t *testing.T, a assembly) *rig {
	r := &rig{t: t, path: filepath.Join(t.TempDir(), "m.wasm")}
	r.limits.Store(&config.Wasm{InstanceBytes: 16 * page, TotalBytes: 40 * page, CallTimeout: time.Hour})
	r.Host = New(Options{
		Limits: func() config.Wasm { return *r.limits.Load() }, Classpaths: func() []string { return nil }, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(r.Close)
	r.write(a.bytes())
	return r
}

func (r *rig) change(edit func(*config.Wasm)) {
	limits := *r.limits.Load()
	edit(&limits)
	r.limits.Store(&limits)
}

func (r *rig) write(contents []byte) {
	r.t.Helper()
	if err := os.WriteFile(r.path, contents, 0o600); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) classes(t Tenant) ([]abi.Class, error) {
	return abi.SandboxOf(r.Sandbox(r.t.Context(), t)).Classes(r.t.Context(), r.path)
}

func (r *rig) class(t Tenant) abi.Class {
	r.t.Helper()
	classes, err := r.classes(t)
	if err != nil {
		r.t.Fatal(err)
	}
	return classes[0]
}

// run runs the assembly's code.
func (r *rig) run(t Tenant) ([]byte, error) {
	r.t.Helper()
	return r.class(t).Module.Call(r.t.Context(), nil, []byte{0})
}

func (r *rig) held() (busy, idle int, bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for in := range r.mu.busy {
		if in.tenant.table != "" {
			busy++
		}
	}
	return busy, len(r.mu.idle), r.mu.bytes
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for deadline, poll := time.Now().Add(time.Minute), time.Tick(time.Millisecond); !holds(); <-poll {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) awaitEmpty() {
	r.t.Helper()
	r.await("nothing is held", func() bool { busy, idle, bytes := r.held(); return busy == 0 && idle == 0 && bytes == 0 })
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got error %v, want one with %q", err, part)
	}
}

var (
	ann = Tenant{Table: "1", Role: Reader, User: "ann"}

	endless = map[string]assembly{
		"loop":      {code: forever},
		"recursion": {code: callHelper, helper: branching},
		"fills":     {code: grow(15) + "\x03\x40\x41\x00\x41\x00\x41\x80\x80\xc0\x00\xfc\x0b\x00\x0c\x00\x0b"},
		// A vector's constant whose bytes read as code, a load of a lane, and a two-byte opcode.
		"after vectors": {code: "\x41\x00\xfd\x0c" + strings.Repeat("\x44", 16) + "\xfd\x54\x00\x00\x03\xfd\xa0\x01\x1a" + forever},
	}
)

func TestEndlessCodeStopsAtTheTimeLimit(t *testing.T) {
	for name, a := range endless {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, a)
			r.class(ann)
			r.change(func(l *config.Wasm) { l.CallTimeout = 20 * time.Millisecond })
			_, err := r.run(ann)
			wantError(t, err, "time limit of 20ms")
			r.awaitEmpty()
		})
	}
}

// Were the guest not to pass through Go, the collection would never end.
func TestEndlessCodeHoldsUpNoCollectionAndEndsWithItsContextOrTheHost(t *testing.T) {
	for name, a := range endless {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, a)
			r.change(func(l *config.Wasm) { l.TotalBytes = 64 * page })
			module, ended := r.class(ann).Module, make(chan error)
			ctx, cancel := context.WithCancelCause(t.Context())
			for _, ctx := range []context.Context{ctx, t.Context()} {
				go func() { _, err := module.Call(ctx, nil, []byte{0}); ended <- err }()
			}
			r.await("both run", func() bool { busy, _, _ := r.held(); return busy == 2 })
			runtime.GC()
			cancel(os.ErrClosed)
			if err := <-ended; !errors.Is(err, os.ErrClosed) {
				t.Errorf("the cancelled call gave %v", err)
			}
			r.Close()
			if err := <-ended; !errors.Is(err, errClosed) {
				t.Errorf("the other gave %v", err)
			}
			r.awaitEmpty()
		})
	}
}

func TestFailedCallsCostTheirInstance(t *testing.T) {
	for cause, a := range map[string]assembly{
		"trapped (unreachable)":         {code: trap},
		"trapped (stack overflow)":      {code: callHelper, helper: callHelper},
		"tserver.wasm.memory.max":       {code: grow(16)},
		"response lies outside":         {code: respond(page-1, 2)},
		"lies outside its memory":       {code: respond(1<<32-1, 1<<32-1)},
		"over the limit of 262144 byte": {code: grow(5) + respond(0, 4*page+1)},
	} {
		t.Run(cause, func(t *testing.T) {
			r := newRig(t, a)
			_, err := r.run(ann)
			wantError(t, err, cause)
			r.awaitEmpty()
		})
	}
}

func TestRefusedModules(t *testing.T) {
	good := assembly{}.bytes()
	with := func(id byte, contents string) []byte { return assembly{more: map[byte]string{id: contents}}.bytes() }
	for cause, contents := range map[string][]byte{
		"it is empty":                       nil,
		"not a WebAssembly module":          []byte("PK\x03\x04 a jar"),
		"only core modules":                 []byte("\x00asm\x0d\x00\x01\x00"),
		"cut short":                         good[:len(good)-1],
		"damaged":                           with(9, "\xff\xff\xff\xff\x0f"),
		"a start function":                  with(8, "\x03"),
		"section 13":                        with(13, "\x00"),
		"imports a memory":                  with(2, vector(sized("env")+sized("m")+"\x02\x00\x01")),
		"tables have 2097152 elements":      with(4, vector("\x70\x00\x80\x80\x80\x01")),
		"268435456 locals":                  with(10, vector(sized("\x01\x80\x80\x80\x80\x01\x7f\x0b"))),
		"wanted more than its 1048576":      with(5, vector("\x00\x11")),
		"table.grow":                        assembly{code: "\xfc\x0f\x00"}.bytes(),
		"a global that the module does not": assembly{code: "\x41\x00\x24\x01"}.bytes(),
		"instruction 0x12 ":                 assembly{code: "\x12\x01"}.bytes(), // a tail call
		"instruction 0xfd 0x80 0x03":        assembly{code: "\xfd\x80\x03"}.bytes(),
		"does not compile":                  assembly{code: "\x6a"}.bytes(),
		"another version of the interface":  assembly{callExport: "tabletd_v2_call"}.bytes(),
		"does not export tabletd_v1_call":   assembly{callExport: "call"}.bytes(),
		"has a comma":                       assembly{class: "a,b"}.bytes(),
		"trapped":                           assembly{initialize: trap}.bytes(),
	} {
		t.Run(cause, func(t *testing.T) {
			r := newRig(t, assembly{})
			r.write(contents)
			_, err := r.classes(ann)
			wantError(t, err, r.path+": ")
			if strings.Contains(err.Error(), "panic") || !strings.Contains(strings.TrimPrefix(err.Error(), r.path), cause) {
				t.Errorf("the error is %v", err)
			}
		})
	}
}

func TestTenantsShareNoInstance(t *testing.T) {
	r := newRig(t, assembly{code: count})
	tenants := []Tenant{
		ann, {Table: "2", Role: Reader, User: "ann"}, {Table: "1", Role: Reader, User: "bob"}, {Table: "1", Role: Writer, User: "ann"}, {Table: "1"},
		{Table: "1", Role: Reader, User: "ann", Authorizations: [][]byte{[]byte("ab")}},
		{Table: "1", Role: Reader, User: "ann", Authorizations: [][]byte{[]byte("a"), []byte("b")}},
	}
	for calls := byte(1); calls <= 2; calls++ {
		for _, tenant := range tenants {
			if got, err := r.run(tenant); err != nil || got[0] != calls {
				t.Errorf("call %d of %v gave %v, %v", calls, tenant, got, err)
			}
		}
	}
	if n := r.compilations.Load(); n != 1 {
		t.Errorf("%d compilations", n)
	}
}

func TestIdleInstancesMakeWay(t *testing.T) {
	r := newRig(t, assembly{code: grow(7)})
	for _, table := range "123456789" {
		for _, user := range []string{"ann", "bob", "cyd"} {
			if _, err := r.run(Tenant{Table: string(table), User: user}); err != nil {
				t.Fatal(err)
			}
			if _, _, bytes := r.held(); bytes > 40*page {
				t.Fatalf("%d bytes are held", bytes)
			}
		}
	}
}

func TestATableGetsHalfOfTheMemory(t *testing.T) {
	r := newRig(t, assembly{code: grow(15) + forever})
	var running sync.WaitGroup
	defer running.Wait()
	defer r.Close()
	hog := func(table string, total int64) {
		module := r.class(Tenant{Table: table}).Module
		running.Go(func() { _, _ = module.Call(t.Context(), nil, []byte{0}) })
		r.await("it has grown", func() bool { _, _, bytes := r.held(); return bytes == total })
	}
	hog("1", 16*page)
	_, err := r.run(ann)
	wantError(t, err, "the table's guests wanted more")
	hog("2", 32*page)
	_, err = r.run(Tenant{Table: "3"})
	wantError(t, err, "the server's guests wanted more")
}

func TestALeakingInstanceIsRetiredBeforeItFails(t *testing.T) {
	r := newRig(t, assembly{code: grow(1)})
	for range 100 {
		if _, err := r.run(ann); err != nil {
			t.Fatal(err)
		}
	}
}

func TestCallsWaitForTheirTurnButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, limits := newRig(t, assembly{}), config.Wasm{CallTimeout: time.Second}
		var ends []func()
		end, err := r.takeTurn(t.Context(), caller{user: "ann"}, limits)
		for ; err == nil && len(ends) <= 16; end, err = r.takeTurn(t.Context(), caller{user: "ann"}, limits) {
			ends = append(ends, end)
		}
		wantError(t, err, "waiting for 6s")
		if end, err = r.takeTurn(t.Context(), caller{user: "bob"}, limits); err != nil {
			t.Fatal(err)
		}
		for _, end := range append(ends, end) {
			end()
		}
		if len(r.mu.turns) > 0 {
			t.Errorf("turns are left: %v", r.mu.turns)
		}
	})
}

func (r *rig) wantChanged(want bool) {
	r.t.Helper()
	synctest.Wait()
	if got := len(r.Changed()) > 0; got != want {
		r.t.Fatalf("a change is announced: %v", got)
	} else if got {
		<-r.Changed()
	}
}

func (r *rig) wantClass(name string) {
	r.t.Helper()
	if got := r.class(ann).Name; got != name {
		r.t.Fatalf("the class is %s, want %s", got, name)
	}
}

func TestAFileIsFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, assembly{class: "one", code: count})
		old := r.class(ann)
		r.wantChanged(false)

		// A slow copy: the old module serves until the new one is whole.
		two := assembly{class: "two"}.bytes()
		for size := 0; size < len(two); size += 20 {
			r.write(two[:size])
			time.Sleep(lookEvery * 3 / 5)
			r.wantClass("one")
		}
		r.write(two)
		time.Sleep(3 * lookEvery)
		r.wantChanged(true)
		r.wantClass("two")
		if got, err := old.Module.Call(t.Context(), nil, []byte{0}); err != nil || got[0] != 1 {
			t.Errorf("a stack with the old code got %v, %v", got, err)
		}

		r.write(two)
		time.Sleep(3 * lookEvery)
		r.wantChanged(false)

		// Neither size nor time shows this change.
		before, err := os.Stat(r.path)
		if r.write(assembly{class: "six"}.bytes()); err != nil || os.Chtimes(r.path, before.ModTime(), before.ModTime()) != nil {
			t.Fatal("cannot keep the file's time")
		}
		time.Sleep(readEvery + 3*lookEvery)
		r.wantChanged(true)
		r.wantClass("six")

		if err := errors.Join(os.Remove(r.path), r.Refresh(t.Context(), r.path)); err != nil {
			t.Fatal(err)
		}
		r.wantChanged(true)
		_, err = r.classes(ann)
		wantError(t, err, "no such file")

		if err := errors.Join(os.Mkdir(r.path, 0o700), r.Refresh(t.Context(), r.path)); err != nil {
			t.Fatal(err)
		}
		_, err = r.classes(ann)
		wantError(t, err, "not a regular file")
	})
}

func TestAModuleThatCouldNotStartIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, assembly{initialize: grow(20)})
		_, err := r.classes(ann)
		wantError(t, err, "tserver.wasm.memory.max")
		time.Sleep(2 * firstRestart)
		r.wantChanged(false)
		if n := r.instantiations.Load(); n != 2 {
			t.Errorf("it was started %d times", n)
		}
		r.change(func(l *config.Wasm) { l.InstanceBytes = 32 * page })
		time.Sleep(2 * lookEvery)
		r.wantChanged(true)
		r.wantClass("test.Class")
	})
}

func TestWhatIsUnusedIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, assembly{})
		var listed atomic.Bool
		listed.Store(true)
		r.options.Classpaths = func() []string {
			if listed.Load() {
				return []string{"/other.wasm, file:" + r.path}
			}
			return nil
		}
		if _, err := r.run(ann); err != nil {
			t.Fatal(err)
		}
		for _, want := range []int{1, 0} {
			time.Sleep(2 * forgetAfter)
			synctest.Wait()
			r.mu.Lock()
			if len(r.mu.files) != want || len(r.mu.idle) > 0 || r.mu.bytes != 0 || len(r.mu.tableBytes) > 0 {
				t.Errorf("%d files, %d idle instances and %d bytes are left", len(r.mu.files), len(r.mu.idle), r.mu.bytes)
			}
			r.mu.Unlock()
			listed.Store(false)
		}
	})
}

func FuzzMeter(f *testing.F) {
	for _, a := range endless {
		f.Add(a.bytes())
	}
	f.Fuzz(func(t *testing.T, module []byte) {
		metered, err := meter.Rewrite(module)
		if err != nil {
			return
		}
		// What it writes is well formed by its own lights.
		if _, err := meter.Rewrite(metered); err != nil {
			t.Errorf("the result is refused: %v", err)
		}
	})
}

func TestAnIdleInstanceKeepsNoStack(t *testing.T) {
	const descend = "\x20\x00\x04\x40\x20\x00\x41\x01\x6b\x10\x02\x0b" // calls itself with one less, unless that is 0
	r := newRig(t, assembly{code: "\x41\x80\x80\x10\x10\x02", helper: descend})
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	r.class(ann)
	before := heap()
	if _, err := r.run(ann); err != nil {
		t.Fatal(err)
	}
	if kept := heap() - before; kept > 1<<20 {
		t.Errorf("%d bytes are kept, which no limit counts", kept)
	}
	if _, idle, _ := r.held(); idle == 0 {
		t.Error("the instance is gone")
	}
}

func TestACrowdOfReadersWaitsAndLeavesMemoryForCompactions(t *testing.T) {
	r := newRig(t, assembly{code: forever})
	const crowd = maxTableTurns + 4
	r.change(func(l *config.Wasm) { l.TotalBytes = 2 * (maxTableTurns + 1) * page })
	var running sync.WaitGroup
	defer running.Wait()
	defer r.Close()
	var ended atomic.Int32
	for i := range crowd {
		module := r.class(Tenant{Table: "1", Role: Reader, User: strconv.Itoa(i)}).Module
		running.Go(func() { _, _ = module.Call(t.Context(), nil, []byte{0}); ended.Add(1) })
	}
	r.await("all have called", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.mu.turns) >= crowd || ended.Load() > 0
	})
	if _, err := r.class(Tenant{Table: "1"}).Module.Call(t.Context(), nil, nil); err != nil || ended.Load() > 0 {
		t.Errorf("%d readers failed, and a compaction got %v", ended.Load(), err)
	}
}
