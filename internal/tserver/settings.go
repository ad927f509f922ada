package tserver

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/guard"
	"tabletd/internal/merge"
	"tabletd/internal/source"
	"tabletd/internal/visibility"
	"tabletd/internal/wasm"
	"tabletd/iterator"
	"tabletd/minc"
	"tabletd/volume"
)

const (
	chooserProperty = "general.volume.chooser"
	dryRunTimeout   = 10 * time.Second
	recheckAfter    = 2 * time.Second
)

// Properties returns the merged configuration of a namespace or, if t is not
// nil, of a table in it.
func Properties(system map[string]string, ns *catalog.Namespace, t *catalog.Table) map[string]string {
	merged := config.Merge(system)
	if ns.ID == catalog.SystemNamespace {
		maps.DeleteFunc(merged, func(key, _ string) bool {
			return strings.HasPrefix(key, "table.iterator.") || strings.HasPrefix(key, "table.constraint.")
		})
	}
	var own map[string]string
	if t != nil {
		own = t.Properties
	}
	merged = config.Merge(merged, ns.Properties, own)
	merged[chooserProperty] = system[chooserProperty] // only the site chooses the chooser
	if name := config.ContextName(merged); name != "" {
		// Nor may a table say which files the server reads.
		key := config.ClasspathKey(name)
		if delete(merged, key); system[key] != "" {
			merged[key] = system[key]
		}
	}
	return merged
}

// resolvedSettings is settings with what they were made from.
type resolvedSettings struct {
	*Settings
	system        *catalog.System
	namespace     *catalog.Namespace
	table         *catalog.Table
	registrations uint64
}

// Settings returns a table's current settings.
func (s *Server) Settings(id catalog.TableID) (*Settings, error) {
	t, err := s.table(id)
	if err != nil {
		return nil, err
	}
	return t.settings()
}

// settings returns the same pointer for as long as nothing in it changes.
func (t *table) settings() (*Settings, error) {
	s := t.server
	meta := s.catalog.Meta()
	record := meta.Tables[t.id]
	if record == nil {
		return nil, ErrTableGone
	}
	now := resolvedSettings{nil, meta.System, meta.Namespaces[record.Namespace], record, s.registrations.Load()}
	known := t.resolved.Load()
	if known != nil && known.system == now.system && known.registrations == now.registrations {
		if known.namespace == now.namespace && known.table == now.table {
			return known.Settings, nil
		}
		if maps.Equal(known.namespace.Properties, now.namespace.Properties) && maps.Equal(known.table.Properties, record.Properties) {
			now.Settings = known.Settings
		}
	}
	if now.Settings == nil {
		now.Settings = s.newSettings(Properties(s.systemFor(meta).properties, now.namespace, record))
	}
	resolved := now // keeps now, and so the common case, off the heap
	if !t.resolved.CompareAndSwap(known, &resolved) {
		return t.settings()
	}
	return now.Settings, nil
}

func (s *Server) newSettings(properties map[string]string) *Settings {
	settings := &Settings{Properties: properties, iteratorProperties: map[string]string{}, modules: s.modules}
	settings.Table, settings.Err = config.ParseTable(properties)
	settings.Constraints, settings.ConstraintsErr = s.registry.Constraints(properties)
	for key, value := range properties {
		if strings.HasPrefix(key, "table.iterator.") || config.IsContextKey(key) {
			settings.iteratorProperties[key] = value
		}
	}
	if settings.classpath = s.classpathOf(properties); settings.classpath != "" {
		settings.iteratorProperties[config.ClasspathKey(config.ContextName(properties))] = settings.classpath
	}
	return settings
}

// chooseVolume picks where a table's next file goes.
func (s *Server) chooseVolume(ctx context.Context, settings *Settings) (*datadir.Volume, error) {
	candidates := make([]volume.Candidate, len(s.volumes.ForFiles))
	for i, v := range s.volumes.ForFiles {
		candidates[i] = volume.Candidate{URI: v.URI, Volume: v}
	}
	chosen, err := s.chooser.Choose(ctx, settings.Properties, candidates)
	if err != nil {
		return nil, &minc.Error{Reason: minc.ReasonChooser, Err: err}
	}
	return chosen.Volume.(*datadir.Volume), nil
}

// Check is a dry run of a table's merged properties. It returns nil if they can work.
func (s *Server) Check(ctx context.Context, properties map[string]string) *minc.Error {
	return s.dryRun(ctx, "", s.newSettings(properties), func() {})
}

// dryRun gives up on code that hangs, and calls returned if and when that code ends.
func (s *Server) dryRun(ctx context.Context, id catalog.TableID, settings *Settings, returned func()) *minc.Error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := s.awaitModules(ctx, settings.classpath); err != nil {
		returned()
		return err
	}
	// With no user, its guests have seen no cells, so anyone may read what they say.
	ctx = settings.sandbox(ctx, wasm.Tenant{Table: string(id), Role: wasm.Reader})
	err := guard.Run(ctx, dryRunTimeout, nil, func() error {
		defer returned()
		empty := source.NewSet(ctx, source.Options{Progress: func() {}}, func() cell.Cursor { return merge.New() })
		defer empty.Close()
		for _, scope := range []iterator.Scope{iterator.Minc, iterator.Majc, iterator.Scan} {
			env := iterator.Env{Context: ctx, Scope: scope, TableID: string(id)}
			if _, err := s.registry.Build(env, settings.iteratorProperties, nil, empty.New); err != nil {
				return err
			}
		}
		if _, err := s.chooseVolume(ctx, settings); err != nil {
			return err
		}
		if err := visibility.Validate(settings.DefaultVisibility); err != nil {
			return &minc.Error{Reason: minc.ReasonIterator, Err: fmt.Errorf("table.security.scan.visibility.default: %w", err)}
		}
		if settings.ConstraintsErr != nil {
			return settings.ConstraintsErr
		}
		if _, err := settings.Constraints.CheckAll(ctx, nil, iterator.ConstraintEnv{}); err != nil {
			return err
		}
		return settings.Err
	})
	if err != nil {
		return minc.Classify(err)
	}
	return nil
}

// check starts a dry run of the table's settings unless they have had one, and
// returns a channel that closes when it has ended. A dry run may hang, so all who
// ask share one, and each chooses how long to wait.
func (t *table) check(caller context.Context) <-chan struct{} {
	t.mu.Lock()
	settings, err := t.settings()
	if err == nil && settings == t.mu.checked {
		defer t.mu.Unlock()
		return t.mu.checkEnded
	}
	ended := make(chan struct{})
	t.mu.checked, t.mu.checkEnded, t.mu.recheckAt = settings, ended, time.Time{}
	t.mu.Unlock()
	run := func(ctx context.Context) {
		defer close(ended)
		if invalid := t.dryRun(ctx, settings); invalid != nil {
			t.server.logger.WarnContext(caller, "the table's settings cannot work", "table", t.name(), "reason", invalid.Reason, "error", guard.Redact(invalid))
		}
	}
	if err != nil || !t.server.goBackground(run) {
		close(ended)
	}
	return ended
}

// recheck repeats a dry run that failed, since its cause may lie outside the
// settings: a full volume, or something that a factory needs. Nobody waits for
// it, and it waits for the code of the one before to return.
func (t *table) recheck(now time.Time) {
	t.mu.Lock()
	settings := t.mu.checked
	due := !t.mu.recheckAt.IsZero() && now.After(t.mu.recheckAt) && t.mu.checkReturned.Load()
	if due {
		t.mu.recheckAt = time.Time{}
	}
	t.mu.Unlock()
	if due {
		t.server.goBackground(func(ctx context.Context) { _ = t.dryRun(ctx, settings) }) // the first failure was logged
	}
}

// dryRun keeps its result and returns it, unless the settings have changed
// meanwhile: one that was slow must not overrule that of the repair.
func (t *table) dryRun(ctx context.Context, settings *Settings) *minc.Error {
	returned := new(atomic.Bool)
	invalid := t.server.dryRun(ctx, t.id, settings, func() { returned.Store(true) })
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.mu.checked != settings || ctx.Err() != nil {
		return nil
	}
	if t.mu.invalid = invalid; invalid != nil {
		t.mu.recheckAt, t.mu.checkReturned = time.Now().Add(recheckAfter), returned
	}
	return invalid
}

// invalid returns what the last dry run of the table's settings found.
func (t *table) invalid() *minc.Error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.mu.invalid
}
