package iterator

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

const (
	iteratorPrefix = "table.iterator."
	optionInfix    = ".opt."

	// maxLayers limits the iterators in one stack.
	maxLayers = 256
)

func (s Scope) check() error {
	if s != Scan && s != Minc && s != Majc {
		return fmt.Errorf("unknown iterator scope %q: use scan, minc or majc", string(s))
	}
	return nil
}

// prefix begins the keys of the scope's iterators.
func (s Scope) prefix() string { return iteratorPrefix + string(s) + "." }

// Validate checks the name, the priority and the form of the class name. It
// does not look for the class or read the options.
func (s Setting) Validate() error {
	switch {
	case s.Name == "":
		return errors.New("the iterator's name is empty")
	case strings.Contains(s.Name, "."):
		return fmt.Errorf("the iterator's name %q contains a dot", s.Name)
	case s.Priority < 1 || s.Priority > math.MaxInt32:
		return fmt.Errorf("the iterator's priority is %d: it must be from 1 to %d", s.Priority, math.MaxInt32)
	}
	return checkClassName(s.Class)
}

func checkClassName(class string) error {
	if class == "" {
		return errors.New("the class name is empty")
	}
	if strings.Contains(class, ",") || strings.TrimSpace(class) != class {
		return fmt.Errorf("the class name %q has a comma, or space around it", class)
	}
	return nil
}

// Properties returns the table properties that record s in a scope.
func (s Setting) Properties(scope Scope) map[string]string {
	key := scope.prefix() + s.Name
	properties := map[string]string{key: strconv.Itoa(s.Priority) + "," + s.Class}
	for option, value := range s.Options {
		properties[key+optionInfix+option] = value
	}
	return properties
}

// Settings returns a scope's iterators by priority, then by name. A malformed
// property is an [*Error].
func Settings(properties map[string]string, scope Scope) ([]Setting, error) {
	layers, err := planLayers(properties, scope, nil)
	if err != nil {
		return nil, err
	}
	settings := make([]Setting, len(layers))
	for i := range layers {
		settings[i] = layers[i].Setting
	}
	return settings, nil
}

// planLayers returns the table's iterators and the extra ones, bottom first.
func planLayers(properties map[string]string, scope Scope, extra []Setting) ([]layer, error) {
	if err := scope.check(); err != nil {
		return nil, &Error{Err: err, loggable: true}
	}
	layers, options, err := parseScope(properties, scope)
	if err != nil {
		return nil, err
	}
	if n := len(layers) + len(extra); n > maxLayers {
		return nil, &Error{Err: fmt.Errorf("%d iterators in one stack: the limit is %d", n, maxLayers), loggable: true}
	}
	slices.SortFunc(layers, func(a, b layer) int { return cmp.Compare(a.Name, b.Name) })
	for i, s := range extra {
		if err := checkExtra(s, extra[:i]); err != nil {
			return nil, &Error{Name: s.Name, Class: s.Class, Err: err, loggable: true}
		}
		layers = append(layers, layer{Setting: s})
		for option, value := range s.Options {
			options.set(s.Name, option, value)
		}
	}
	for i := range layers {
		layers[i].Options = options[layers[i].Name]
	}
	// Being stable, this keeps the table's first among equal priorities.
	slices.SortStableFunc(layers, func(a, b layer) int { return cmp.Compare(a.Priority, b.Priority) })
	return layers, nil
}

func checkExtra(s Setting, earlier []Setting) error {
	for _, other := range earlier {
		if other.Name == s.Name {
			return errors.New("the name is given twice")
		}
		if other.Priority == s.Priority {
			return fmt.Errorf("priority %d is also given to %s", s.Priority, other.Name)
		}
	}
	return s.Validate()
}

// optionsByName holds each iterator's options under the iterator's name.
type optionsByName map[string]map[string]string

func (o optionsByName) set(name, option, value string) {
	if o[name] == nil {
		o[name] = map[string]string{}
	}
	o[name][option] = value
}

func parseScope(properties map[string]string, scope Scope) ([]layer, optionsByName, error) {
	var (
		layers  []layer
		options = optionsByName{}
		failure *Error
		prefix  = scope.prefix()
	)
	for key, value := range properties {
		rest, ok := strings.CutPrefix(key, prefix)
		if !ok {
			continue
		}
		if name, option, ok := strings.Cut(rest, optionInfix); ok && !strings.Contains(name, ".") {
			options.set(name, option, value)
			continue
		}
		s, err := parseSetting(rest, value)
		if err == nil {
			layers = append(layers, layer{Setting: s, property: key})
		} else if failure == nil || key < failure.Property { // the same one on every retry
			failure = &Error{Property: key, Err: err, loggable: true}
		}
	}
	if failure != nil {
		return nil, nil, failure
	}
	return layers, options, nil
}

func parseSetting(name, value string) (Setting, error) {
	if strings.Contains(name, ".") {
		return Setting{}, errors.New("the key must end in <name> or <name>.opt.<option>, and a name has no dot")
	}
	number, class, ok := strings.Cut(value, ",")
	priority, err := strconv.Atoi(strings.TrimSpace(number))
	if !ok || err != nil {
		return Setting{}, fmt.Errorf("the value %q is not <priority>,<class>", value)
	}
	s := Setting{Priority: priority, Name: name, Class: strings.TrimSpace(class)}
	return s, s.Validate()
}
