package tserver

import (
	"context"
	"fmt"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/wasm"
	"tabletd/internal/wasm/abi"
	"tabletd/iterator"
	"tabletd/minc"
)

func (s *Server) newModules() *wasm.Host {
	return wasm.New(wasm.Options{
		Limits: func() config.Wasm { return s.limits().Wasm },
		Classpaths: func() (all []string) {
			for key, value := range s.systemFor(s.catalog.Meta()).properties {
				if config.IsClasspathKey(key) {
					all = append(all, value)
				}
			}
			return all
		},
		Logger: s.logger,
	})
}

// classpathOf returns the modules of the context that properties name, if it has
// any. A context that the embedding program has registered has none.
func (s *Server) classpathOf(properties map[string]string) string {
	name := config.ContextName(properties)
	if s.registry.CheckContext(name) == nil {
		return ""
	}
	return properties[config.ClasspathKey(name)]
}

// sandbox lets what is built under the returned context use the table's modules.
// A reader with no name shares its instances with nobody.
func (s *Settings) sandbox(ctx context.Context, tenant wasm.Tenant) context.Context {
	if s.classpath == "" {
		return ctx
	}
	if tenant.Role == wasm.Reader && tenant.User == "" {
		tenant.User = s.modules.Stranger(ctx)
	}
	return s.modules.Sandbox(ctx, tenant)
}

// awaitModules comes before a dry run, whose deadline is too short for compiling.
// It also takes up a file that has only just been replaced.
func (s *Server) awaitModules(ctx context.Context, classpath string) *minc.Error {
	if classpath == "" {
		return nil
	}
	if err := s.modules.Refresh(ctx, classpath); err != nil {
		return &minc.Error{Reason: minc.ReasonContext, Err: fmt.Errorf("the table's class loader context is not ready: %w", err)}
	}
	return nil
}

// Trial returns a context for a dry run of iterators under a table's merged
// properties. End ctx afterwards.
func (s *Server) Trial(ctx context.Context, properties map[string]string) (context.Context, error) {
	classpath := s.classpathOf(properties)
	if classpath == "" {
		return ctx, nil
	} else if err := s.awaitModules(ctx, classpath); err != nil {
		return nil, err
	}
	return s.modules.Sandbox(ctx, wasm.Tenant{User: s.modules.Stranger(ctx)}), nil
}

// CanLoad reports whether a table with these merged properties can use a class as a Java type.
func (s *Server) CanLoad(ctx context.Context, properties map[string]string, class, asType string) bool {
	classpath, name := s.classpathOf(properties), config.ContextName(properties)
	if classpath == "" || s.registry.Has(name, class, class) {
		return s.registry.Has(name, class, asType)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ctx, err := s.Trial(ctx, properties)
	if err != nil {
		return false
	}
	// A compaction's stack takes the whole context, and so finds any clash of names.
	contextOnly := map[string]string{"table.class.loader.context": name, config.ClasspathKey(name): classpath}
	noSource := func() (iterator.Iterator, error) { return nil, nil }
	if _, err := s.registry.Build(iterator.Env{Context: ctx, Scope: iterator.Minc}, contextOnly, nil, noSource); err != nil {
		return false
	}
	classes, _ := abi.SandboxOf(ctx).Classes(ctx, classpath) // a context that fails has none
	for _, c := range classes {
		if c.Name == class {
			return asType == class || c.Kind.Is(asType)
		}
	}
	return false
}

// Violations runs a table's constraints. The result is as [iterator.Constraints.CheckAll]
// gives it, and the error says that they cannot be loaded.
func (s *Settings) Violations(ctx context.Context, id catalog.TableID, mutations []cell.Mutation, env iterator.ConstraintEnv) ([][]iterator.Violation, error) {
	if s.ConstraintsErr != nil {
		return nil, s.ConstraintsErr
	}
	ctx = s.sandbox(ctx, wasm.Tenant{Table: string(id), Role: wasm.Writer, User: env.User, Authorizations: env.Authorizations})
	return s.Constraints.CheckAll(ctx, mutations, env)
}
