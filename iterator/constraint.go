package iterator

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"tabletd/cell"
	"tabletd/internal/visibility"
	"tabletd/internal/wasm/abi"
)

const constraintPrefix = "table.constraint."

// Constraint judges a mutation before it is written, and returns nil to accept
// it. It is called concurrently, and must not change or keep its arguments. It
// need not set the Class of a violation.
type Constraint func(m *cell.Mutation, env ConstraintEnv) []Violation

// ConstraintEnv tells a constraint who is writing.
type ConstraintEnv struct {
	User           string
	Authorizations [][]byte
}

// Violation is one reason to refuse a mutation.
type Violation struct {
	Class string
	// Code is the constraint's own, from 1. It is -1 if the constraint panicked.
	Code int
	// Description is for the writer. That of a registered constraint may quote
	// the mutation, so keep it out of logs.
	Description string
}

// Constraints are those of one table. They are safe for concurrent use.
type Constraints struct {
	list []namedConstraint
	// registry is set if some are in modules, which loader then finds at each use.
	registry *Registry
	loader   loader
}

type namedConstraint struct {
	property, class string
	check           Constraint // nil for one in a module
}

// Constraints loads the classes in a table's table.constraint.<n> properties. The
// table's context is needed only for the classes that are in it. If a class
// cannot be loaded the error is an [*Error]. It never waits: classes in WebAssembly
// modules are looked for only by [Constraints.CheckAll].
func (r *Registry) Constraints(properties map[string]string) (*Constraints, error) {
	var keys []string
	for key := range properties {
		if strings.HasPrefix(key, constraintPrefix) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })

	r.mu.RLock()
	defer r.mu.RUnlock()
	loader := r.tableLoaderLocked(properties)
	loaded := new(Constraints)
	for _, key := range keys {
		name := strings.TrimSpace(properties[key])
		c, found := loader.find(name)
		if !found && loader.classpath != "" {
			loaded.registry, loaded.loader = r, loader
		} else if c.constraint == nil {
			return nil, loader.missing("a constraint", key, "", name)
		}
		loaded.list = append(loaded.list, namedConstraint{key, name, c.constraint})
	}
	return loaded, nil
}

// Check returns what every constraint has against m, in the order of their
// numbers, or nil if m may be written.
func (c *Constraints) Check(m *cell.Mutation, env ConstraintEnv) []Violation {
	var all []Violation
	for _, constraint := range c.list {
		for _, v := range constraint.run(m, env) {
			v.Class = constraint.class
			all = append(all, v)
		}
	}
	return all
}

// CheckAll is Check for each of the mutations, and also runs the constraints that
// are in modules. The result is nil if all may be written, and otherwise has an
// element for each. If a class cannot be loaded the error is an [*Error], even with
// no mutations.
func (c *Constraints) CheckAll(ctx context.Context, mutations []cell.Mutation, env ConstraintEnv) ([][]Violation, error) {
	guests, err := c.guests(ctx)
	if err != nil {
		return nil, err
	}
	var all [][]Violation
	for _, constraint := range c.list {
		refuse := func(i int, v Violation) {
			if all == nil {
				all = make([][]Violation, len(mutations))
			}
			v.Class = constraint.class
			all[i] = append(all[i], v)
		}
		if constraint.check == nil {
			askGuest(ctx, guests[constraint.class].guest, mutations, env, refuse)
			continue
		}
		for i := range mutations {
			for _, v := range constraint.run(&mutations[i], env) {
				refuse(i, v)
			}
		}
	}
	return all, nil
}

// guests returns the context's classes, if they include all that are needed of it.
func (c *Constraints) guests(ctx context.Context) (map[string]class, error) {
	if c.registry == nil {
		return nil, nil
	}
	loader := c.registry.withModules(ctx, c.loader)
	c.registry.mu.RLock()
	defer c.registry.mu.RUnlock()
	for _, wanted := range c.list {
		if found := loader.context[wanted.class].guest; wanted.check == nil && (found == nil || found.Kind != abi.Constraint) {
			return nil, loader.missing("a constraint", wanted.property, "", wanted.class)
		}
	}
	return loader.context, nil
}

func (c namedConstraint) run(m *cell.Mutation, env ConstraintEnv) (violations []Violation) {
	if c.check == nil {
		return violation(-1, "the constraint is in a module, and only CheckAll runs those")
	}
	defer func() {
		if value := recover(); value != nil {
			violations = violation(-1, fmt.Sprintf("the constraint panicked: %v", value))
		}
	}()
	return c.check(m, env)
}

func violation(code int, description string) []Violation {
	return []Violation{{Code: code, Description: description}}
}

// The built-in constraints keep Accumulo's descriptions, which clients compare.

const maxKeyBytes = 1 << 20

func checkKeySize(m *cell.Mutation, _ ConstraintEnv) []Violation {
	for i := range m.Updates {
		if u := &m.Updates[i]; len(m.Row)+len(u.Family)+len(u.Qualifier)+len(u.Visibility) > maxKeyBytes {
			return violation(1, "Key was larger than 1MB")
		}
	}
	return nil
}

func checkNoDelete(m *cell.Mutation, _ ConstraintEnv) []Violation {
	for i := range m.Updates {
		if m.Updates[i].Delete {
			return violation(1, "Deletes are not allowed")
		}
	}
	return nil
}

func checkVisibility(m *cell.Mutation, env ConstraintEnv) []Violation {
	var accepted []byte
	for i := range m.Updates {
		label := m.Updates[i].Visibility
		if bytes.Equal(label, accepted) {
			continue
		}
		switch visible, err := visibility.Evaluate(label, env.Authorizations); {
		case err != nil:
			return violation(1, "Malformed column visibility")
		case !visible:
			return violation(2, "User does not have authorization on column visibility")
		}
		accepted = label
	}
	return nil
}

func checkNumericValue(m *cell.Mutation, _ ConstraintEnv) []Violation {
	for i := range m.Updates {
		if !allDigits(m.Updates[i].Value) {
			return violation(1, "Value is not numeric")
		}
	}
	return nil
}

func allDigits(text []byte) bool {
	return !slices.ContainsFunc(text, func(c byte) bool { return c < '0' || c > '9' })
}
