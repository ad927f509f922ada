package config

import (
	"fmt"
	"regexp"
	"strings"
)

// scope is the most specific layer at which a property is heeded.
type scope uint8

const (
	siteScope scope = iota
	systemScope
	tableScope
)

// definition describes one key or, if key ends in a dot, all keys under it.
type definition struct {
	key, older string
	typ        *valueType
	initial    string
	scope      scope
	// restart marks a system property that is read only at start, as every
	// site-only one is.
	restart bool
	// limits bounds a number. Outside it a table's value is clamped, because
	// Accumulo accepts it, and a server's is refused.
	limits span
	// required refuses an empty value.
	required bool
	// secret marks a credential of the server's, which the catalog never holds.
	secret bool
	// foreign marks a key known only so that Accumulo's site files load. It
	// has no default.
	foreign bool
	// effect is for the manual. Empty means none, and why may then give a reason.
	effect, why string
}

// span is an inclusive range. The zero span sets no limit.
type span struct{ least, most int64 }

var byKey, prefixes, renamed = index(definitions)

func index(all []*definition) (byKey map[string]*definition, prefixes, renamed []*definition) {
	byKey = make(map[string]*definition)
	for _, d := range all {
		if d.isPrefix() {
			prefixes = append(prefixes, d)
			continue
		}
		byKey[d.key] = d
		if d.older != "" {
			byKey[d.older] = d
			renamed = append(renamed, d)
		}
	}
	return byKey, prefixes, renamed
}

// lookup returns the definition that covers key, or nil.
func lookup(key string) *definition {
	if d := byKey[key]; d != nil {
		return d
	}
	for _, d := range prefixes {
		if strings.HasPrefix(key, d.key) {
			return d
		}
	}
	return nil
}

func (d *definition) isPrefix() bool { return strings.HasSuffix(d.key, ".") }

// find returns d's value in properties, and the name it is set under. If both
// names are there, the current one wins unless it holds only the default.
func (d *definition) find(properties map[string]string) (key, text string) {
	text, ok := properties[d.key]
	if !ok {
		text = d.initial
	}
	if old, ok := properties[d.older]; ok && d.older != "" && text == d.initial {
		return d.older, old
	}
	return d.key, text
}

// storable refuses what Accumulo would not store under key.
func (d *definition) storable(key, text string) error {
	if _, err := d.typ.parse(text); err != nil && (d.typ.tolerates == nil || !d.typ.tolerates(text)) {
		return &ValueError{key, text, err.Error()}
	}
	return nil
}

// usable parses text, refusing what tabletd cannot honour.
func (d *definition) usable(key, text string) (value, error) {
	v, err := d.typ.parse(text)
	if err != nil {
		return value{}, &ValueError{key, text, err.Error()}
	}
	if d.required && text == "" {
		return value{}, &ValueError{key, text, "want a value, such as " + d.initial}
	}
	if d.limits != (span{}) {
		clamped := min(max(v.number, d.limits.least), d.limits.most)
		if clamped != v.number && d.scope != tableScope {
			return value{}, &ValueError{key, text, "want " + d.describeLimits()}
		}
		v.number = clamped
	}
	return v, nil
}

func (d *definition) describeLimits() string {
	return d.typ.format(d.limits.least) + " to " + d.typ.format(d.limits.most)
}

// reader reads typed values from a merged map. In place of one it cannot use it
// gives the default, and keeps the error.
type reader struct {
	properties map[string]string
	errs       []error
}

func (r *reader) get(key string) value {
	d := byKey[key]
	v, err := d.usable(d.find(r.properties))
	if err != nil {
		r.errs = append(r.errs, err)
		v, _ = d.usable(key, d.initial) // the tests parse every default
	}
	return v
}

// refuse records a problem that involves more than key's own syntax.
func (r *reader) refuse(key, problem string) {
	r.errs = append(r.errs, &ValueError{key, r.properties[key], problem})
}

// ValueError says that a property's value is malformed or cannot be honoured.
type ValueError struct {
	Key, Value string
	// Problem says what would be right.
	Problem string
}

// A URL with a user part, which may hold a password.
var urlWithUser = regexp.MustCompile(`(://|^[^/]*:)[^,]*@`)

// Error shortens a long value and leaves out a sensitive one.
func (e *ValueError) Error() string {
	shown := "(hidden)"
	if !isSensitive(e.Key) && !urlWithUser.MatchString(e.Value) {
		shown = quote(e.Value)
	}
	return fmt.Sprintf("property %s has the invalid value %s: %s", quote(e.Key), shown, e.Problem)
}

// quote makes a user's text safe and short enough for one line of a log.
func quote(text string) string {
	const most = 120
	if len(text) > most {
		return fmt.Sprintf("%q...", text[:most])
	}
	return fmt.Sprintf("%q", text)
}
