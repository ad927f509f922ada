package visibility

import (
	"bytes"
	"slices"
)

// The cache is emptied when it would pass either limit.
const (
	maxCachedLabels = 4096
	maxCachedBytes  = 1 << 20
)

// Evaluator judges labels against one set of authorizations, and remembers its
// verdicts. It is for one goroutine.
type Evaluator struct {
	authorizations [][]byte // sorted
	last           verdict
	cache          map[string]verdict
	cachedBytes    int
}

// verdict holds its label so that becoming the last one copies no bytes.
type verdict struct {
	label   string
	visible bool
}

// NewEvaluator returns an evaluator for authorizations, whose bytes the caller
// leaves unchanged.
func NewEvaluator(authorizations [][]byte) *Evaluator {
	sorted := slices.Clone(authorizations)
	slices.SortFunc(sorted, bytes.Compare)
	return &Evaluator{authorizations: sorted}
}

// Visible reports whether label is well formed and the authorizations satisfy it.
func (e *Evaluator) Visible(label []byte) bool {
	return len(label) == 0 || e.lookUp(label)
}

func (e *Evaluator) lookUp(label []byte) bool {
	if string(label) == e.last.label {
		return e.last.visible
	}
	v, ok := e.cache[string(label)]
	if !ok {
		p := parser{label: label, authorizations: e.authorizations, sorted: true}
		v = verdict{string(label), p.parse()}
		// The first verdict waits in last, so a scan of one label makes no map.
		if e.cache == nil && e.last.label != "" {
			e.cache = map[string]verdict{}
			e.remember(e.last)
		}
		if e.cache != nil {
			e.remember(v)
		}
	}
	e.last = v
	return v.visible
}

func (e *Evaluator) remember(v verdict) {
	if len(v.label) > maxCachedBytes {
		return
	}
	if len(e.cache) == maxCachedLabels || e.cachedBytes+len(v.label) > maxCachedBytes {
		clear(e.cache)
		e.cachedBytes = 0
	}
	e.cache[v.label] = v
	e.cachedBytes += len(v.label)
}
