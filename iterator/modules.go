package iterator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"tabletd/cell"
	"tabletd/internal/wasm/abi"
)

const (
	classpathPrefix = "general.vfs.context.classpath."

	// A guest's batches start small after a seek, for the reader that wants a few
	// entries, and double. Each ends with the item that takes it past its size.
	firstGuestBatchBytes = 2 << 10
	maxGuestBatchBytes   = 64 << 10
)

// withModules returns l with the classes of its context's modules, or with why it
// has none. It may wait for them to be compiled, so no lock may be held.
func (r *Registry) withModules(ctx context.Context, l loader) loader {
	sandbox := abi.SandboxOf(ctx)
	if sandbox == nil {
		l.modulesErr = errors.New("only a server can run its modules")
		return l
	}
	found, err := sandbox.Classes(ctx, l.classpath)
	if err != nil {
		l.modulesErr = err
		return l
	}
	classes := make(map[string]class, len(found))
	r.mu.RLock()
	defer r.mu.RUnlock()
	for i := range found {
		c := &found[i]
		if _, taken := l.own[c.Name]; taken {
			l.modulesErr = fmt.Errorf("%s has the class %s, which is built in or registered", c.Path, c.Name)
			return l
		} else if other, taken := classes[c.Name]; taken {
			l.modulesErr = fmt.Errorf("the class %s is there twice: in %s and in %s", c.Name, other.guest.Path, c.Path)
			return l
		}
		classes[c.Name] = class{guest: c, factory: guestFactory(c)}
	}
	l.context = classes
	return l
}

// guestFactory returns nil for a constraint.
func guestFactory(c *abi.Class) Factory {
	if c.Kind == abi.Constraint {
		return nil
	}
	return func(source Iterator, options map[string]string, env Env) (Iterator, error) {
		b := newGuestBatch(env.Context, c, &abi.Setup{
			Scope: string(env.Scope), Partial: env.Scope != Scan && !env.FullMajc, Authorizations: env.Authorizations, Options: options,
		})
		// With no items, the guest only checks its options.
		if _, err := b.send(); err != nil {
			return nil, err
		} else if b.results.End() != nil {
			return nil, abi.Malformed()
		}
		base := guestIterator{reader: reader{source: source}, guestBatch: b, seesEveryLabel: env.Scope != Scan}
		o := optionReader{values: options}
		switch c.Kind {
		case abi.Filter:
			return &guestFilter{guestIterator: base, negate: o.boolean("negate", false)}, nil
		case abi.Transformer:
			return &guestTransformer{guestIterator: base}, nil
		}
		combiner := &guestCombiner{guestIterator: base, columns: readCombinedColumns(&o)}
		if skipsCombining(&o, env) {
			return source, o.err
		}
		return combiner, o.err
	}
}

// guestBatch is a request to a guest, and then its response. It holds no instance
// between calls, so nothing has to close it.
type guestBatch struct {
	ctx    context.Context
	module abi.Module

	request     []byte
	headerBytes int
	// starts has each item's offset in request.
	starts   []int
	response []byte
	results  abi.Reader
}

func newGuestBatch(ctx context.Context, c *abi.Class, setup *abi.Setup) guestBatch {
	setup.Class, setup.NowMillis = c.Name, time.Now().UnixMilli()
	request := abi.AppendHeader(nil, c.Kind, setup)
	return guestBatch{ctx: ctx, module: c.Module, request: request, headerBytes: len(request)}
}

func (b *guestBatch) clear() { b.request, b.starts = b.request[:b.headerBytes], b.starts[:0] }

func (b *guestBatch) beginItem() { b.starts = append(b.starts, len(b.request)) }

func (b *guestBatch) itemBytes() int { return len(b.request) - b.headerBytes }

func (b *guestBatch) item(i int) abi.Reader { return abi.NewReader(b.request[b.starts[i]:]) }

// send calls the guest. If that fails it returns the item to blame, or -1.
func (b *guestBatch) send() (culprit int, err error) {
	if most := b.module.MaxBytes(); len(b.request) > most {
		return len(b.starts) - 1, tooLargeForGuest(most)
	}
	abi.SetNumber(b.request[:b.headerBytes], len(b.starts))
	if b.response, err = b.module.Call(b.ctx, b.response[:0], b.request); err != nil {
		return -1, err
	}
	results, item, failure := abi.OpenResponse(b.response)
	if b.results = results; failure == nil {
		return -1, nil
	} else if uint64(item) < uint64(len(b.starts)) {
		return int(item), failure
	}
	return -1, failure
}

func tooLargeForGuest(most int) error {
	return abi.Failf("a row, a cell or a mutation is too large for a guest, which takes %d bytes: a quarter of tserver.wasm.memory.max", most)
}

// guestIterator is what the three kinds share: reading ahead, with some entries
// shown to the guest and others, such as delete markers, led around it.
type guestIterator struct {
	reader
	guestBatch
	batchBytes     int
	seesEveryLabel bool

	aside    []byte
	setAside abi.Reader
	// steps gives the order of the batch's items and what was set aside. Those
	// before step have been served, and with them nextItem items.
	steps          []guestStep
	step, nextItem int
	entry          cell.Entry
}

type guestStep uint8

const (
	stepItem guestStep = iota
	stepEntry
	stepMarker
)

func (g *guestIterator) restart(r cell.Range, families cell.Families) error {
	g.batchBytes, g.steps, g.step = firstGuestBatchBytes/2, g.steps[:0], 0
	return g.seek(r, families)
}

func (g *guestIterator) beginBatch() {
	g.clear()
	g.aside, g.steps, g.step, g.nextItem = g.aside[:0], g.steps[:0], 0, 0
	g.batchBytes = min(2*g.batchBytes, maxGuestBatchBytes)
}

func (g *guestIterator) full() bool { return g.itemBytes()+len(g.aside) >= g.batchBytes }

func (g *guestIterator) beginItem() {
	g.guestBatch.beginItem()
	g.steps = append(g.steps, stepItem)
}

func (g *guestIterator) putAside(e *cell.Entry) {
	step := stepEntry
	if e.Key.Deleted {
		step = stepMarker
	}
	g.aside, g.steps = abi.AppendEntry(g.aside, e), append(g.steps, step)
}

// takeAside returns the next entry that was set aside.
func (g *guestIterator) takeAside(step guestStep) *cell.Entry {
	g.setAside.Entry(&g.entry)
	g.entry.Key.Deleted = step == stepMarker
	return &g.entry
}

// endBatch calls the guest, if there is anything to show it. A failure that names
// no item is reported with the first one's key. Mixed, if set, reports an item with
// several labels, whose key so cannot say who may read the guest's words.
func (g *guestIterator) endBatch(keyOf func(item int) *cell.Key, mixed func(item int) bool) error {
	g.setAside = abi.NewReader(g.aside)
	if len(g.starts) == 0 {
		g.results = abi.Reader{}
		return nil
	}
	culprit, err := g.send()
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*abi.Failure](err); ok && failure.Said != "" && g.seesEveryLabel {
		failure.AnyLabel = culprit < 0 || mixed != nil && mixed(culprit)
	}
	return &Error{Key: keyOf(max(culprit, 0)), Err: err}
}

// countedKey returns the first key of an item that begins with a count.
func (g *guestIterator) countedKey(item int) *cell.Key {
	r := g.item(item)
	r.Number()
	r.Entry(&g.entry)
	return &g.entry.Key
}

// guestFilter passes the entries that a guest keeps, and all delete markers.
type guestFilter struct {
	guestIterator
	negate   bool
	verdicts []byte
}

func (f *guestFilter) Seek(r cell.Range, families cell.Families) error { return f.restart(r, families) }

func (f *guestFilter) Next() (*cell.Entry, error) {
	for {
		for f.step < len(f.steps) {
			step := f.steps[f.step]
			if f.step++; step != stepItem {
				return f.takeAside(step), nil
			}
			item := f.nextItem
			if f.nextItem++; (f.verdicts[item] != 0) != f.negate {
				f.key(item)
				return &f.entry, nil
			}
		}
		if err := f.fill(); err != nil || len(f.steps) == 0 {
			return nil, err
		}
	}
}

// key reads an item into entry.
func (f *guestFilter) key(item int) *cell.Key {
	r := f.item(item)
	r.Entry(&f.entry)
	return &f.entry.Key
}

func (f *guestFilter) fill() error {
	for f.beginBatch(); !f.full(); {
		e, err := f.next()
		if err != nil {
			return err
		} else if e == nil {
			break
		} else if e.Key.Deleted {
			f.putAside(e)
		} else {
			f.beginItem()
			f.request = abi.AppendEntry(f.request, e)
		}
	}
	if err := f.endBatch(f.key, nil); err != nil {
		return err
	}
	if f.verdicts = f.results.Bytes(uint64(len(f.starts))); f.results.End() != nil {
		return abi.Malformed()
	}
	return nil
}
