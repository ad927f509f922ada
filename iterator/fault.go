package iterator

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"sync"

	"tabletd/cell"
)

// FaultClass is the class of an iterator that fails on demand, for tests of
// programs that use a table. Its options:
//
//	mode     error (the default), panic, stall or goexit
//	times    fail only that many runs, then pass everything through
//	skip     let that many runs pass first
//	after    entries to pass before failing; with fewer, it fails at their end
//	message  the text of the error or panic
//
// A run is one built stack that gets read. The registry counts runs by table,
// scope and iterator name. It starts again when the options change, and when a
// stack has been built for that table and scope without the iterator.
const FaultClass = "tabletd.FaultIterator"

// Forget drops what the registry has counted for a table's fault iterators.
// Call it when the table is deleted.
func (r *Registry) Forget(tableID string) {
	r.faults.mu.Lock()
	defer r.faults.mu.Unlock()
	for _, scope := range []Scope{Scan, Minc, Majc} {
		delete(r.faults.byStack, faultKey{tableID, scope})
	}
}

type faultKey struct {
	tableID string
	scope   Scope
}

type faultCount struct {
	options map[string]string
	runs    int64
}

// faultCounts counts the runs of fault iterators.
type faultCounts struct {
	mu      sync.Mutex
	byStack map[faultKey]map[string]*faultCount // then by iterator name
}

// keepOnly forgets the fault iterators that are not among a stack's layers.
func (c *faultCounts) keepOnly(tableID string, scope Scope, layers []layer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := faultKey{tableID, scope}
	counts, ok := c.byStack[key]
	if !ok {
		return
	}
	maps.DeleteFunc(counts, func(name string, _ *faultCount) bool {
		return !slices.ContainsFunc(layers, func(l layer) bool { return l.Name == name && l.Class == FaultClass })
	})
	if len(counts) == 0 {
		delete(c.byStack, key)
	}
}

// countRun returns how many runs came before this one.
func (c *faultCounts) countRun(env Env, options map[string]string) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := faultKey{env.TableID, env.Scope}
	if c.byStack == nil {
		c.byStack = map[faultKey]map[string]*faultCount{}
	}
	if c.byStack[key] == nil {
		c.byStack[key] = map[string]*faultCount{}
	}
	count := c.byStack[key][env.Name]
	if count == nil || !maps.Equal(count.options, options) {
		count = &faultCount{options: options}
		c.byStack[key][env.Name] = count
	}
	count.runs++
	return count.runs - 1
}

// faultRun is shared by the fault iterators of one stack, so that forks do not
// count as runs.
type faultRun struct {
	counts  *faultCounts
	failing map[string]bool // by iterator name, once it has been read
}

type fault struct {
	Iterator
	run     *faultRun
	env     Env
	options map[string]string

	mode, message      string
	skip, times, after int64
}

func (run *faultRun) newIterator(source Iterator, options map[string]string, env Env) (Iterator, error) {
	o := optionReader{values: options}
	f := &fault{
		Iterator: source, run: run, env: env, options: options,
		mode:    cmp.Or(options["mode"], "error"),
		message: cmp.Or(options["message"], "injected fault"),
		skip:    o.atLeast("skip", 0, 0),
		times:   o.atLeast("times", 0, math.MaxInt64),
		after:   o.atLeast("after", 0, 0),
	}
	if !slices.Contains([]string{"error", "panic", "stall", "goexit"}, f.mode) {
		o.fail("mode", fmt.Errorf("%q is not error, panic, stall or goexit", f.mode))
	}
	return f, o.err
}

func (f *fault) Next() (*cell.Entry, error) {
	failing, decided := f.run.failing[f.env.Name]
	if !decided {
		earlier := f.run.counts.countRun(f.env, f.options)
		failing = earlier >= f.skip && earlier-f.skip < f.times
		f.run.failing[f.env.Name] = failing
	}
	e, err := f.Iterator.Next()
	if !failing || err != nil {
		return e, err
	}
	if e != nil && f.after > 0 {
		f.after--
		return e, nil
	}
	switch f.mode {
	case "panic":
		panic(f.message)
	case "goexit":
		runtime.Goexit()
	case "stall":
		<-f.env.Context.Done()
		return nil, fmt.Errorf("%s: stalled until %w", f.message, f.env.Context.Err())
	}
	return nil, errors.New(f.message)
}
