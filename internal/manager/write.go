package manager

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/internal/visibility"
	"tabletd/iterator"
	"tabletd/memtable"
)

// maxViolationKinds bounds the distinct violations that one error lists.
const maxViolationKinds = 16

// Violations is the error for mutations that constraints refused.
type Violations struct {
	Mutations int
	// Kinds are distinct in class and code.
	Kinds []iterator.Violation
}

func (v *Violations) add(found []iterator.Violation) {
	v.Mutations++
	for _, f := range found {
		known := slices.ContainsFunc(v.Kinds, func(k iterator.Violation) bool { return k.Class == f.Class && k.Code == f.Code })
		if !known && len(v.Kinds) < maxViolationKinds {
			v.Kinds = append(v.Kinds, f)
		}
	}
}

func (v *Violations) Error() string {
	kinds := make([]string, len(v.Kinds))
	for i, k := range v.Kinds {
		kinds[i] = fmt.Sprintf("%s, code %d: %.1024s", k.Class, k.Code, k.Description)
	}
	return fmt.Sprintf("# constraint violations : %d (%s)", v.Mutations, strings.Join(kinds, "; "))
}

// Writer is a caller's way to write to a table. It holds no data, and is safe
// for concurrent use.
type Writer struct {
	manager    *Manager
	table      tableUse
	durability cell.Durability
}

// OpenWriter checks that the table exists and is online. As in Accumulo, a
// missing permission shows only at the first write.
func (m *Manager) OpenWriter(who security.Principal, name string, durability cell.Durability) (*Writer, error) {
	p, err := atOnlineTable(m.catalog.Meta(), who, name, security.Anyone)
	if err != nil {
		return nil, err
	}
	return &Writer{m, p.use(), durability}, nil
}

// Table returns the name by which the table was opened.
func (w *Writer) Table() string { return w.table.name }

// Admit returns the mutations that may be written, reusing the slice, and why
// the others may not. Malformed ones are reported before [*Violations].
func (w *Writer) Admit(ctx context.Context, mutations []cell.Mutation) (admitted []cell.Mutation, err error) {
	if len(mutations) == 0 {
		return nil, nil
	}
	p, err := w.table.at(w.manager.catalog.Meta(), security.ToWrite)
	if err != nil {
		return nil, err
	}
	j, err := w.manager.newJudge(p)
	if err != nil {
		return nil, err
	}
	var malformed error
	mutations = keep(mutations, func(i int) bool {
		err := j.checkForm(&mutations[i])
		if err != nil && malformed == nil {
			malformed = invalid(err)
		}
		return err == nil
	})
	found := j.violations(ctx, mutations)
	if found == nil {
		return mutations, malformed
	}
	violations := new(Violations)
	mutations = keep(mutations, func(i int) bool {
		if len(found[i]) > 0 {
			violations.add(found[i])
		}
		return len(found[i]) == 0
	})
	return mutations, errors.Join(malformed, violations)
}

// keep moves the wanted mutations to the front, and returns them.
func keep(mutations []cell.Mutation, wanted func(i int) bool) []cell.Mutation {
	kept := 0
	for i := range mutations {
		if wanted(i) {
			if kept != i {
				mutations[kept] = mutations[i]
			}
			kept++
		}
	}
	return mutations[:kept]
}

// Write writes admitted mutations, if the caller still may. It keeps none of
// their memory.
func (w *Writer) Write(ctx context.Context, admitted []cell.Mutation) error {
	if len(admitted) == 0 {
		return nil
	}
	p, err := w.table.at(w.manager.catalog.Meta(), security.ToWrite)
	if err != nil {
		return err
	}
	return w.manager.explain(p, w.manager.host.Write(ctx, w.table.id, admitted, w.durability))
}

// judge checks the mutations of one call.
type judge struct {
	table    catalog.TableID
	settings *tserver.Settings
	env      iterator.ConstraintEnv
	// goodLabel spares parsing a label again for each cell.
	goodLabel []byte
}

func (m *Manager) newJudge(p place) (judge, error) {
	settings, err := m.host.Settings(p.table.ID)
	env := iterator.ConstraintEnv{User: p.user.Name, Authorizations: p.user.Authorizations}
	return judge{table: p.table.ID, settings: settings, env: env}, m.explain(p, err)
}

func (j *judge) checkForm(m *cell.Mutation) error {
	if len(m.Updates) == 0 {
		return errors.New("a mutation has no updates")
	}
	return j.checkUpdates(m)
}

func (j *judge) checkUpdates(m *cell.Mutation) error {
	for i := range m.Updates {
		u := &m.Updates[i]
		if len(u.Visibility) > 0 && !bytes.Equal(u.Visibility, j.goodLabel) {
			if err := visibility.Validate(u.Visibility); err != nil {
				return err
			}
			j.goodLabel = u.Visibility
		}
	}
	if size := memtable.EncodedSize(m); size > tserver.MaxMutationBytes {
		return fmt.Errorf("a mutation takes %d bytes with its row repeated in each cell, and the limit is %d", size, tserver.MaxMutationBytes)
	}
	return nil
}

// violations returns nil if there are none, and otherwise each mutation's.
func (j *judge) violations(ctx context.Context, mutations []cell.Mutation) [][]iterator.Violation {
	if len(mutations) == 0 {
		return nil
	}
	found, err := j.settings.Violations(ctx, j.table, mutations, j.env)
	if err != nil {
		unloaded := []iterator.Violation{{Class: "system", Code: -1, Description: "Failed to load constraints, not accepting mutations: " + err.Error()}}
		return slices.Repeat([][]iterator.Violation{unloaded}, len(mutations))
	}
	return found
}

// ConditionalWriter is like a [Writer], for conditional mutations.
type ConditionalWriter struct {
	writer         *Writer
	authorizations [][]byte
}

// OpenConditionalWriter is like [Manager.OpenWriter]. Nil authorizations are none.
func (m *Manager) OpenConditionalWriter(who security.Principal, name string, authorizations [][]byte, durability cell.Durability) (*ConditionalWriter, error) {
	w, err := m.OpenWriter(who, name, durability)
	if err != nil {
		return nil, err
	}
	if authorizations, err = security.CleanAuthorizations(authorizations); err != nil {
		return nil, invalid(err)
	}
	return &ConditionalWriter{w, authorizations}, nil
}

// Write returns the outcome of each mutation. If one is malformed, none is tried.
// One without updates only tests its conditions.
func (c *ConditionalWriter) Write(ctx context.Context, mutations []tserver.Conditional) ([]tserver.Outcome, error) {
	m := c.writer.manager
	p, err := c.writer.table.at(m.catalog.Meta(), security.ToWrite)
	if err != nil {
		return nil, err
	}
	if err := p.require(security.ToRead); err != nil {
		return nil, err
	}
	if err := security.CheckAuthorizations(p.user, c.authorizations); err != nil {
		return nil, err
	}
	j, err := m.newJudge(p)
	if err != nil || len(mutations) == 0 {
		return nil, err
	}
	changes := make([]cell.Mutation, len(mutations))
	for i := range mutations {
		conditional := &mutations[i]
		if err := errors.Join(j.checkUpdates(&conditional.Mutation), checkConditions(conditional.Conditions)); err != nil {
			return nil, invalid(err)
		}
		changes[i], conditional.User = conditional.Mutation, p.user.Name
	}
	found := j.violations(ctx, changes)
	for i := range mutations {
		mutations[i].Violates = found != nil && len(found[i]) > 0
	}
	outcomes, err := m.host.WriteIf(ctx, p.table.ID, mutations, c.authorizations, c.writer.durability)
	return outcomes, m.explain(p, err)
}

func checkConditions(conditions []tserver.Condition) error {
	if len(conditions) == 0 {
		return errors.New("a conditional mutation has no conditions")
	}
	for i := range conditions {
		if err := errors.Join(visibility.Validate(conditions[i].Visibility), checkScanIterators(conditions[i].Iterators)); err != nil {
			return err
		}
	}
	return nil
}
