package iterator

import (
	"errors"
	"net/url"
	"strings"

	"tabletd/cell"
)

// columnMap holds a value for whole families and for single columns.
type columnMap[V any] struct {
	families map[string]V
	columns  map[string]map[string]V
}

// add takes a column written as "family" or "family:qualifier", with %xx escapes.
func (m *columnMap[V]) add(column string, value V) error {
	const allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-:%"
	if strings.Trim(column, allowed) != "" {
		return errors.New("in a column, write each byte outside A-Z a-z 0-9 _ - as %xx (a dot is %2e)")
	}
	trimmed := strings.TrimRight(column, ":")
	if strings.Count(trimmed, ":") > 1 || trimmed == "" && column != "" {
		return errors.New("a column is family or family:qualifier")
	}
	family, qualifier, hasQualifier := strings.Cut(trimmed, ":")
	family, familyErr := url.PathUnescape(family)
	qualifier, qualifierErr := url.PathUnescape(qualifier)
	if familyErr != nil || qualifierErr != nil {
		return errors.New("in a column, % must be followed by two hexadecimal digits")
	}
	if m.families == nil {
		m.families, m.columns = map[string]V{}, map[string]map[string]V{}
	}
	if !hasQualifier {
		m.families[family] = value
		return nil
	}
	if m.columns[family] == nil {
		m.columns[family] = map[string]V{}
	}
	m.columns[family][qualifier] = value
	return nil
}

// find returns the value for k's column, or else for its family.
func (m *columnMap[V]) find(k *cell.Key) (V, bool) {
	value, ok := m.columns[string(k.Family)][string(k.Qualifier)]
	if !ok {
		value, ok = m.families[string(k.Family)]
	}
	return value, ok
}
