package manager

import (
	"context"
	"maps"
	"slices"
	"strings"

	"tabletd/internal/config"
	"tabletd/internal/guard"
	"tabletd/internal/transfer"
	"tabletd/minc"
)

// maxChecked bounds the iterators and the constraints that an import tries one by one.
const maxChecked = 256

// warnOfSettings names each of a table's iterators, constraints and other settings that
// cannot work. A dry run stops at the first, so each is tried alone.
func (m *Manager) warnOfSettings(ctx context.Context, job *transfer.Job, properties map[string]string) {
	if m.host.Check(ctx, properties) == nil {
		return
	}
	rest := map[string]string{}
	iterators, constraints := map[string]map[string]string{}, map[string]map[string]string{}
	for key, value := range properties {
		if scoped, ok := strings.CutPrefix(key, "table.iterator."); ok {
			_, name, _ := strings.Cut(scoped, ".")
			name, _, _ = strings.Cut(name, ".")
			iterators[name] = config.Merge(iterators[name], map[string]string{key: value})
		} else if strings.HasPrefix(key, constraintPrefix) {
			constraints[key] = map[string]string{key: value}
		} else {
			rest[key] = value
		}
	}
	problem := m.host.Check(ctx, rest)
	if problem != nil && problem.Reason == minc.ReasonContext {
		job.Warnf("the table's context will not work, so its compactions fail until it is provided or unset: %s", guard.Redact(problem))
		maps.DeleteFunc(rest, func(key, _ string) bool { return config.IsContextKey(key) })
		problem = m.host.Check(ctx, rest)
	}
	if problem != nil {
		job.Warnf("a setting will not work (%s): %s", problem.Reason, guard.Redact(problem))
	}
	for _, name := range firstKeys(iterators) {
		if its := m.host.Check(ctx, config.Merge(rest, iterators[name])); its != nil && !sameProblem(its, problem) {
			job.Warnf("iterator %.100q will not work, so the scans or compactions that use it fail until it is replaced or removed: %s", name, guard.Redact(its))
		}
	}
	for _, key := range firstKeys(constraints) {
		if _, err := m.registry.Constraints(config.Merge(rest, constraints[key])); err != nil {
			job.Warnf("a constraint will not work, so writes fail until it is replaced or removed: %s", guard.Redact(err))
		}
	}
}

func firstKeys(m map[string]map[string]string) []string {
	return slices.Sorted(maps.Keys(m))[:min(len(m), maxChecked)]
}
