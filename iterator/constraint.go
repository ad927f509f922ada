package iterator

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tabletd/cell"
	"tabletd/internal/visibility"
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
type Constraints struct{ list []namedConstraint }

type namedConstraint struct {
	class string
	check Constraint
}

// Constraints loads the classes in a table's table.constraint.<n> properties. The
// table's context is needed only for the classes that are in it. If a class
// cannot be loaded the error is an [*Error].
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
		c, _ := loader.find(name)
		if c.constraint == nil {
			return nil, loader.missing("a constraint", key, "", name)
		}
		loaded.list = append(loaded.list, namedConstraint{name, c.constraint})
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

func (c namedConstraint) run(m *cell.Mutation, env ConstraintEnv) (violations []Violation) {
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
