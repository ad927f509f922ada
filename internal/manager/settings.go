package manager

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tabletd/internal/config"
	"tabletd/internal/security"
	"tabletd/iterator"
)

// Iterators, constraints and locality groups are stored only as properties.

const constraintPrefix = "table.constraint."

var iteratorScopes = []iterator.Scope{iterator.Minc, iterator.Majc, iterator.Scan}

func constraintKey(number int32) string { return constraintPrefix + strconv.Itoa(int(number)) }

func checkIterator(properties map[string]string, setting iterator.Setting, when []iterator.Scope) error {
	if err := setting.Validate(); err != nil {
		return invalid(err)
	}
	for _, w := range when {
		switch keys := iteratorKeys(properties, setting.Name, w); {
		case len(keys) == 0:
		case keys[0] == iteratorPrefix(w)+setting.Name:
			return Invalidf("iterator name conflict for %s: %s=%s", setting.Name, keys[0], properties[keys[0]])
		default:
			return Invalidf("iterator options conflict for %s: %s is already set", setting.Name, keys[0])
		}
		for _, key := range slices.Sorted(maps.Keys(properties)) {
			// Each is read alone, so that a malformed one hides no other.
			other, _ := iterator.Settings(map[string]string{key: properties[key]}, w)
			if len(other) > 0 && other[0].Priority == setting.Priority {
				return Invalidf("iterator priority conflict: %s=%s", key, properties[key])
			}
		}
	}
	return nil
}

func iteratorPrefix(when iterator.Scope) string { return "table.iterator." + string(when) + "." }

// iteratorKeys returns, sorted, the keys that belong to an iterator in a scope.
func iteratorKeys(properties map[string]string, name string, when iterator.Scope) (keys []string) {
	root := iteratorPrefix(when) + name
	for key := range properties {
		if key == root || strings.HasPrefix(key, root+".opt.") {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// AttachIterator adds an iterator. It checks neither the class nor the options.
func (m *Manager) AttachIterator(ctx context.Context, who security.Principal, scope Scope, setting iterator.Setting, when []iterator.Scope) error {
	return m.editProperties(ctx, who, scope, func(p place) (PropertyChange, error) {
		set := map[string]string{}
		for _, w := range when {
			maps.Copy(set, setting.Properties(w))
		}
		return PropertyChange{Set: set}, checkIterator(m.effective(p), setting, when)
	})
}

// CheckIterator returns the error that attaching the iterator would.
func (m *Manager) CheckIterator(who security.Principal, scope Scope, setting iterator.Setting, when []iterator.Scope) error {
	properties, err := m.readProperties(who, scope)
	if err != nil {
		return err
	}
	return checkIterator(properties, setting, when)
}

// RemoveIterator removes an iterator, unless it is inherited.
func (m *Manager) RemoveIterator(ctx context.Context, who security.Principal, scope Scope, name string, when []iterator.Scope) error {
	return m.editProperties(ctx, who, scope, func(p place) (change PropertyChange, _ error) {
		for _, w := range when {
			change.Unset = append(change.Unset, iteratorKeys(p.own(), name, w)...)
		}
		return change, nil
	})
}

// Iterator returns one iterator's setting, even if another's is malformed. It
// leaves out inherited secrets. The scope's own stay, since a client changes an
// iterator by reading it and attaching it again.
func (m *Manager) Iterator(who security.Principal, scope Scope, name string, when iterator.Scope) (iterator.Setting, error) {
	p, err := scope.find(m.catalog.Meta(), who, toReadProperties)
	if err != nil {
		return iterator.Setting{}, err
	}
	properties := config.Public(m.effective(p))
	maps.Copy(properties, p.own())
	its := map[string]string{}
	for _, key := range iteratorKeys(properties, name, when) {
		its[key] = properties[key]
	}
	settings, err := iterator.Settings(its, when)
	if err != nil {
		return iterator.Setting{}, invalid(err)
	}
	if len(settings) == 0 {
		return iterator.Setting{}, Invalidf("no iterator is named %.100q in scope %s", name, when)
	}
	return settings[0], nil
}

// Iterators returns when each iterator runs. It lists malformed ones too, so
// that they can be found and removed.
func (m *Manager) Iterators(who security.Principal, scope Scope) (map[string][]iterator.Scope, error) {
	properties, err := m.readProperties(who, scope)
	if err != nil {
		return nil, err
	}
	found := map[string][]iterator.Scope{}
	for _, when := range iteratorScopes {
		prefix := iteratorPrefix(when)
		for key := range properties {
			if name, ok := strings.CutPrefix(key, prefix); ok && !strings.Contains(name, ".") {
				found[name] = append(found[name], when)
			}
		}
	}
	return found, nil
}

// constraintNumbers returns the lowest number of each class.
func constraintNumbers(properties map[string]string) map[string]int32 {
	numbers := map[string]int32{}
	for key, class := range properties {
		text, ok := strings.CutPrefix(key, constraintPrefix)
		if !ok {
			continue
		}
		number, err := strconv.ParseInt(text, 10, 32)
		if known, repeated := numbers[class]; err == nil && (!repeated || int32(number) < known) {
			numbers[class] = int32(number)
		}
	}
	return numbers
}

// Constraints returns the number of each constraint by its class.
func (m *Manager) Constraints(who security.Principal, scope Scope) (map[string]int32, error) {
	properties, err := m.readProperties(who, scope)
	return constraintNumbers(properties), err
}

// AddConstraint adds a constraint under the lowest free number, and returns that.
func (m *Manager) AddConstraint(ctx context.Context, who security.Principal, scope Scope, class string) (int32, error) {
	number := int32(1)
	err := m.editProperties(ctx, who, scope, func(p place) (PropertyChange, error) {
		if class == "" {
			return PropertyChange{}, Invalidf("the constraint's class name is empty")
		}
		properties := m.effective(p)
		if taken, ok := constraintNumbers(properties)[class]; ok {
			return PropertyChange{}, Invalidf("Constraint %s already exists for %s with number %d", class, scope.name, taken)
		}
		for ; ; number++ {
			if _, taken := properties[constraintKey(number)]; !taken {
				return PropertyChange{Set: map[string]string{constraintKey(number): class}}, nil
			}
		}
	})
	return number, err
}

// RemoveConstraint removes a constraint, unless it is inherited.
func (m *Manager) RemoveConstraint(ctx context.Context, who security.Principal, scope Scope, number int32) error {
	return m.SetProperties(ctx, who, scope, PropertyChange{Unset: []string{constraintKey(number)}})
}

// Groups returns a table's locality groups.
func (m *Manager) Groups(who security.Principal, table string) ([]config.Group, error) {
	properties, err := m.readProperties(who, TableScope(table))
	if err != nil {
		return nil, err
	}
	groups, err := config.Groups(properties)
	return groups, invalid(err)
}

// SetGroups replaces a table's locality groups.
func (m *Manager) SetGroups(ctx context.Context, who security.Principal, table string, groups []config.Group) error {
	return m.editProperties(ctx, who, TableScope(table), func(p place) (PropertyChange, error) {
		set, unset, err := config.GroupProperties(p.own(), groups)
		return PropertyChange{Set: set, Unset: unset}, invalid(err)
	})
}

// CanLoad reports whether a class can be used as a Java type in a scope.
func (m *Manager) CanLoad(ctx context.Context, who security.Principal, scope Scope, class, asType string) (bool, error) {
	p, err := scope.find(m.catalog.Meta(), who, needs{})
	if err != nil {
		return false, err
	}
	if p.namespace == nil {
		return m.registry.Has("", class, asType), nil
	}
	return m.host.CanLoad(ctx, m.effective(p), class, asType), nil
}
