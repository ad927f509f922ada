package manager

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"tabletd/internal/config"
	"tabletd/internal/security"
	"tabletd/internal/wasm/abi"
	"tabletd/iterator"
	"tabletd/minc"
)

const randomChooser = "org.apache.accumulo.core.spi.fs.RandomVolumeChooser"

// Repair is a change of properties that removes the cause of a failure.
type Repair struct {
	Scope  Scope
	Change PropertyChange
}

// Names returns the table or the namespace that s is. The system is neither.
func (s Scope) Names() (table, namespace *string) {
	switch s.level {
	case tableLevel:
		return &s.name, nil
	case namespaceLevel:
		return nil, &s.name
	}
	return nil, nil
}

// repair returns nil if no change is known to help, as when the setting at fault
// is the site's, or the fault is in a module's file. blamed is nil unless an iterator is at fault.
func (m *Manager) repair(p place, f *Failure, blamed *iterator.Error) *Repair {
	if p.require(security.ToReadTableProperties) != nil {
		return nil
	}
	setOnTable := func(key, value string) *Repair {
		return &Repair{TableScope(p.tableName()), PropertyChange{Set: map[string]string{key: value}}}
	}
	switch {
	case f.Reason == minc.ReasonChooser:
		site := m.host.SiteProperties()
		if delegates(site["general.volume.chooser"]) {
			return setOnTable("table.custom.volume.chooser", randomChooser)
		}
		if volumes := site["instance.volumes"]; volumes != "" {
			return setOnTable("table.custom.volume.preferred", volumes)
		}
		return nil
	case f.Property == "" || f.Reason == minc.ReasonContext && listsModules(m.effective(p)):
		return nil
	case blamed != nil && blamed.Key != nil && strings.HasSuffix(blamed.Class, "Combiner") && !blamed.Panicked && !isGuests(f.Err):
		// Without the combiner a flush would drop all but the newest of the values
		// that it adds up. This loses only those that it cannot read.
		return setOnTable(f.Property+".opt.lossy", "true")
	}
	for _, layer := range []struct {
		scope Scope
		own   map[string]string
	}{
		{TableScope(p.tableName()), p.table.Properties},
		{NamespaceScope(p.namespace.Name), p.namespace.Properties},
		{SystemScope(), p.meta.System.Properties},
	} {
		if _, set := layer.own[f.Property]; set {
			return &Repair{layer.scope, PropertyChange{Unset: keysAtFault(layer.own, f.Property, blamed)}}
		}
	}
	return nil
}

func listsModules(properties map[string]string) bool {
	_, err := config.ParseClasspath(properties[config.ClasspathKey(config.ContextName(properties))])
	return err == nil
}

func delegates(chooser string) bool {
	return strings.Contains(chooser, "DelegatingChooser") || strings.Contains(chooser, "PerTableVolumeChooser")
}

// keysAtFault returns the property and, if it defines an iterator, that one's options.
func keysAtFault(own map[string]string, property string, blamed *iterator.Error) []string {
	keys := map[string]bool{property: true}
	rest, isIterator := strings.CutPrefix(property, "table.iterator.")
	if _, name, _ := strings.Cut(rest, "."); isIterator && blamed != nil {
		for _, scope := range iteratorScopes {
			// One that fails before it has read a key fails wherever it is attached,
			// and the dry run refuses a repair that leaves any of those.
			root := "table.iterator." + string(scope) + "." + name
			if root == property || blamed.Key == nil && own[root] == own[property] {
				for _, key := range iteratorKeys(own, name, scope) {
					keys[key] = true
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(keys))
}

// isGuests reports a failure of a class in a module, which has no option lossy.
func isGuests(err error) bool {
	_, ok := errors.AsType[*abi.Failure](err)
	return ok
}
