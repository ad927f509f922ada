package config

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

const (
	maxKeyBytes   = 4 << 10
	maxValueBytes = 1 << 20
)

// ValidateTable checks a property for a table or a namespace. Beyond the limits
// on length it refuses only what Accumulo refuses, because clients set related
// keys one at a time. Whether a context exists is for the caller to check.
func ValidateTable(key, value string) error {
	if err := checkText(key, value); err != nil {
		return err
	}
	if d := lookup(key); d != nil && d.secret {
		return fmt.Errorf("%s is not a table property: set it in the site file, and restart", quote(key))
	} else if d != nil {
		return d.storable(key, value)
	}
	if hasAnyPrefix(key, tablePrefixes) {
		return nil
	}
	return fmt.Errorf(`%s is not a table property, which starts with "table."; the nearest is %s`,
		quote(key), nearest(key, tableScope))
}

// ValidateSystem checks a property for the whole instance. Unlike Accumulo, it
// refuses a value with which a server could not work.
func ValidateSystem(key, value string) error {
	if err := checkText(key, value); err != nil {
		return err
	}
	switch d := lookup(key); {
	case d == nil && hasAnyPrefix(key, systemPrefixes):
		return nil
	case d == nil:
		return fmt.Errorf("%s is not a system property; the nearest is %s", quote(key), nearest(key, systemScope))
	case d.scope == siteScope:
		return fmt.Errorf("%s is not a system property: set it in the site file or with --set, and restart", quote(key))
	case d.scope == tableScope:
		return d.storable(key, value)
	default:
		_, err := d.usable(key, value)
		return err
	}
}

var trailingComment = regexp.MustCompile(`(^|\s)#`)

// CheckSite checks the whole site layer. The error lists every known key whose
// value is bad or unusable; the warnings name what will be ignored.
func CheckSite(properties map[string]string) (warnings []string, err error) {
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		text := properties[key]
		if err := checkText(key, text); err != nil {
			errs = append(errs, err)
			continue
		}
		d := lookup(key)
		if d == nil {
			warnings = append(warnings, fmt.Sprintf("unknown property %s has no effect; the nearest known one is %s",
				quote(key), nearest(key, siteScope)))
			continue
		}
		if _, err := d.usable(key, text); err != nil {
			errs = append(errs, err)
		} else if d.effect != "" && d.scope == siteScope && hasAnyPrefix(text, []string{`"`, "'"}) {
			// The quotes would become part of a path, and data would go there.
			errs = append(errs, &ValueError{key, text, "want the value without quotes"})
		} else if d.effect != "" && d.scope == siteScope && trailingComment.MatchString(text) {
			errs = append(errs, &ValueError{key, text, "want a comment on a line of its own, or it becomes part of the value"})
		} else if d.effect != "" && strings.Contains(text, "${") {
			warnings = append(warnings, fmt.Sprintf("property %s holds ${...}, which is not expanded", quote(key)))
		}
	}
	if len(errs) > 0 {
		return warnings, errors.Join(errs...)
	}
	// Each value is good alone; what is left is how they fit together.
	if _, err := ParseServer(properties); err != nil {
		return warnings, err
	}
	if sasl, _ := parseBoolean(properties[keySASL]); sasl.truth {
		warnings = append(warnings, keySASL+" is true, but Kerberos is not supported: clients use TLS and a password")
	}
	return warnings, nil
}

// Unknown reports whether key means nothing to tabletd and, if so, the known
// key that is most like it.
func Unknown(key string) (nearestKnown string, unknown bool) {
	if lookup(key) != nil {
		return "", false
	}
	return nearest(key, siteScope), true
}

func checkText(key, value string) error {
	switch {
	case len(key) > maxKeyBytes:
		return fmt.Errorf("property name %s has %d bytes; the limit is %d", quote(key), len(key), maxKeyBytes)
	case !utf8.ValidString(key):
		return fmt.Errorf("property name %s is not UTF-8", quote(key))
	case len(value) > maxValueBytes:
		return &ValueError{key, value, fmt.Sprintf("it has %d bytes; the limit is %d", len(value), maxValueBytes)}
	case !utf8.ValidString(value):
		return &ValueError{key, value, "want UTF-8 text"}
	}
	return nil
}

func hasAnyPrefix(key string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// nearest returns the known key, among those heeded at a scope, that is the
// fewest edits from key.
func nearest(key string, at scope) string {
	const compared = 128 // bounds the work that a long key can cause
	key = key[:min(len(key), compared)]
	best, bestDistance := "", math.MaxInt
	for _, d := range definitions {
		if d.scope < at {
			continue
		}
		name, distance := d.key, 0
		if d.isPrefix() {
			// Only as many parts as the prefix has can be misspelt. A short
			// prefix is few edits from anything, so it must be a near miss.
			parts := strings.SplitAfter(key, ".")
			head := strings.Join(parts[:min(len(parts), strings.Count(d.key, "."))], "")
			name, distance = d.key+"*", editDistance(head, d.key)
			if distance > len(d.key)/4 {
				continue
			}
		} else {
			distance = editDistance(key, d.key)
		}
		if distance < bestDistance {
			best, bestDistance = name, distance
		}
	}
	return best
}

func editDistance(a, b string) int {
	return levenshtein.ComputeDistance(strings.ToLower(a), strings.ToLower(b))
}
