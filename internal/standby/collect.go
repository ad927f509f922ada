package standby

import (
	"context"
	"errors"
	"slices"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/replica"
	"tabletd/internal/signal"
)

const (
	minCollectRest = 50 * time.Millisecond
	maxCollectRest = 2 * time.Second
)

var errInUse = errors.New("still in use")

// collect removes the files of the pool that nothing needs.
func (k *Keeper) collect() {
	for failures := 0; ; {
		made, began := k.Catalog.GarbageMade(), time.Now()
		empty, err := k.collectOnce(k.life)
		rest := min(max(restFactor*time.Since(began), minCollectRest<<min(failures, 8)), maxCollectRest)
		if failures++; err == nil {
			failures = 0
		} else if failures > 8 && !errors.Is(err, errInUse) { // a server that starts or stops gives no answer
			k.warn("could not remove unused copies; trying again later", "error", guard.Redact(err))
		}
		if signal.Pause(k.life, rest, nil) != nil {
			return
		} else if err != nil {
			continue
		} else if empty {
			made = nil
		}
		select {
		case <-made:
		case <-k.garbage:
		case <-k.life.Done():
			return
		}
	}
}

func (k *Keeper) collectOnce(ctx context.Context) (empty bool, err error) {
	sizes, err := k.Store.Pool.List()
	var total int64
	var unused []catalog.File
	for base, size := range sizes {
		total, unused = total+size, append(unused, catalog.File{Name: base}.CopyOn(k.Home))
	}
	if k.poolBytes.Store(total); err != nil || len(sizes) == 0 {
		return true, err
	}
	if unused, err = k.unneeded(ctx, unused); err != nil || len(unused) == 0 {
		return false, err
	}
	held, err := k.Held(ctx, unused)
	if err != nil {
		return false, err
	}
	var failure error
	unused = slices.DeleteFunc(unused, func(file catalog.File) bool { return slices.Contains(held, file) })
	var locked []catalog.File
	for _, file := range unused {
		if unlock := k.Store.Pool.TryLock(file.Base()); unlock != nil {
			defer unlock()
			locked = append(locked, file)
		}
	}
	if len(held) > 0 || len(locked) < len(unused) {
		failure = errInUse
	}
	// Whoever takes one up from now on waits for its name, and then finds it gone.
	if locked, err = k.unneeded(ctx, locked); err != nil {
		return false, err
	}
	for _, file := range locked {
		if ctx.Err() != nil {
			return false, context.Cause(ctx)
		} else if err := k.Store.Pool.Remove(file.Base()); err != nil {
			failure = err
		} else {
			k.poolBytes.Add(-sizes[file.Base()])
		}
	}
	return false, failure
}

// unneeded keeps, of some files, those that neither a replica nor the catalog needs. It
// looks at the replicas first, since one lets go only when the catalog has taken over.
func (k *Keeper) unneeded(ctx context.Context, files []catalog.File) ([]catalog.File, error) {
	needed, kept := k.needs()
	if files = slices.DeleteFunc(files, func(file catalog.File) bool { return needed[file] }); len(files) == 0 {
		return nil, nil
	}
	usage, err := k.Catalog.Usage(ctx)
	if err != nil {
		return nil, err
	}
	// A tombstone keeps its pieces only while some server has their file.
	for file := range usage.Files {
		if len(kept) > 0 && kept[file.CopyOn(k.Home)] {
			needed[file.CopyOn(k.Home)] = true
		}
	}
	return slices.DeleteFunc(files, func(file catalog.File) bool { return usage.Files[file] || needed[file] }), nil
}

// needs returns the files that replicas need, and those that tombstones keep.
func (k *Keeper) needs() (needed, kept map[catalog.File]bool) {
	needed, kept = map[catalog.File]bool{}, map[catalog.File]bool{}
	for _, f := range k.followers() {
		v := f.replica.View()
		for _, file := range v.Files {
			if v.State == replica.Tombstoned {
				kept[file] = true
			} else {
				needed[file] = true
			}
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for s := range k.mu.successions {
		for _, file := range s.holds {
			needed[file] = true
		}
	}
	return needed, kept
}

// Holding returns those of some files on shared volumes that a replica refers to.
func (k *Keeper) Holding(files []catalog.File) (held []catalog.File) {
	needed, _ := k.needs()
	for _, file := range files {
		if needed[file] && file.Volume != k.Home {
			held = append(held, file)
		}
	}
	return held
}
