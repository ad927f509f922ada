// Package config defines tabletd's properties, which keep Accumulo's names,
// and turns maps of them into typed settings.
//
// Invariants:
//   - The table in definitions.go is the only source of types, defaults and
//     limits, and docs/properties.md is checked against it.
//   - A system property that [ValidateSystem] accepts never stops a server
//     from starting.
//   - No error or warning holds the value of a key that [Public] hides.
//   - No function changes a map it is given.
//
// The package holds no locks.
package config

import (
	"maps"
	"regexp"
	"strings"
)

// Defaults returns the built-in layer, as a new map.
func Defaults() map[string]string {
	defaults := make(map[string]string, len(definitions))
	for _, d := range definitions {
		if !d.isPrefix() && !d.foreign {
			defaults[d.key] = d.initial
		}
	}
	return defaults
}

// Merge lays maps over one another, later ones winning, into a new map. A key
// and its older name are one setting: a layer that has either overrides both.
func Merge(layers ...map[string]string) map[string]string {
	merged := make(map[string]string)
	for _, layer := range layers {
		for _, d := range renamed {
			_, hasCurrent := layer[d.key]
			_, hasOlder := layer[d.older]
			if hasCurrent || hasOlder {
				delete(merged, d.key)
				delete(merged, d.older)
			}
		}
		maps.Copy(merged, layer)
	}
	return merged
}

// Public returns a copy of properties without the keys that may hold a secret.
func Public(properties map[string]string) map[string]string {
	public := make(map[string]string, len(properties))
	for key, value := range properties {
		if !isSensitive(key) {
			public[key] = value
		}
	}
	return public
}

// "token" and "sensitive" count only as whole parts of a key, so that options
// such as tokenizer and caseSensitive stay visible.
var sensitiveWords = regexp.MustCompile(
	`(?i)password|passwd|passphrase|secret|credential|(api|access|private)[._-]?key|(^|[._-])token($|[._-])|(^|\.)sensitive\.`)

func isSensitive(key string) bool {
	// A group, context or iterator that is merely named "secret" holds none,
	// and hiding it would misreport the table.
	if strings.HasPrefix(key, prefixGroup) || strings.HasPrefix(key, prefixContext) {
		return false
	}
	if strings.HasPrefix(key, prefixIterator) {
		_, key, _ = strings.Cut(key, ".opt.")
	}
	return sensitiveWords.MatchString(key)
}

// ContextName returns the class loader context that properties name, or "".
func ContextName(properties map[string]string) string {
	_, name := byKey[keyContext].find(properties)
	return name
}

// IsContextKey reports whether key names a table's class loader context.
func IsContextKey(key string) bool {
	return byKey[key] == byKey[keyContext]
}
