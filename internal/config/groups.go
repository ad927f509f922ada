package config

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"tabletd/cell"
)

// Group is a locality group: column families that are stored together.
type Group struct {
	Name     string
	Families [][]byte
}

// Groups returns the enabled locality groups, sorted by name, each with its
// families sorted. It fails if one is undefined, malformed or overlaps another.
func Groups(properties map[string]string) ([]Group, error) {
	names := strings.FieldsFunc(properties[keyGroups], func(r rune) bool { return r == ',' })
	slices.Sort(names)
	var groups []Group
	for _, name := range slices.Compact(names) {
		key := prefixGroup + name
		list, ok := properties[key]
		if !ok {
			return nil, fmt.Errorf("locality group %s is in %s, but %s is not set", quote(name), keyGroups, quote(key))
		}
		families, err := decodeFamilies(list)
		if err != nil {
			return nil, fmt.Errorf("property %s: %w", quote(key), err)
		}
		groups = append(groups, Group{name, families})
	}
	if err := checkGroups(groups); err != nil {
		return nil, err
	}
	return groups, nil
}

// GroupProperties returns the change that replaces the locality groups in
// current with groups. unset is sorted, and shares no key with set.
func GroupProperties(current map[string]string, groups []Group) (set map[string]string, unset []string, err error) {
	if err := checkGroups(groups); err != nil {
		return nil, nil, err
	}
	set = make(map[string]string, len(groups)+1)
	names := make([]string, len(groups))
	for i, g := range groups {
		names[i] = g.Name
		set[prefixGroup+g.Name] = encodeFamilies(g.Families)
	}
	slices.Sort(names)
	// Set even when empty, to override groups that the table inherits.
	set[keyGroups] = strings.Join(names, ",")
	for key, text := range set {
		if err := checkText(key, text); err != nil {
			return nil, nil, err
		}
	}
	for key := range current {
		if _, kept := set[key]; !kept && strings.HasPrefix(key, prefixGroup) {
			unset = append(unset, key)
		}
	}
	slices.Sort(unset)
	return set, unset, nil
}

// checkGroups names no family in its errors: families are users' data.
func checkGroups(groups []Group) error {
	named := make(map[string]bool)
	owners := make(map[string]string)
	for _, g := range groups {
		switch {
		case g.Name == "" || strings.Contains(g.Name, ","):
			return fmt.Errorf("locality group name %s must not be empty or hold a comma", quote(g.Name))
		case named[g.Name]:
			return fmt.Errorf("locality group %s is given twice", quote(g.Name))
		case len(g.Families) == 0:
			return fmt.Errorf("locality group %s is empty: give it at least one family", quote(g.Name))
		}
		named[g.Name] = true
		for _, family := range g.Families {
			if owner, ok := owners[string(family)]; ok && owner != g.Name {
				return fmt.Errorf("locality groups %s and %s overlap: a family may be in only one", quote(owner), quote(g.Name))
			}
			owners[string(family)] = g.Name
		}
	}
	return nil
}

// decodeFamilies follows Accumulo in ignoring commas at the end, while an empty
// list, or an empty item elsewhere, is the empty family.
func decodeFamilies(list string) ([][]byte, error) {
	trimmed := strings.TrimRight(list, ",")
	if trimmed == "" && list != "" {
		return nil, nil
	}
	var families [][]byte
	for item := range strings.SplitSeq(trimmed, ",") {
		family, err := cell.Unescape(item)
		if err != nil {
			return nil, fmt.Errorf("family %d: %w", len(families)+1, err)
		}
		families = append(families, family)
	}
	slices.SortFunc(families, bytes.Compare)
	return slices.CompactFunc(families, bytes.Equal), nil
}

func encodeFamilies(families [][]byte) string {
	items := make([]string, len(families))
	for i, family := range families {
		var item []byte
		for _, c := range family {
			switch {
			case c == '\\':
				item = append(item, `\\`...)
			case c == ',' || c < ' ' || c > '~':
				item = fmt.Appendf(item, `\x%02X`, c)
			default:
				item = append(item, c)
			}
		}
		items[i] = string(item)
	}
	// Sorting puts the empty family first; at the end it would be dropped.
	slices.Sort(items)
	return strings.Join(slices.Compact(items), ",")
}
