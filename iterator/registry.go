package iterator

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"tabletd/internal/wasm/abi"
)

const (
	contextProperty    = "table.class.loader.context"
	oldContextProperty = "table.classpath.context"
)

// Context is a named set of classes, which a table selects with
// table.class.loader.context. The table still sees the registry's own classes.
type Context struct {
	Iterators   map[string]Factory
	Constraints map[string]Constraint
}

// class is what a class name stands for: an iterator or a constraint.
type class struct {
	factory    Factory
	constraint Constraint
	// guest is set for a class in a module.
	guest   *abi.Class
	builtin bool
	// supertypes are the Java types, beyond the basic interface, that the class
	// has in Accumulo.
	supertypes []string
}

// Registry maps class names to code. It is safe for concurrent use, and may be
// added to while a server runs. Make one with [NewRegistry].
type Registry struct {
	mu struct {
		sync.RWMutex
		classes  map[string]class
		contexts map[string]map[string]class // the inner maps never change
		changed  chan struct{}
	}
	faults faultCounts
}

// NewRegistry returns a registry that has the built-in classes.
func NewRegistry() *Registry {
	r := new(Registry)
	r.mu.classes = builtinClasses()
	r.mu.contexts = map[string]map[string]class{}
	r.mu.changed = make(chan struct{})
	return r
}

// Register adds an iterator class that every table can use, with or without a
// context. A name that is taken, by a context too, is an error.
func (r *Registry) Register(class string, f Factory) error {
	return r.register(class, iteratorClass(f))
}

// RegisterConstraint is like [Registry.Register], for a constraint.
func (r *Registry) RegisterConstraint(class string, c Constraint) error {
	return r.register(class, constraintClass(c))
}

func iteratorClass(f Factory) class      { return class{factory: f} }
func constraintClass(c Constraint) class { return class{constraint: c} }

func (r *Registry) register(name string, c class) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.checkNewLocked(name, c); err != nil {
		return err
	}
	for context, classes := range r.mu.contexts {
		if _, taken := classes[name]; taken {
			return fmt.Errorf("class %s is already registered in context %q", name, context)
		}
	}
	r.mu.classes[name] = c
	r.announceLocked()
	return nil
}

// RegisterContext adds a context, or replaces the one of that name. Stacks that
// are already built keep their code. Contexts may use the same class names as
// each other, but not those of the registry's own classes: a scan, which finds
// those without the context, would run other code than a compaction.
func (r *Registry) RegisterContext(name string, c Context) error {
	if name == "" {
		return errors.New("the context's name is empty")
	}
	classes := map[string]class{}
	for className, f := range c.Iterators {
		classes[className] = iteratorClass(f)
	}
	for className, constraint := range c.Constraints {
		if _, taken := classes[className]; taken {
			return fmt.Errorf("context %q: class %s is both an iterator and a constraint", name, className)
		}
		classes[className] = constraintClass(constraint)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for className, c := range classes {
		if err := r.checkNewLocked(className, c); err != nil {
			return fmt.Errorf("context %q: %w", name, err)
		}
	}
	r.mu.contexts[name] = classes
	r.announceLocked()
	return nil
}

func (r *Registry) checkNewLocked(name string, c class) error {
	if err := checkClassName(name); err != nil {
		return err
	}
	if c.factory == nil && c.constraint == nil {
		return fmt.Errorf("the function for class %s is nil", name)
	}
	if _, taken := r.mu.classes[name]; taken {
		return fmt.Errorf("class %s is already registered", name)
	}
	return nil
}

func (r *Registry) announceLocked() {
	close(r.mu.changed)
	r.mu.changed = make(chan struct{})
}

// Changed returns a channel that is closed at the next registration. Take it
// before the attempt that a registration might repair.
func (r *Registry) Changed() <-chan struct{} {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.mu.changed
}

// CheckContext returns an error unless name is empty or a registered context.
func (r *Registry) CheckContext(name string) error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.loaderLocked(name).contextErr()
}

// Has reports whether a table in the given context can load class as the Java
// type asType. Registered classes have only the basic interfaces:
// SortedKeyValueIterator or Constraint.
func (r *Registry) Has(context, class, asType string) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	c, ok := r.loaderLocked(context).find(class)
	switch asType {
	case class, "java.lang.Object":
		return ok
	case iteratorsPackage + "SortedKeyValueIterator":
		return c.factory != nil
	case constraintsPackage + "Constraint", oldConstraintsPackage + "Constraint":
		return c.constraint != nil
	}
	return slices.Contains(c.supertypes, asType)
}

// loader is one table's view of the registry. Its own classes are read under the lock.
type loader struct {
	contextName string
	property    string // the one that named the context
	own         map[string]class
	context     map[string]class // nil if there is none, or it is unknown or not loaded
	// classpath lists the modules of a context that is declared and not registered.
	classpath  string
	modulesErr error
}

func (r *Registry) loaderLocked(context string) loader {
	return loader{contextName: context, own: r.mu.classes, context: r.mu.contexts[context]}
}

func (r *Registry) tableLoaderLocked(properties map[string]string) loader {
	property := contextProperty
	if properties[property] == "" {
		property = oldContextProperty
	}
	l := r.loaderLocked(properties[property])
	if l.property = property; l.contextName != "" && l.context == nil {
		l.classpath = properties[classpathPrefix+l.contextName]
	}
	return l
}

func (l loader) contextErr() error {
	if l.contextName == "" || l.context != nil {
		return nil
	}
	if l.modulesErr != nil {
		return fmt.Errorf("class loader context %q cannot be loaded: %w", l.contextName, l.modulesErr)
	}
	return fmt.Errorf("unknown class loader context %q: list its WebAssembly modules in %sNAME", l.contextName, classpathPrefix)
}

func (l loader) find(name string) (class, bool) {
	c, ok := l.own[name]
	if !ok {
		c, ok = l.context[name]
	}
	return c, ok
}

// missing explains why the class that a property asks for, as a kind, did not load.
func (l loader) missing(kind, property, name, className string) *Error {
	e := &Error{Property: property, Name: name, Class: className, loggable: true}
	_, found := l.find(className)
	switch err := l.contextErr(); {
	case found:
		e.Err = fmt.Errorf("the class is not %s", kind)
	case err != nil:
		e.Context, e.Property, e.Err = true, l.property, err
	case l.contextName != "":
		e.Err = fmt.Errorf("unknown class: it is not built in, registered, or in context %q", l.contextName)
	default:
		e.Err = errors.New("unknown class: it is neither built in nor registered, and Java classes cannot be loaded")
	}
	return e
}
